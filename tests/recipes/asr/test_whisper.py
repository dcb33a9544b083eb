"""Our forward pass, decoding and scores against transformers and jiwer."""

import http.server
import json
import os
import threading
from pathlib import Path

import jiwer
import numpy as np
import pytest
import soundfile
import torch
from transformers import AutoTokenizer, WhisperFeatureExtractor, WhisperForConditionalGeneration
from transformers.models.whisper.english_normalizer import BasicTextNormalizer
from whispers import make_task, timestamped_folder

from frostline.core import Shard, load_weights, read_weights
from frostline.recipes.asr import audio, scoring
from frostline.recipes.asr.demos import smoke
from frostline.recipes.asr.whisper import languages
from frostline.recipes.asr.whisper.files import WhisperFiles, find_files, transformers_model

from commands import TRAIN, lines, results, run_python
from toy import changed

POSITIONS = "model.encoder.embed_positions.weight"


def reference_features(batch):
    samples = [audio.read(example.clip) for example in batch.examples]
    return WhisperFeatureExtractor()(samples, sampling_rate=16000, return_tensors="pt").input_features


def test_the_full_window_gives_the_loss_and_gradients_of_transformers():
    task = make_task(window="full")
    batch = next(iter(task.batches("train", Shard(), 0, 0)))
    summed, count = task.loss(batch)
    reference = transformers_model(task.network.text.config).eval()
    reference.load_state_dict(task.model.state_dict(keep_vars=True), assign=True)
    trained = [parameter for name, parameter in task.model.named_parameters() if name != POSITIONS]
    expected, tokens = 0, 0
    for example, features in zip(batch.examples, reference_features(batch), strict=True):
        ids = torch.tensor(task.network.text.prompt("fr") + task.network.text.encode(example.text))
        logits = reference(features[None], decoder_input_ids=ids[None, :-1]).logits[0]
        expected += torch.nn.functional.cross_entropy(logits[3:], ids[4:], reduction="sum")
        tokens += len(example.text.split()) + 1
    assert count == tokens
    torch.testing.assert_close(summed, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(loss, trained) for loss in (summed, expected)), atol=1e-4, rtol=1e-4
    )


def test_a_clip_gives_the_same_result_in_any_batch(tmp_path):
    for seconds in (0.3, 1.3, 2.28, 4):
        soundfile.write(tmp_path / f"{seconds}.wav", np.sin(np.arange(round(seconds * 16000)) * seconds), 16000)
        (tmp_path / f"{seconds}.txt").write_text("do re")
    data = {"demo": "smoke", "test": str(tmp_path)}
    together, alone = make_task(batch_size=7, data=data), make_task(batch_size=1, data=data)
    alone.model.load_state_dict(together.model.state_dict())
    (batch,), singles = together.batches("test", Shard(), 0, 0), list(alone.batches("test", Shard(), 0, 0))
    encoder_input = together.model.encode(together.network.encoder_input(batch))
    assert min(encoder_input.lengths) < max(encoder_input.lengths)
    for row, single in zip(encoder_input.values, singles, strict=True):
        expected = alone.model.encode(alone.network.encoder_input(single)).values[0]
        torch.testing.assert_close(row[: len(expected)], expected)
    torch.testing.assert_close(together.loss(batch)[0], sum(alone.loss(single)[0] for single in singles))
    assert together.score(batch)[1] == [alone.score(single)[1][0] for single in singles]


@pytest.mark.hub
def test_whisper_tiny_decodes_as_generate_does(hub):
    folder = hub("openai/whisper-tiny")
    task, reference = make_task(folder, "full", 3), WhisperForConditionalGeneration.from_pretrained(folder)
    load_weights(task.model, folder)
    task.network.text.max_length = 24
    batch, tokenizer = next(iter(task.batches("test", Shard(), 0, 0))), AutoTokenizer.from_pretrained(folder)
    with torch.no_grad():
        tokens = reference.generate(reference_features(batch), language="fr", task="transcribe", max_new_tokens=20)
        hypotheses = [row["hypothesis"] for row in task.score(batch)[1]]
    assert hypotheses == [text.strip() for text in tokenizer.batch_decode(tokens, skip_special_tokens=True)]
    tokenizer.set_prefix_tokens(language="fr", task="transcribe")
    assert task.network.text.prompt("fr") + task.network.text.encode("Déjà  vu") == tokenizer(" Déjà vu").input_ids


