import functools
import gzip
import http.server
import os
import shutil
import tarfile
import threading
from pathlib import Path

import numpy as np
import pytest
import soundfile

from frostline.core import InputError
from frostline.recipes.asr import audio
from frostline.recipes.asr.demos import prompts
from frostline.recipes.asr.formats.manifest import Limits, read_manifest
from frostline.recipes.common.data import demo
from frostline.recipes.common.data.batching import by_length

from clips import manifest, tone
from commands import lines, results

ANY = Limits(30, len)


def test_any_rate_and_channel_count(smoke):
    expected = tone("a.wav")
    tone("b.wav", rate=8000)
    tone("c.flac", rate=44100, channels=2)
    file = manifest("m.jsonl", ("a.wav", "a"), ("b.wav", "b"), (str(Path("c.flac").absolute()), "c"))
    for example in read_manifest(file, ANY).examples:
        np.testing.assert_allclose(audio.read(example.clip)[200:-200], expected[200:-200], atol=2e-3)
    done = smoke("data.train=m.jsonl", "trainer.max_steps=1", "hydra.run.dir=run")
    assert "Resampled to 16 kHz: 2. Mixed down: 1." in done.err
    assert "(detected" in done.out
    assert results("run")["data"] == {"train": {"used": 2, "skipped": 0}, "valid": {"used": 1, "skipped": 0}}


def test_every_bad_row_is_listed_before_training(smoke):
    for name in ("a.wav", "b.wav", "cut.wav", "cut.flac"):
        tone(name, 2)
    for name in ("cut.wav", "cut.flac"):
        os.truncate(name, os.path.getsize(name) // 2)
    tone("long.wav", 30.1, 8000)
    Path("empty.wav").touch()
    Path("page.wav").write_text("<html>")
    soundfile.write("nan.wav", np.full(99, np.nan), 16000, subtype="FLOAT")
    bad = [
        (("absent.wav", "x"), "does not exist"),
        (("empty.wav", "x"), "is empty"),
        (("long.wav", "x"), "past the model's 30 s window"),
        (("a.wav", "x" * 444), "445 tokens, past the model's 444"),
        (("cut.wav", "x"), "cut short"),
        (("cut.flac", "x"), "cut short"),
        (("page.wav", "x"), "cannot be read"),
        (("nan.wav", "x"), "not finite"),
        (("a.wav", " "), "'text' is empty"),
        (("a.wav", "x\0"), "control character"),
        (("a.wav", 7), "must be text"),
        ({"audio_filepath": "a.wav", "speaker": "x"}, "no 'text'"),
        ({"audio_filepath": "a.wav", "text": "x", "offset": 1, "duration": 5}, "1 to 6 s runs past its end"),
    ]
    manifest("m.jsonl", ("a.wav", "x" * 443), ("b.wav", "y"), *(row for row, _ in bad))
    message = smoke("data.train=m.jsonl", "hydra.run.dir=run", status=1).err.splitlines()
    for number, (_, cause) in enumerate(bad, 3):
        assert any(f"m.jsonl:{number}: " in line and cause in line for line in message), cause
    smoke("data.train=m.jsonl", "data.skip_bad=true", "trainer.max_steps=1", "hydra.run.dir=run")
    assert results("run")["data"]["train"] == {"used": 1, "skipped": len(bad)}


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\u2028", "\\u2028").encode("cp1252"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: ("\n" + text.replace("\n", "\n \n").rstrip()).encode(),
        lambda text: text.replace('"text"', '"Text "').encode(),
        lambda text: text.replace("clips/", "clips\\\\").encode(),
    ],
)
def test_manifests_as_people_save_them(tmp_path, save):
    texts = ["déjà\u2028vu", "007"]
    for name in "éb":
        tone(tmp_path / f"clips/{name}.wav")
    file = manifest(tmp_path / "m.jsonl", *zip(["clips/é.wav", "clips/b.wav"], texts, strict=True))
    file.write_bytes(save(file.read_text("utf-8")))
    found = read_manifest(file, ANY)
    assert ([(example.text, example.clip.frames) for example in found.examples], found.faults) == (
        [(text, 8000) for text in texts],
        [],
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"name,words\na.wav,x,y\n", ":1: no known columns"),
        (b'{"audio_filepath": "a.wav", "text": "x"', ":1: not JSON"),
        (b'[{"audio_filepath": "a.wav", "text": "x"},\n{"audio_f', ":2: not JSON"),
        ('{"audio_filepath": "a.wav", "text": "привет, как дела"}'.encode("cp1251"), ": the text is not UTF-8"),
        (gzip.compress(b"{}" * 99)[:20], "cut gzip"),
        (b"PAR1", "Parquet"),
        (b'{"a":' * 101 + b"1" + b"}" * 101, "over 100 levels"),
        (b"[" * 99_999, "nested too deeply"),
        (b" " * 1_000_001, "over 1,000,000 characters"),
    ],
    ids=range(10),
)
def test_other_files_are_refused_with_their_cause(tmp_path, content, cause):
    (tmp_path / "m.jsonl").write_bytes(content)
    with pytest.raises(InputError, match=rf"m\.jsonl.*{cause}"):
        read_manifest(tmp_path / "m.jsonl", ANY)


