"""evaluate.py, transcribe.py and export.py."""

import json
import shutil
from pathlib import Path

import jiwer
import numpy as np
import pytest
import soundfile
from transformers import Wav2Vec2Config, Wav2Vec2ForCTC

from frostline.core import read_weights
from frostline.recipes.asr import audio
from frostline.recipes.asr.audio import pauses
from frostline.recipes.asr.demos import smoke as smoke_data
from frostline.recipes.asr.scoring import ErrorRates
from frostline.recipes.common.scoring import spread

from clips import manifest, tone, write
from commands import SMALL_CONFORMER, checkpoint, hypotheses, lines, results, run_python
from toy import assert_same

PLAIN_TRANSFORMERS = """
import json, sys, soundfile, transformers
clips = [soundfile.read(file, dtype="float32")[0] for file in json.loads(sys.argv[1])]
found = [[p(clip)["text"].strip() for clip in clips] for p in (
    transformers.pipeline("automatic-speech-recognition", folder, device="cpu") for folder in sys.argv[2:])]
assert not any(name.startswith("frostline") for name in sys.modules)
print(json.dumps(found))
"""


def through_pipelines(names, *folders):
    files = [str(smoke_data.corpus() / f"{name}.wav") for name in names]
    done = run_python("-I", "-W", "ignore", "-c", PLAIN_TRANSFORMERS, json.dumps(files), *folders)
    return [dict(zip(names, texts, strict=True)) for texts in json.loads(done.out)]


def test_evaluation_repeats_the_runs_scores_and_counts_the_errors(smoke, script):
    smoke("+freeze=encoder", "hydra.run.dir=run")
    done = script("asr/evaluate", "run=run", "hydra.run.dir=own")
    for split, scores in results("run")["after"].items():
        assert scores.items() <= results("own")["after"][split].items()
    rows, scores = lines("own/predictions/test.jsonl"), results("own")["after"]["test"]
    expected = jiwer.process_words(*([row[key] for row in rows] for key in ("reference", "hypothesis")))
    for kind in ("substitutions", "deletions", "insertions"):
        assert scores[kind] == getattr(expected, kind)
    assert scores["wer_low"] < scores["wer"] < scores["wer_high"]
    assert "95% interval" in done.out

    shutil.copytree(Path("run", results("run")["checkpoint"]), "copy")
    shutil.copytree(smoke_data.corpus(), "mine")
    script("asr/evaluate", "run=copy", "data.test=mine/test.jsonl", "hydra.run.dir=other")
    assert (results("other")["before"], results("other")["after"]) == (None, {"test": scores})
    script("report", "other")
    assert "is an evaluation" in script("asr/train", "resume=other", status=1).err
    assert "not trained by the translation recipe" in script("translation/evaluate", "run=run", status=1).err
    assert "has no effect" in script("asr/evaluate", "run=run", "model=whisper_base", status=1).err


def test_the_interval_is_that_of_a_binomial():
    found = spread(ErrorRates("wer"), [{"reference": "a", "hypothesis": "b" if n < 80 else "a"} for n in range(400)])
    assert (found["low"], found["high"]) == pytest.approx((20 - 1.96 * 2, 20 + 1.96 * 2), abs=0.5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("asr/evaluate", "Name the model"),
        ("asr/evaluate run=absent", "does not exist"),
        ("asr/evaluate run=.", "holds no checkpoint"),
        ("asr/evaluate model=conformer_small", "no published weights"),
        ("asr/transcribe model=whisper_tiny", "audio=FILE_OR_FOLDER"),
        ("asr/transcribe model=whisper_tiny audio=.", "holds no file"),
        ("translation/translate model=t5_small input=absent", "absent"),
        ("export absent --out x", "does not exist"),
    ],
)
def test_bad_input(script, arguments, message):
    assert message in script(*arguments.split(), status=1).err
    assert not list(Path().glob("outputs/*/*"))


def test_a_long_recording_is_cut_only_in_pauses_and_none_of_it_is_lost(tmp_path):
    rng = np.random.default_rng(0)
    parts = [(rng.uniform(-0.3, 0.3, int(8000 * rng.uniform(0.5, 6))), rng.normal(0, 1e-4, 4000)) for _ in range(25)]
    parts.insert(9, (np.zeros(0), np.zeros(8000 * 40)))
    soundfile.write(tmp_path / "a.wav", wave := np.concatenate([part for pair in parts for part in pair]), 8000)
    pieces, heard = list(pauses.pieces(audio.Prober().clip(str(tmp_path / "a.wav")), 30)), np.zeros(len(wave), int)
    for piece in pieces:
        heard[piece.start : piece.start + piece.frames] += 1
        assert np.abs(wave[piece.start : piece.start + piece.frames]).max() > 0.1
        assert not piece.start or np.abs(wave[piece.start - 80 : piece.start + 80]).max() < 0.01
    assert (heard[np.abs(wave) > 0.01] == 1).all()
    assert max(piece.seconds for piece in pieces) <= 15