@pytest.mark.hub
def test_whisper_tiny_keeps_its_frozen_part(hub, train):
    original = read_weights(hub("openai/whisper-tiny"))
    row = lines(smoke.corpus() / "test.jsonl")[0]
    Path("one.jsonl").write_text(json.dumps(row | {"audio_filepath": str(smoke.corpus() / row["audio_filepath"])}))
    data = ["data=smoke", "data.valid=one.jsonl", "data.test=one.jsonl"]
    train(*data, "+freeze=decoder", "schedule=linear", "trainer.max_steps=1", "hydra.run.dir=run")
    moved = changed(original, read_weights("run"))
    assert moved == {name for name in original if "model.decoder." not in name} - {
        "model.encoder.embed_positions.weight"
    }
    assert results("run")["before"] is not None


def test_a_hugging_face_folder_as_the_model(train):
    files = smoke.model_files()
    transformers_model(json.loads(files["config.json"])).save_pretrained("mine")
    assert "has no tokenizer.json" in train("model.name=mine", "data=smoke", status=1).err
    for name in ("tokenizer.json", "generation_config.json"):
        Path("mine", name).write_bytes(files[name])
    train("model.name=mine", "data=smoke", "+freeze=encoder", "trainer.stop_at=1", "hydra.run.dir=run")
    assert not any("model.encoder" in name for name in changed(read_weights("mine"), read_weights("run")))
    Path("mine").rename("gone")
    train("resume=run", "trainer.max_steps=2")
    train("init=run", "data=smoke", "trainer.max_steps=1")


def test_a_doubtful_language_is_never_trained_on(train, script, monkeypatch):
    beliefs = torch.tensor([0.45, 0.4, 0.15])
    monkeypatch.setattr(
        languages,
        "probs",
        lambda model, text, encoder_input: (["es", "fr", "en"], beliefs.expand(len(encoder_input.lengths), -1)),
    )
    data = [f"data.{split}={smoke.corpus() / split}.jsonl" for split in ("train", "valid")]
    model = f"model.name={timestamped_folder('marked')}"
    assert "data.language=es" in train(model, *data, "hydra.run.dir=run", status=1).err
    assert not Path("run/checkpoints").exists()
    train(model, *data, "data.language=fr", "dry_run=true")
    train("model=whisper_smoke", *data, "dry_run=true")  # random weights know no language
    err = script("asr/transcribe", model, f"audio={smoke.corpus() / 'test-0.wav'}").err
    assert "test-0.wav (taken for es)" in err
    beliefs[:] = torch.tensor([0.1, 0.8, 0.1])
    assert "language fr (detected, 80% sure)" in train(model, *data, "dry_run=true").out


def test_a_model_that_cannot_be_downloaded(tmp_path):
    class Refusing(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(403)

        do_HEAD = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "0"}
        done = run_python(TRAIN, "data=smoke", "model.name=some/whisper", status=1, cwd=tmp_path, env=os.environ | hub)
        server.shutdown()
    assert "some/whisper is not a folder, and could not be downloaded: the hub answered 403" in done.err


def test_scores_equal_jiwer_on_whispers_normaliser():
    rng, words = np.random.default_rng(0), ["L'été,", "Straße", "ﬁn", "[noise]", "(x y)", "1½", "€5", "a-b", "…", "OK"]
    references, hypotheses = ([" ".join(rng.choice(words, rng.integers(0, 6))) for _ in range(60)] for _ in range(2))
    halves = [scoring.error_totals(references[part], hypotheses[part]) for part in (slice(25), slice(25, None))]
    found = scoring.error_rates({key: halves[0][key] + halves[1][key] for key in halves[0]})
    plain = [[BasicTextNormalizer()(text).strip() for text in texts] for texts in (references, hypotheses)]
    expected = {"wer": jiwer.wer(*plain), "cer": jiwer.cer(*plain), "wer_raw": jiwer.wer(references, hypotheses)}
    assert found == pytest.approx({name: 100 * value for name, value in expected.items()})


def test_combining_marks_are_kept():
    assert scoring.normalise("किताब, กิน!") == "किताब กิน"


@pytest.mark.hub
def test_distinct_words_give_the_tokens_of_their_transcripts(hub):
    text = WhisperFiles(find_files(hub("openai/whisper-tiny"), None), "whisper")
    texts = ["Don't (re)start #1,  it's 3.5%", "今日は\n晴れ です", "", "🙂 ok\t🙂", "ελληνικά 's\xa0¿Qué?"]

    def tokens(sequences):
        return {token for own in sequences for token in own}, {own[0] for own in sequences}

    for some in (texts, *([own] for own in texts)):
        assert tokens(text.encode_words(some)) == tokens(list(map(text.encode, some)))
