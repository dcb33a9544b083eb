"""transcribe.py on recordings: long-form decoding, silence, and the formats."""

import json
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import webvtt
from whispers import make_task, timestamped_folder, timestamped_text

from frostline.recipes.asr.audio import Prober, read
from frostline.recipes.asr.audio.silence import may_hold_speech
from frostline.recipes.asr.transcription import _together
from frostline.recipes.asr.transcripts import FORMATS, Segment, Transcript
from frostline.recipes.asr.whisper.long_form import decode_long_form
from frostline.recipes.asr.whisper.search import Hypothesis, Search
from frostline.recipes.asr.whisper.transcribing import Transcribing


def bursts(file, seconds):
    time = np.arange(seconds * 16000) / 16000
    Path(file).parent.mkdir(exist_ok=True)
    soundfile.write(file, 0.3 * np.sin(2 * np.pi * 440 * time) * (time % 1 < 0.4), 16000)
    return Prober().clip(str(file))


def test_a_walk_goes_on_from_the_last_whole_segment(tmp_path):
    text = timestamped_text()
    truth = [Segment(start, start + 6, f"n{start}") for start in range(1, 90, 7)]

    def oracle(window):
        offset, tokens = window.start / 16000, []
        for segment in truth:
            if 0 <= segment.start - offset < 30:
                tokens.append(text.timestamp_at(segment.start - offset))
                if segment.end - offset <= 30:
                    tokens += [*text.encode(segment.text)[:-1], text.timestamp_at(segment.end - offset)]
        return Hypothesis(tokens)

    assert list(decode_long_form(bursts(tmp_path / "a.wav", 95), text, oracle, None)) == truth


def test_a_model_that_stops_early_is_asked_again(tmp_path):
    text = timestamped_text()
    hasty = Hypothesis([text.timestamp_at(0), *text.encode("do")[:-1], text.timestamp_at(4)])
    found = decode_long_form(bursts(tmp_path / "a.wav", 40), text, lambda _: hasty, None)
    assert [segment.start for segment in found] == list(range(0, 40, 4))


def speech_in_noise(file, starts, seconds=60, level=0.003):
    """Three seconds of bursts at each start, over the rumble of a room."""
    time = np.arange(seconds * 16000) / 16000
    noise = np.convolve(np.random.default_rng(0).normal(0, level, len(time)), np.hanning(9) / 2, "same")
    speaks = sum((start <= time) & (time < start + 3) for start in starts) * (time % 0.5 < 0.4)
    soundfile.write(file, noise + 0.2 * np.sin(2 * np.pi * 440 * time) * speaks, 16000)
    return Prober().clip(str(file))


@pytest.mark.parametrize("level", [0, 0.003, 0.03])
@pytest.mark.parametrize("starts", [(12, 42), (5, 20, 56)])
def test_cues_lie_where_the_speech_is(tmp_path, starts, level):
    text = timestamped_text()

    def stretching(window):
        """As Whisper does, it starts each segment at the window's start, or where the last one ended."""
        ends = [end for start in starts if 0 < (end := start + 3 - window.start / 16000) <= window.seconds]
        spans = pairwise([0, *ends])
        return Hypothesis(
            [t for a, b in spans for t in (text.timestamp_at(a), *text.encode("do")[:-1], text.timestamp_at(b))]
        )

    found = list(decode_long_form(speech_in_noise(tmp_path / "a.wav", starts, level=level), text, stretching, None))
    assert [(cue.start, cue.end) for cue in found] == [pytest.approx((start, start + 3), abs=0.7) for start in starts]


def test_no_cue_spans_a_long_pause(tmp_path):
    text = timestamped_text()

    def in_one_segment(window):
        return Hypothesis([text.timestamp_at(0), *text.encode("do")[:-1], text.timestamp_at(window.seconds)])

    found = decode_long_form(speech_in_noise(tmp_path / "a.wav", (2, 20)), text, in_one_segment, None)
    assert [(cue.start, cue.end) for cue in found] == [pytest.approx(span, abs=0.7) for span in ((2, 5), (20, 23))]


def test_a_model_without_timestamps_gets_the_times_of_the_speech(tmp_path):
    task = SimpleNamespace(transcribe=lambda clips: (["do"], None))
    (transcript,) = _together(task, [("a.wav", [speech_in_noise(tmp_path / "a.wav", [12], 25)])])
    assert [(cue.start, cue.end) for cue in transcript.segments] == [pytest.approx((12, 15), abs=0.7)]


def test_segments_are_joined_as_their_script_is_written():
    segments = [Segment(0, 1, text) for text in ("コンピュー", "ターです。", "It is", "one.")]
    assert Transcript("a.wav", "ja", segments).text == "コンピューターです。It is one."


def test_many_cut_loops_give_one_warning_with_their_count(script, monkeypatch):
    monkeypatch.setattr(
        Search, "__call__", lambda _, encoder_input: [Hypothesis([5], loops=True) for _ in encoder_input.lengths]
    )
    for number in range(12):
        bursts(f"in/{number}.wav", 2)
    err = script("asr/transcribe", f"model.name={timestamped_folder('marked')}", "data.language=fr", "audio=in").err
    (warning,) = (line for line in err.splitlines() if line.startswith("warning"))
    assert "(12)" in warning
    assert "0.wav" in warning


