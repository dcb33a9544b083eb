"""Beams and timestamps against transformers' generate, and the guard against loops."""

import json

import pytest
import torch
from transformers import GenerationConfig
from whispers import timestamped_files, timestamped_text

from frostline.core import add_lora
from frostline.recipes.asr.whisper.files import transformers_model
from frostline.recipes.asr.whisper.loops import loop_free_length
from frostline.recipes.asr.whisper.modules import EncoderInput, Whisper
from frostline.recipes.asr.whisper.search import Search

from commands import lines, results


def varied_whisper(with_timestamps=False):
    torch.manual_seed(2)  # one with which the hypotheses differ in length
    text = timestamped_text(max_length=14)
    original = transformers_model(json.loads(timestamped_files(init_std=0.4)["config.json"])).eval()
    original.proj_out.weight.data[text.end] = 2 * torch.randn(32)  # so that some hypotheses end early
    original.proj_out.weight.data[text.end + 1 :] *= 0.3
    text.suppressed = [
        *text.suppressed,
        *range(text.end + 1, text.first_timestamp if with_timestamps else len(original.proj_out.weight)),
    ]
    original.generation_config = GenerationConfig(**text.generation_settings("fr"), max_initial_timestamp_index=50)
    return original, text


@pytest.mark.parametrize("with_timestamps", [False, True])
@pytest.mark.parametrize("beams", [1, 3])
def test_it_finds_what_generate_does(beams, with_timestamps):
    original, text = varied_whisper(with_timestamps)
    features = torch.randn(4, 3000, 80)
    with torch.no_grad():
        found = Search(Whisper(original), text, "fr", beams, with_timestamps=with_timestamps)(
            EncoderInput(features, [3000] * 4)
        )
        room = 14 - len(text.prompt("fr", with_timestamps))
        options = {"num_beams": beams, "return_timestamps": with_timestamps, "force_unique_generate_call": True}
        expected = original.generate(features.mT, max_new_tokens=room, **options)[:, 14 - room :].tolist()
    assert [hypothesis.tokens for hypothesis in found] == [[t for t in row if t != text.end] for row in expected]
    assert len({len(hypothesis.tokens) for hypothesis in found}) > 1


@pytest.mark.cuda
@pytest.mark.parametrize("beams", [1, 3])
@torch.no_grad()
def test_a_batch_with_adapters_on_a_gpu_gets_what_each_clip_gets_alone_on_the_cpu(beams):
    original, text = varied_whisper()
    model = Whisper(original).eval()
    for path in add_lora(model, "model.decoder").layers:
        model.get_submodule(path).lora_B.normal_(std=0.1)
    clips = [torch.randn(length, 80) for length in (40, 100, 60, 20)]
    search = Search(model, text, "fr", beams)
    alone = [search(EncoderInput(clip[None], [len(clip)]))[0] for clip in clips]
    model.to("cuda")
    found = search(EncoderInput(torch.nn.utils.rnn.pad_sequence(clips, True).to("cuda"), list(map(len, clips))))
    assert [hypothesis.tokens for hypothesis in found] == [hypothesis.tokens for hypothesis in alone]
    assert [hypothesis.logprob for hypothesis in found] == pytest.approx([own.logprob for own in alone], rel=0.01)
    assert len({len(hypothesis.tokens) for hypothesis in found}) > 1
    assert all(layer.weight is layer._parameters["weight"] for layer in model.modules() if hasattr(layer, "lora_A"))


@pytest.mark.parametrize(
    ("words", "at_limit", "kept"),
    [
        ([1, 2, *[3, 4, 5] * 30], False, 5),
        ([1, *[7] * 64], False, 2),
        ([1, *[3, 4] * 3, 3], True, 3),
        ([0] * 12, False, None),
        (list(range(20)) * 4, False, None),
        (list(range(200)), True, None),
    ],
)
def test_a_loop_keeps_its_first_round_and_what_people_repeat_stays(words, at_limit, kept):
    assert loop_free_length(words, at_limit) == kept


def test_validation_cuts_loops_and_the_reported_score_is_what_other_programs_get(train):
    done = train("+experiment=asr/smoke", "trainer.max_steps=1", "optim.lr=1e-3", "hydra.run.dir=run")
    assert "decode.cut_loops=true" in done.err
    assert lines("run/metrics.jsonl")[-1]["valid/cer"] < results("run")["after"]["valid"]["cer"]
