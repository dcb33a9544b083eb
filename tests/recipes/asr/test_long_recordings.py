"""A segment of a compressed recording is that part of the whole, wherever it lies."""

import os
import random
from pathlib import Path

import numpy as np
import pytest
import soundfile

from frostline.core import InputError
from frostline.recipes.asr import audio

from clips import write

ID3 = b"ID3\x04\0\0\0\0\x01\0" + bytes(128)
#: MPEG-1, MPEG-2 and MPEG-2.5. At the lowest bit rates a frame's bits lie several frames back.
MP3S = {
    "stereo": (44100, 2, {"bitrate_mode": "VARIABLE", "compression_level": 0.5}),
    "constant": (48000, 1, {"bitrate_mode": "CONSTANT", "compression_level": 0.95}),
    "speech": (16000, 1, {"bitrate_mode": "AVERAGE", "compression_level": 0.95}),
    "telephone": (8000, 2, {}),
}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def record(name, rate, channels, frames, **options):
    """Noise that swells and fades, so that an encoder saves bits up and spends them."""
    noise = np.random.default_rng(0).uniform(-0.3, 0.3, (frames, channels))
    soundfile.write(name, noise * np.sin(np.arange(frames) / 900)[:, None] ** 8, rate, **options)
    return soundfile.read(name, dtype="float32", always_2d=True)[0][:, 0]


def segments(name):
    """At the file's own rate: the first and the last samples, and some between."""
    prober = audio.Prober()
    frames = prober.clip(name).frames
    for start in (0, 1, 700, frames - 3000, *random.Random(0).sample(range(frames - 3000), 10)):
        yield start, audio.read(prober.clip(name, start, start + 3000, channel=0, in_frames=True))


@pytest.mark.parametrize("kind", MP3S)
def test_segments_of_an_mp3_are_exact_and_silent(kind, capfd, monkeypatch):
    rate, channels, options = MP3S[kind]
    monkeypatch.setattr(audio.clips, "RATE", rate)
    whole = record("a.mp3", rate, channels, 400_000, **options)
    write("tagged.mp3", ID3 + Path("a.mp3").read_bytes() + b"TAG" + bytes(125))
    for name in ("a.mp3", "tagged.mp3"):
        assert audio.Prober().clip(name) == audio.Clip(name, 0, len(whole), rate, channels)
        for start, part in segments(name):
            np.testing.assert_allclose(part, whole[start : start + 3000], atol=1e-6)
    assert not capfd.readouterr().err


def test_an_mp3_that_states_no_length_is_read_to_its_end(capfd):
    whole = record("a.mp3", 16000, 1, 200_000)
    first_frame = audio.Prober().clip("a.mp3").seek_points[0]
    write("bare.mp3", Path("a.mp3").read_bytes()[first_frame:])
    delay = 576 + 529  # LAME's and the decoder's, which only the first frame tells of
    samples = audio.read(audio.Prober().clip("bare.mp3"))
    np.testing.assert_allclose(samples[delay : delay + len(whole)], whole, atol=1e-6)
    for start, part in segments("bare.mp3"):
        np.testing.assert_allclose(part, samples[start : start + 3000], atol=1e-6)
    assert not capfd.readouterr().err


def test_a_late_segment_of_an_mp3_needs_none_of_the_early_frames():
    whole = record("a.mp3", 16000, 1, 400_000)
    clip = audio.Prober().clip("a.mp3", 24, 25)
    with open("a.mp3", "r+b") as file:
        file.seek(3000)
        file.write(bytes(os.path.getsize("a.mp3") // 2))
    np.testing.assert_allclose(audio.read(clip), whole[384_000:], atol=1e-6)


def test_an_mp3_that_is_cut_short_is_named_before_or_after_its_check():
    record("a.mp3", 16000, 1, 200_000)
    clips = [audio.Prober().clip("a.mp3", *span) for span in [(), (6, 9), (11, 12)]]
    os.truncate("a.mp3", os.path.getsize("a.mp3") * 6 // 10)
    with pytest.raises(InputError, match=r"a\.mp3 is cut short"):
        audio.Prober().clip("a.mp3")
    for clip in clips:
        with pytest.raises(InputError, match=r"a\.mp3 is cut short"):
            audio.read(clip)


@pytest.mark.parametrize(
    ("kind", "subtype", "frames", "error"),
    [("FLAC", None, 100_000, 0), ("OGG", "VORBIS", 700_000, 1e-6), ("OGG", "OPUS", 100_000, 1e-3)],
)
def test_segments_of_other_formats_are_that_part_of_the_whole(kind, subtype, frames, error):
    whole = record("a", 16000, 1, frames, format=kind, subtype=subtype)
    for start, part in segments("a"):
        np.testing.assert_allclose(part, whole[start : start + 3000], atol=error)
