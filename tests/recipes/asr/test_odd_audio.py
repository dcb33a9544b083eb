"""Audio is heard as it was recorded, or named."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

from frostline.core import InputError
from frostline.recipes.asr import audio

from clips import tone, write
from commands import ROOT

WAVE = (0.3 * np.sin(np.arange(80_000) / 9) + np.random.default_rng(0).uniform(-0.1, 0.1, 80_000)).astype(np.float32)


@pytest.fixture(autouse=True)
def without_ffmpeg(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(shutil, "which", lambda name: None)


def heard(file, *span):
    return audio.read(audio.Prober().clip(str(file), *span))


def test_channels_in_opposite_phase_do_not_cancel(tmp_path, caplog):
    soundfile.write("one-sided.wav", np.stack([WAVE, 0 * WAVE], 1), 16000)
    np.testing.assert_allclose(heard("one-sided.wav"), WAVE / 2, atol=1e-4)
    assert not caplog.text
    soundfile.write(tmp_path / "opposed.wav", np.stack([WAVE, -0.9 * WAVE], 1), 16000)
    np.testing.assert_allclose(heard(tmp_path / "opposed.wav"), WAVE, atol=1e-4)
    assert "opposed.wav" in caplog.text


@pytest.mark.parametrize("scale", [2**15, 2**23, 2**31])
def test_floats_on_the_scale_of_integers_are_heard_at_their_level(scale):
    soundfile.write("a.wav", WAVE * scale, 16000, "FLOAT")
    np.testing.assert_allclose(heard("a.wav", 1, 2), WAVE[16000:32000], atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "subtype"),
    [("OGG", "OPUS"), ("OGG", "VORBIS"), *((kind, None) for kind in ("AIFF", "NIST", "RF64", "AU", "W64"))],
)
def test_a_file_that_is_cut_short_is_named(kind, subtype):
    soundfile.write("whole", WAVE, 16000, subtype, format=kind)
    assert len(heard("whole")) == len(WAVE)
    content = Path("whole").read_bytes()
    with pytest.raises(InputError, match="cut is cut short"):
        heard(write("cut", content[: len(content) * 7 // 10]))


@pytest.mark.parametrize("name", ["a.mp3", "a.ogg"])
def test_files_joined_with_cat_are_named(name):
    soundfile.write(name, WAVE, 16000)
    assert len(heard(write("tagged", Path(name).read_bytes() + b"TAG" + bytes(125)))) == len(WAVE)
    with pytest.raises(InputError, match="joined with cat"):
        heard(write("both", Path(name).read_bytes() * 2))


def test_a_telephone_systems_gsm_is_read():
    soundfile.write("a.wav", WAVE, 16000, "GSM610")
    np.testing.assert_array_equal(heard("a.wav", 1, 2), soundfile.read("a.wav", 32000, dtype="float32")[0][16000:])


def test_a_flac_without_a_length_is_refused_for_that():
    tone("a.flac")
    content = bytearray(Path("a.flac").read_bytes())
    content[22:26] = bytes(4)
    with pytest.raises(InputError, match="does not state its length, and needs ffmpeg"):
        heard(write("piped.flac", bytes(content)))


@pytest.mark.parametrize(
    ("files", "gain"),
    [
        ({"segments": "u r 0 1 0"}, 1),
        ({"segments": "u r 0 1 B"}, 0.5),
        ({"segments": "u r 0 1", "reco2file_and_channel": "r call A"}, 1),
        ({"wav.scp": "u a.wav", "reco2file_and_channel": "u call B"}, 0.5),
    ],
)
def test_kaldi_picks_its_channel(files, gain):
    from frostline.recipes.asr.formats.manifest import Limits, read_manifest

    for name, line in ({"wav.scp": "r a.wav", "text": "u hello"} | files).items():
        write(f"data/{name}", line)
    for channels in (np.stack([WAVE, WAVE / 2], 1), gain * WAVE):
        soundfile.write("data/a.wav", channels, 16000)
        (example,) = read_manifest(Path("data"), Limits(30, len)).examples
        np.testing.assert_allclose(audio.read(example.clip)[:16000], gain * WAVE[:16000], atol=1e-4)


def test_an_mp3_whose_seek_lands_past_its_end_is_named():
    with pytest.raises(InputError, match=r"damaged-header\.mp3"):
        heard(ROOT / "tests/fixtures/damaged-header.mp3")