def test_a_clip_with_more_text_than_the_decoder_holds_is_cut_up_or_named(tmp_path, monkeypatch):
    model = make_task().network

    def one_word_a_burst(batch, language, with_timestamps):
        found = []
        for example in batch.examples:
            loud = np.abs(read(example.clip)).reshape(-1, 160).max(1) > 0.1
            count = int(np.sum(np.diff(loud.astype(int), prepend=0) == 1))
            found.append(Hypothesis(model.text.encode("do " * min(count, 6))[:-1], is_unfinished=count >= 6))
        return found

    with monkeypatch.context() as patch:
        patch.setattr(Transcribing, "_search_without_loops", staticmethod(one_word_a_burst))
        assert model.transcribe([bursts(tmp_path / "long.wav", 20)])[0] == [" ".join(["do"] * 20)]
    assert not model.problems
    model.text.max_length = len(model.text.prompt("fr")) + 1
    model.transcribe([bursts(tmp_path / "short.wav", 2)])
    assert list(model.problems.values()) == [[f"{tmp_path / 'short.wav'} at 0 s"]]


def test_a_short_rest_of_noise_is_not_decoded(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.random.default_rng(0).normal(0, 0.002, 488000), 16000)
    assert list(decode_long_form(Prober().clip(str(tmp_path / "a.wav")), timestamped_text(), None, None)) == []


def test_speech_is_not_lost_where_the_marks_lead_nowhere(tmp_path):
    text = timestamped_text()
    endless = Hypothesis([text.timestamp_at(0), 5, 6])
    found = list(
        decode_long_form(bursts(tmp_path / "a.wav", 40), text, lambda _: endless, lambda pieces: ["x"] * len(pieces))
    )
    assert sum(segment.end - segment.start for segment in found) == pytest.approx(40)


@pytest.mark.parametrize("level", [0, 1e-3, 0.03])
@pytest.mark.parametrize("seconds", [1, 5, 30])
def test_steady_noise_is_no_speech_but_a_quiet_word_in_it_may_be(level, seconds):
    samples = np.random.default_rng(0).normal(0, level, seconds * 16000).astype(np.float32)
    assert not may_hold_speech(samples)
    samples[4000:8000] += max(2 * level, 1e-3) * np.sin(np.arange(4000) / 3)
    assert may_hold_speech(samples)


@pytest.mark.parametrize("kind", ["srt", "vtt"])
def test_subtitles_are_read_back_by_another_library(tmp_path, kind):
    segments = [Segment(0, 59.9996, "déjà vu"), Segment(3725.5, 3726.25, "a --> b <i> & c")]
    file = tmp_path / f"a.{kind}"
    file.write_text(FORMATS[kind](Transcript("a.wav", "fr", segments)), "utf-8")
    cues = (webvtt.from_srt if kind == "srt" else webvtt.read)(str(file))
    assert [(cue.start, cue.end) for cue in cues] == [
        ("00:00:00.000", "00:01:00.000"),
        ("01:02:05.500", "01:02:06.250"),
    ]
    assert [cue.raw_text for cue in cues] == [
        "déjà vu",
        "a -> b <i> & c" if kind == "srt" else "a --&gt; b &lt;i&gt; &amp; c",
    ]


def test_the_command(script):
    model = [f"model.name={timestamped_folder('marked')}", "data.language=fr"]
    bursts("in/long.wav", 40)
    bursts("in/short.wav", 2)
    soundfile.write("in/silent.wav", np.zeros(40 * 16000), 16000)
    soundfile.write("in/hiss.wav", np.random.default_rng(0).normal(0, 0.002, 80000), 16000)
    out = script("asr/transcribe", *model, "audio=in", "format=json", "decode.beams=2").out
    rows = {Path(row["audio"]).stem: row for row in map(json.loads, out.splitlines())}
    assert rows["silent"]["segments"] == rows["hiss"]["segments"] == []
    assert rows["long"]["language"] == "fr"
    assert rows["long"]["text"] == " ".join(segment["text"] for segment in rows["long"]["segments"])
    times = [segment[edge] for segment in rows["long"]["segments"] for edge in ("start", "end")]
    assert times == sorted(times)
    assert times[-1] <= 40
    assert "Add out=FOLDER" in script("asr/transcribe", *model, "audio=in", "format=srt", status=1).err
    assert "srt" in script("asr/transcribe", *model, "audio=in", "format=sub", status=1).err
    script("asr/transcribe", *model, "audio=in", "format=vtt", "out=subs")
    assert sorted(file.name for file in Path("subs").iterdir()) == [f"{name}.vtt" for name in sorted(rows)]
    assert "exists" in script("asr/transcribe", *model, "audio=in", "format=vtt", "out=subs", status=1).err