def test_an_offset_selects_a_stretch_and_a_duration_alone_cuts_nothing(tmp_path):
    wave, row = tone(tmp_path / "a.wav", 40), {"audio_filepath": "a.wav", "text": "x", "duration": 0.25}
    found = read_manifest(manifest(tmp_path / "m.jsonl", row | {"offset": 35.01}, row), ANY)
    np.testing.assert_allclose(audio.read(found.examples[0].clip), wave[560160:564160], atol=1e-4)
    assert "40.00 s" in found.faults[0]


def test_text_stays_text_and_unspaced_scripts_are_scored_by_character(smoke):
    texts = ["今日は\n晴れ\tです\u2028ね", "明日は雨でしょう、きっと降りますよ"]
    for name in "ab":
        tone(f"{name}.wav")
    manifest("m.jsonl", *zip(["a.wav", "b.wav"], texts, strict=True))
    tone("c.wav", 0.6)
    manifest("t.jsonl", ("c.wav", texts[0]))
    arguments = ["data.train=t.jsonl", "data.valid=m.jsonl", "data.language=Japanese", "trainer.max_steps=1"]
    smoke(*arguments, "hydra.run.dir=run")
    assert [row["reference"] for row in lines("run/predictions/valid.jsonl")] == texts
    assert results("run")["metric"] == "cer"


def test_batches_hold_each_example_once_and_similar_lengths():
    lengths = np.random.default_rng(0).uniform(1, 15, 203)
    first, second = (by_length(lengths, 8, seed) for seed in "ab")
    assert sorted(place for batch in first for place in batch) == list(range(203))
    assert sum(len(batch) * lengths[batch].max() for batch in first) < 1.15 * lengths.sum()
    assert first == by_length(lengths, 8, "a") != second


@pytest.fixture
def sounds(tmp_path, monkeypatch):
    """A made-up corpus in the makers' layout, on a loopback server, on a system with no apt and no packages."""
    entries = [f"n{number}: Numéro {number % 20}{'.' * (number // 20)}" for number in range(40)]
    entries += [
        "; n0: comment",
        "beep: [a tone]",
        "long: long",
        "silent:",
        "absent: absent",
        "digits/1: un (note).a-b: ab",
    ]
    for name in [*(f"n{number}" for number in range(40)), "beep", "long", "silent", "digits/1", "a-b"]:
        tone(tmp_path / f"voice/{name}.wav", 16 if name == "long" else 0.1, 8000)
    (tmp_path / "voice/core-sounds-fr.txt").write_text("\n".join(entries), "utf-8")
    with tarfile.open(tmp_path / "fr.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "voice", ".")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(prompts, "ARCHIVE", f"http://127.0.0.1:{server.server_port}/{{}}.tar.gz")
        monkeypatch.setattr(demo, "SYSTEM_ROOT", tmp_path / "system")
        monkeypatch.setenv("PATH", "")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        yield tmp_path
        server.shutdown()


@pytest.mark.parametrize("installed", [False, True])
def test_a_demo_corpus_is_cleaned_and_split_by_its_words(sounds, installed):
    if installed:
        (sounds / "fr.tar.gz").unlink()
        shutil.copytree(sounds / "voice", sounds / "system/usr/share/asterisk/sounds/fr_CA_f_Voice")
        (docs := sounds / "system/usr/share/doc/asterisk-core-sounds-fr").mkdir(parents=True)
        (docs / "core-sounds-fr.txt.gz").write_bytes(gzip.compress((sounds / "voice/core-sounds-fr.txt").read_bytes()))
    folder = prompts.corpus("fr")
    examples = {
        e.id: (split, e.text)
        for split in ("train", "valid", "test")
        for e in read_manifest(folder / f"{split}.jsonl", ANY).examples
    }
    assert set(examples) == {"digits/1", "a-b", *(f"n{number}" for number in range(40))}
    assert examples["digits/1"][1] == "un ."
    assert all(examples[f"n{number}"][0] == examples[f"n{number + 20}"][0] for number in range(20))


def test_a_failed_download_says_what_was_tried_and_caches_nothing(sounds):
    with pytest.raises(InputError, match=r"(?s)no apt-get.*404.*asr/smoke"):
        prompts.corpus("es")
    assert not list(sounds.glob("cache/frostline/*/"))
