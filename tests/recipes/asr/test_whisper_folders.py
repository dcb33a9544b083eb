"""For each Whisper folder that is accepted, the text is that of transformers."""

import json
from pathlib import Path

import pytest
import torch
from transformers import AutoTokenizer, WhisperFeatureExtractor, WhisperForConditionalGeneration
from whispers import make_task, timestamped_files, timestamped_text

from frostline.core import InputError, Shard, load_weights
from frostline.recipes.asr import audio
from frostline.recipes.asr.demos import smoke
from frostline.recipes.asr.recipe import RECIPE
from frostline.recipes.asr.schema import AsrConfig, AsrDataConfig, AsrDecodeConfig, AsrModelConfig
from frostline.recipes.asr.whisper.files import transformers_model
from frostline.recipes.asr.whisper.search import Decoding

TEXT = timestamped_text()
FRENCH, TRANSCRIBE = TEXT.prompt("fr")[1:3]
TRANSLATE = TRANSCRIBE + 1


def save(folder, generation=None, config=None, extractor=None, words=()):
    """A Whisper that writes varied text, saved by transformers."""
    torch.manual_seed(2)
    files = timestamped_files(init_std=0.4, **config or {})
    model = transformers_model(json.loads(files["config.json"]))
    model.proj_out.weight.data[94:] = 0  # all but the printable characters
    model.config.save_pretrained(folder)
    Path(folder, "tokenizer.json").write_bytes(files["tokenizer.json"])
    tokenizer = AutoTokenizer.from_pretrained(folder)
    if words:
        tokenizer.add_tokens(list(words))
        model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    settings = TEXT.generation_settings("fr") | {"max_length": None, "max_new_tokens": 8} | (generation or {})
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    WhisperFeatureExtractor(**extractor or {}).save_pretrained(folder)
    Path(folder, "generation_config.json").write_text(json.dumps({k: v for k, v in settings.items() if v is not None}))
    return str(folder)


@torch.no_grad()
def ours_and_theirs(folder):
    data = AsrDataConfig(test=str(smoke.corpus() / "test.jsonl"))
    config = AsrConfig(model=AsrModelConfig(folder, window="full"), data=data, decode=AsrDecodeConfig(cut_loops=False))
    task = RECIPE.build(config, None, ["test"])
    load_weights(task.model.eval(), folder)
    batch = task.network.batcher.load(task.corpus.splits["test"][:2], None, None)
    samples = [audio.read(example.clip) for example in batch.examples]
    features = WhisperFeatureExtractor()(samples, sampling_rate=audio.RATE, return_tensors="pt")
    tokens = WhisperForConditionalGeneration.from_pretrained(folder).generate(**features)
    theirs = AutoTokenizer.from_pretrained(folder).batch_decode(tokens, skip_special_tokens=True)
    return task.network.predict(batch), [text.strip() for text in theirs]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return ours_and_theirs(save(tmp_path_factory.mktemp("plain")))[1]


@pytest.mark.parametrize(
    ("changes", "has_effect"),
    [
        ({"generation": {"repetition_penalty": 3.0}}, True),
        ({"generation": {"no_repeat_ngram_size": 1}}, True),
        ({"generation": {"num_beams": 3, "repetition_penalty": 1.2}}, True),
        ({"generation": {"language": None, "task": None, "forced_decoder_ids": [[1, FRENCH], [2, TRANSCRIBE]]}}, False),
        ({"generation": {"suppress_tokens": None}, "config": {"suppress_tokens": list(range(90))}}, True),
        ({"config": {"tie_word_embeddings": False}}, True),
        ({"config": {"scale_embedding": True}}, False),
        ({"config": {"activation_function": "relu"}}, True),
    ],
)
def test_a_folders_settings_are_followed(tmp_path, plain, changes, has_effect):
    ours, theirs = ours_and_theirs(save(tmp_path, **changes))
    assert ours == theirs
    assert (theirs != plain) == has_effect


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"generation": {"task": "translate"}}, "translate"),
        ({"generation": {"language": None, "task": None, "forced_decoder_ids": [[1, None], [2, TRANSLATE]]}}, "task"),
        ({"generation": {"bad_words_ids": [[5]]}}, "bad_words_ids"),
        ({"generation": {"num_beams": 2, "length_penalty": 2.0}}, "length_penalty"),
        ({"generation": {"eos_token_id": [TEXT.end, 5]}}, "eos_token_id"),
        ({"extractor": {"hop_length": 128}}, "hop_length"),
    ],
)
def test_settings_that_would_be_ignored_are_refused(tmp_path, changes, named):
    with pytest.raises(InputError, match=named):
        make_task(save(tmp_path, **changes))


def test_an_untied_output_layer_trains_only_the_rows_of_the_corpus(tmp_path):
    task = make_task(save(tmp_path, config={"tie_word_embeddings": False}), pretrained=False)
    before = task.model.proj_out.weight.clone()
    optimizer = torch.optim.AdamW(task.model.parameters())
    task.network.start_training(optimizer)
    task.loss(next(iter(task.batches("train", Shard(), 0, 0))))[0].backward()
    optimizer.step()
    used = {token for example in task.corpus.splits["train"] for token in task.network.text.encode(example.text)}
    assert set((task.model.proj_out.weight != before).any(1).nonzero()[:, 0].tolist()) == used


@pytest.mark.parametrize("layout", ["text", "srt"])
def test_words_that_were_added_to_the_tokenizer_are_written(script, monkeypatch, layout):
    folder = save("added", words=["Frostline", "Kubernetes"])
    first, second = AutoTokenizer.from_pretrained(folder).convert_tokens_to_ids(["Frostline", "Kubernetes"])
    words = [first, *TEXT.encode("do")[:-1], second]
    wanted = iter(
        [TEXT.timestamp_at(0), *words, TEXT.timestamp_at(0.2), TEXT.end] if layout == "srt" else [*words, TEXT.end]
    )

    def advance(self, tokens):
        logits = torch.zeros(1, len(tokens[0]), second + 1)
        logits[..., next(wanted)] = 20
        return logits

    monkeypatch.setattr(Decoding, "advance", advance)
    clip = smoke.corpus() / "test-0.wav"
    out = script("asr/transcribe", f"model.name={folder}", f"audio={clip}", f"format={layout}").out
    assert "Frostline doKubernetes" in out


def test_added_words_need_their_embeddings(tmp_path):
    config = json.loads(Path(save(tmp_path, words=["Frostline"]), "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"vocab_size": config["vocab_size"] - 1}))
    with pytest.raises(InputError, match="resize_token_embeddings"):
        make_task(str(tmp_path))
