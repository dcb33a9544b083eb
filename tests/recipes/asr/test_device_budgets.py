"""What a step and a token cost on a GPU, in waits and in launches, beside plain transformers on the same model."""

import json
from itertools import pairwise

import pytest
import torch
from transformers import GenerationConfig, GenerationMixin
from whispers import make_task

from frostline.core import Shard, add_lora, read_weights
from frostline.recipes.asr.demos import smoke as demo
from frostline.recipes.asr.whisper.files import WhisperFiles, transformers_model
from frostline.recipes.asr.whisper.modules import EncoderInput, Whisper
from frostline.recipes.asr.whisper.search import Search
from frostline.recipes.common.run.folder import RunFolder

from commands import SMALL_CONFORMER, lines
from simulated_device import simulated

BATCH = 8
FRAMES = 300
#: large-v3 has 32 in each half. With fewer, what we spend beside the layers weighs more, so the budgets are stricter.
SIZES = {"encoder_layers": 4, "decoder_layers": 4, "max_source_positions": FRAMES, "dropout": 0.0}


@pytest.fixture
def files(monkeypatch):
    files = demo.model_files()
    files["config.json"] = json.dumps(json.loads(files["config.json"]) | SIZES).encode()
    monkeypatch.setattr(demo, "model_files", lambda: dict(files))
    return files


def our_steps(smoke, monkeypatch, *settings):
    """The launches and the places of the syncs: of step 3, in the first epoch, and of step 5, in the second.

    At steps 1, 2, 4, 8 and so on, the frozen tensors are checked besides.
    """
    marks = []
    with simulated("cuda") as counts:
        monkeypatch.setattr(RunFolder, "log", lambda *_: marks.append((counts.launches, counts.places.copy())))
        smoke(
            f"data.batch_size={BATCH}",
            "trainer.stop_at=6",
            "trainer.save_every=99",
            "trainer.validate_every=99",
            "cache.dir=cache",
            *settings,
        )
    steps = [(after[0] - before[0], after[1] - before[1]) for before, after in pairwise(marks)]
    return steps[1], steps[3]


def plain_step(model):
    with simulated("cuda") as counts:
        trained = [parameter for parameter in model.to("cuda").parameters() if parameter.requires_grad]
        optimizer = torch.optim.AdamW(trained, fused=True)
        features = torch.randn(BATCH, 80, 2 * FRAMES, device="cuda")
        labels = torch.ones(BATCH, 7, dtype=torch.long, device="cuda")
        for _ in range(2):
            counts.reset()
            with torch.autocast("cuda", torch.bfloat16):
                loss = model(input_features=features, labels=labels, use_cache=False).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(trained, 1.0)
            optimizer.step()
            optimizer.zero_grad()
            loss.item()
    return counts.launches, counts.places


def a_token(model, decode):
    """Launches and syncs: the difference between decoding three tokens and two."""
    totals = []
    with simulated("cuda") as counts, torch.no_grad():
        model.to("cuda").eval()
        for tokens in (2, 3):
            features = torch.randn(BATCH, 2 * FRAMES, 80, device="cuda")
            counts.reset()
            with torch.autocast("cuda", torch.bfloat16):
                decode(features, tokens)
            totals.append((counts.launches, counts.syncs))
    return totals[1][0] - totals[0][0], totals[1][1] - totals[0][1]


def our_token(files, beams, has_adapters=False):
    text = WhisperFiles(files, "smoke")
    text.suppressed = [text.end]
    model = Whisper(transformers_model(text.config))
    if has_adapters:
        add_lora(model, [f"**.{name}_proj" for name in ("q", "k", "v", "out")])

    def decode(features, tokens):
        text.max_length = len(text.prompt("en")) + tokens
        Search(model, text, "en", beams)(EncoderInput(features, [2 * FRAMES] * BATCH))

    return a_token(model, decode)


def plain_token(files, beams):
    text = WhisperFiles(files, "smoke")
    model = transformers_model(text.config)
    settings = {"decoder_start_token_id": text.start, "eos_token_id": text.end, "suppress_tokens": [text.end]}

    def decode(features, tokens):
        GenerationMixin.generate(
            model, features.mT, GenerationConfig(num_beams=beams, max_new_tokens=tokens, **settings)
        )

    return a_token(model, decode)


def test_a_default_step_waits_once(smoke, monkeypatch, files):
    for _, waits in our_steps(smoke, monkeypatch, "+freeze=encoder", "data.workers=1"):
        assert waits.total() == 1, waits


def test_a_step_with_a_cold_cache_launches_about_what_transformers_does(smoke, monkeypatch, files):
    (cold, _), (warm, _) = our_steps(smoke, monkeypatch, "+freeze=encoder", "model.long_audio=false")
    model = transformers_model(json.loads(files["config.json"]))
    model.freeze_encoder()
    plain, _ = plain_step(model)
    assert warm < plain and cold <= 1.2 * plain


@pytest.mark.parametrize("beams", [1, 5])
def test_a_token_waits_once_and_launches_no_more_than_in_transformers_even_with_adapters(files, beams):
    launches, syncs = our_token(files, beams, has_adapters=True)
    assert syncs == 1
    assert launches <= plain_token(files, beams)[0]


@pytest.mark.parametrize("model", [[], ["model=conformer_small", *SMALL_CONFORMER]], ids=["whisper", "ctc"])
def test_an_apple_gpu_trains_as_the_cpu_does(smoke, short_window, model):
    settings = [*model, "trainer.max_steps=2", "optim=sgd", "average=cumulative"]
    smoke(*settings, "trainer.device=cpu", "hydra.run.dir=cpu")
    with simulated("mps", counting=False):
        assert "on mps" in smoke(*settings, "hydra.run.dir=mps").out
    torch.testing.assert_close(read_weights("mps"), read_weights("cpu"))
    assert lines("mps/predictions/test.jsonl") == lines("cpu/predictions/test.jsonl")


@pytest.mark.cuda
@torch.no_grad()
def test_cached_outputs_come_from_a_worker_already_pinned(short_window):
    task = make_task(data={"demo": "smoke", "workers": 1})
    task.model.to("cuda").requires_grad_(False)
    batches = list(task.batches("valid", Shard(), 0, 0))
    cold = [task.loss(batch)[0].item() for batch in batches]
    task.loss(batches[0])  # it waits for the last entries to be written
    warm = list(task.batches("valid", Shard(), 0, 0))
    assert all(states.is_pinned() for batch in warm for states in batch.inputs.found)
    assert [task.loss(batch)[0].item() for batch in warm] == pytest.approx(cold)