def test_transcribing_with_an_export_of_our_own_model(train, script):
    settings = [
        "tokenizer.model=wordlevel",
        "trainer.epochs=12",
        "schedule.warmup=5",
        "optim.lr=1e-2",
        "data.batch_size=4",
    ]
    done = train(
        "+experiment=asr/pretrain", *SMALL_CONFORMER, "data=smoke", "data.augment=false", *settings, "hydra.run.dir=run"
    )
    assert "transcribe.py run=run audio=" in done.out
    script("export", "run", "--out", "model")
    expected, weights = hypotheses("run"), read_weights("run")
    shutil.rmtree("run")
    assert_same(read_weights("model"), weights)
    assert not Path("model/optimizer.safetensors").exists()

    clips = {name: soundfile.read(smoke_data.corpus() / f"{name}.wav")[0] for name in expected}
    Path("audio").mkdir()
    for name, samples in clips.items():
        soundfile.write(f"audio/{name}.wav", samples, 16000)
    spoken = next(name for name, text in expected.items() if text)
    soundfile.write("audio/zz\tlong.wav", np.tile(np.pad(clips[spoken], (0, 16000 * 16)), 5), 16000)
    write("audio/broken.wav", "no audio")
    done = script("asr/transcribe", "run=model", "audio=audio", status=1)
    *short, (name, text) = (line.split("\t") for line in done.out.splitlines())
    assert dict(short) == {f"audio/{name}.wav": text for name, text in expected.items()}
    assert json.loads(name) == "audio/zz\tlong.wav"
    assert len(text.split()) >= 5
    assert "broken.wav cannot be read" in done.err


def test_exports_give_our_transcripts_in_plain_transformers(smoke, train, script):
    smoke("trainer.epochs=12", "trainer.save_every=72", "average=ema", "data.language=fr", "hydra.run.dir=whisper")
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    sizes |= {"conv_dim": [8] * 7, "num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
    Wav2Vec2ForCTC(Wav2Vec2Config(**sizes)).save_pretrained("base")
    fresh = ["model.name=base", "model.pretrained=false", "tokenizer.model=wordlevel", "optim.lr=1e-6"]
    train("model=wav2vec2_base", "data=smoke", *fresh, "trainer.max_steps=1", "hydra.run.dir=wav2vec2")
    script("export", "whisper", "--out", "a")
    script("export", checkpoint("wav2vec2", 1), "--out", "b")
    script("asr/evaluate", "run=whisper", "model.window=full", "hydra.run.dir=full")
    ours = [hypotheses("full"), hypotheses("wav2vec2")]
    # Our wav2vec2 pads clips of under 0.25 s, and writes no <unk>.
    names = [row["id"] for row in lines(smoke_data.corpus() / "test.jsonl") if " " in row["text"]]
    for expected, theirs in zip(ours, through_pipelines(names, "a", "b"), strict=True):
        assert {name: text.replace("<unk>", "").strip() for name, text in theirs.items()} == {
            n: expected[n] for n in names
        }
        assert any(theirs.values())
    assert json.loads(Path("a/generation_config.json").read_text())["frostline_piece_seconds"] == 5
    card = Path("a/README.md").read_text()
    assert f"| {results('full')['after']['valid']['wer']:.1f} |" in card
    assert str(Path.cwd()) not in card
    for folder, expected in zip("ab", ours, strict=True):
        script(
            "asr/evaluate",
            f"run={folder}",
            f"data.test={smoke_data.corpus() / 'test.jsonl'}",
            f"hydra.run.dir=re{folder}",
        )
        assert hypotheses(f"re{folder}") == expected

    assert "--force" in script("export", "whisper", "--out", "a", status=1).err
    assert "not an earlier export" in script("export", "whisper", "--out", "wav2vec2", "--force", status=1).err
    write("b/notes.txt", "mine")
    script("export", "wav2vec2", "--out", "b", "--force")
    assert Path("b/notes.txt").exists()


@pytest.mark.hub
def test_a_published_model_detects_the_language_of_own_data(hub, script):
    hub("openai/whisper-tiny")
    tone("a.wav")
    done = script(
        "asr/evaluate", "model=whisper_tiny", f"data.test={manifest('m.jsonl', ('a.wav', 'x'))}", "dry_run=true"
    )
    assert "window full" in done.out
    assert "detected" in done.out
