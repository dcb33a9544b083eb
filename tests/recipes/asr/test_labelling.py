"""label.py: cutting at pauses, placing untimed text, rejecting what is doubtful, and the command."""

import random
import shlex
import textwrap
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from whispers import make_task, timestamped_folder

from frostline.recipes.asr.audio import Clip, Prober, pauses, read
from frostline.recipes.asr.formats.manifest import Example, Limits, read_manifest
from frostline.recipes.asr.labelling.schema import LabelConfig, LabelKeys
from frostline.recipes.asr.labelling.teacher import Teacher
from frostline.recipes.asr.labelling.verdicts import WRONG_TEXT, Decoded, judge_hypothesis, judge_text, judge_untimed
from frostline.tools import cli

from clips import manifest, write
from commands import SMALL_CONFORMER, lines

KEYS = LabelKeys()
SENTENCES = [
    "The ferry leaves the harbour at dawn.",
    "Nobody had told the cook about it!",
    "Où est passé le café, Zoé ?",
    "We counted the crates twice that morning.",
    "A gull followed us as far as the lighthouse.",
    "By noon the wind had dropped completely.",
]
FOREIGN = "The committee approved the budget. It will meet again in the spring, if there is a need."


def clip_at(second, seconds=3):
    return Clip("a.wav", second * 16000, seconds * 16000, 16000, 1)


def placed(text, hypotheses):
    """Each segment's text, or None where it is rejected."""
    verdicts = judge_untimed(text, [(clip_at(4 * n), Decoded(said)) for n, said in enumerate(hypotheses)], KEYS)
    return [None if verdict.reason else verdict.text for verdict in verdicts[: len(hypotheses)]]


@pytest.mark.parametrize(
    "text",
    [
        " ".join(SENTENCES),
        "Log of a crossing\n" + "\n".join(SENTENCES) + "\nEnd of the recording",
        "\n".join(f"{name}: {line}" for name, line in zip(["Al", "Dr. Bo Li"] * 3, SENTENCES, strict=True)),
        "\n".join(f"[00:0{n}:15] {line} [laughter]" for n, line in enumerate(SENTENCES)),
        "Anna: " + textwrap.fill(" ".join(SENTENCES), 44),
        " ".join([*SENTENCES[:3], FOREIGN, *SENTENCES[3:]]),
    ],
    ids=["plain", "title", "speakers", "stamps", "wrapped", "foreign"],
)
def test_segments_get_the_users_own_words_and_nothing_else(text):
    misheard = [line.lower().replace("the", "a", 1).replace("é", "er").strip(".!?") for line in SENTENCES]
    assert placed(text, misheard) == SENTENCES


@pytest.mark.parametrize("missing", range(6))
@pytest.mark.parametrize("instead", ["", FOREIGN])
def test_speech_without_text_is_rejected_and_takes_no_other_text(missing, instead):
    text = " ".join([*SENTENCES[:missing], instead, *SENTENCES[missing + 1 :]])
    assert placed(text, SENTENCES) == [None if n == missing else line for n, line in enumerate(SENTENCES)]


def test_a_segment_is_rejected_if_its_text_lacks_or_adds_a_phrase():
    said = [SENTENCES[0], " ".join(SENTENCES[1:5]), SENTENCES[5]]
    for middle in ([*SENTENCES[1:3], SENTENCES[4]], [*SENTENCES[1:3], "It will meet in spring.", *SENTENCES[3:5]]):
        assert placed(" ".join([SENTENCES[0], *middle, SENTENCES[5]]), said) == [SENTENCES[0], None, SENTENCES[5]]


@pytest.mark.parametrize(
    ("written", "said"),
    [
        (
            ["It was in nineteen ninety-seven,", "twenty-three", "days before the 4th of May."],
            ["It was in 1997.", "23", "Days before the fourth of May."],
        ),
        (
            ["今天天气很好，", "我们去公园散步。", "「公园里有二十三个人」", "他们都在唱歌。"],
            ["今天天汽很好", "我们去公园散步", "公园里有23个人", "她们都在唱歌"],
        ),
        (["วันนี้อากาศดีมาก", "เราไปเดินเล่นที่สวน"], ["วันนี้อากาดดีมาก", "เราไปเดินเล่น ที่สวน"]),
        ([SENTENCES[0], "Foxtrot.", SENTENCES[1]], [SENTENCES[0], "Pick straw", SENTENCES[1]]),
    ],
    ids=["numbers", "chinese", "thai", "misheard"],
)
def test_text_that_the_teacher_writes_otherwise(written, said):
    assert placed((" " if written[0].isascii() else "").join(written), said) == written


def test_an_excerpt_is_found_in_a_book_and_another_book_is_refused():
    rng = random.Random(0)
    words = ["".join(rng.choices("abcdefghijklmnop", k=rng.randint(2, 7))) for _ in range(300)]
    book, other = ([" ".join(rng.choices(words, k=9)) + "." for _ in range(400)] for _ in range(2))
    read_out = book[150:180] + book[300:330]
    said = [" ".join(word if rng.random() < 0.8 else word[1:] + "z" for word in line.split()) for line in read_out]
    assert placed(" ".join(book), said) == read_out
    verdicts = judge_untimed(" ".join(other), [(clip_at(0), Decoded(line)) for line in said], KEYS)
    assert {verdict.reason for verdict in verdicts} == {WRONG_TEXT}


@pytest.mark.parametrize(
    ("decoded", "seconds", "reason"),
    [
        (Decoded("Hello there."), 3, ""),
        (Decoded("[Music] ♪"), 3, "no speech"),
        (Decoded("Thank you.", no_speech=0.9), 3, "no speech"),
        (Decoded("Thank you."), 20, "too little text for its length"),
        (Decoded("so so so", loops=True), 3, "loop"),
        (Decoded("Hello there.", confidence=0.1), 3, "low confidence"),
        (Decoded("Hello there.", language="de", language_prob=0.001), 3, "another language (de)"),
        (Decoded("Hello.", language="de", language_prob=0.001), 1, ""),
    ],
)
def test_a_doubtful_hypothesis_has_its_reason(decoded, seconds, reason):
    assert judge_hypothesis(clip_at(0, seconds), decoded, KEYS).reason == reason


@pytest.mark.parametrize(
    ("text", "said", "is_kept"),
    [
        ("PRESS SEVEN TO GO ON", "Press 7 to go on.", True),
        ("ice cream for two", "I scream for two", True),
        ("press seven", "Press 7 to hear it again.", False),
        ("seven", "Please hold the line.", False),
        ("seven", "", False),
    ],
)
def test_a_row_is_judged_by_how_it_sounds(text, said, is_kept):
    assert (not judge_text(clip_at(0), text, Decoded(said), KEYS).reason) == is_kept


def record(file, numbers, noise=0.002, rate=16000, channels=1):
    """Sentence n is two seconds of a tone of its own. Returns when each starts."""
    rng = np.random.default_rng(0)
    starts = np.cumsum(2 + rng.uniform(0.8, 7, len(numbers))) - 2
    time = np.arange(round((starts[-1] + 3) * rate)) / rate
    samples = rng.normal(0, noise, len(time))
    for start, number in zip(starts, numbers, strict=True):
        samples += 0.2 * np.sin(2 * np.pi * 300 * (number + 1) * time) * ((start <= time) & (time < start + 2))
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(file, np.stack([samples] * channels, 1), rate)
    return starts


@pytest.mark.parametrize(("name", "noise", "rate"), [("a.wav", 0, 16000), ("a.wav", 0.05, 8000), ("a.mp3", 0, 22050)])
def test_utterances_are_the_sounds_without_the_pauses(tmp_path, name, noise, rate):
    starts = record(tmp_path / name, [0, 1, 2] * 4, noise, rate, channels=2)
    found = pauses.utterances(Prober().clip(str(tmp_path / name)), 30)
    spans = [(clip.start / rate, clip.start / rate + clip.seconds) for clip in found]
    assert spans == [pytest.approx((start - 0.2, start + 2.2), abs=0.15) for start in starts]


def test_speech_without_a_pause_is_cut_to_fit_and_none_is_lost(tmp_path):
    time = np.arange(70 * 8000) / 8000
    soundfile.write(tmp_path / "a.wav", 0.2 * np.sin(2 * np.pi * 440 * time) * (time % 0.5 < 0.3), 8000)
    seconds = [clip.seconds for clip in pauses.utterances(Prober().clip(str(tmp_path / "a.wav")), 30)]
    assert max(seconds) <= 30
    assert sum(seconds) == pytest.approx(70, abs=0.3)


@torch.no_grad()
def test_the_teacher_writes_what_transcribe_does(tmp_path):
    starts = record(tmp_path / "a.wav", range(3))
    clips = [Prober().clip(str(tmp_path / "a.wav"), start - 0.8, start + n + 1) for n, start in enumerate(starts)]
    model = make_task().network
    teacher = Teacher(model, LabelConfig())
    found = teacher.decode(teacher.with_languages([Example("", "", clip) for clip in clips]))
    assert [found[clip].text for clip in clips] == model.transcribe(clips)[0]
    assert all(0 < own.confidence < 0.1 and 0 < own.language_prob < 0.5 for own in found.values())  # random weights


@pytest.fixture
def label(script, monkeypatch):
    """The command, with a teacher that knows each sentence by its tone. ``label.decoded`` are the clips so far."""

    def by_tone(_, examples):
        for example in examples:
            if len(run.decoded) == run.stop_at:
                raise KeyboardInterrupt
            run.decoded.append(example.clip)
            hertz = np.abs(np.fft.rfft(read(example.clip))).argmax() / example.clip.seconds
            yield Decoded(SENTENCES[round(hertz / 300) - 1].upper(), language="fr")

    def run(*arguments, **options):
        return script("asr/label", "model.name=teacher", "model.window=full", "cache.dir=cache", *arguments, **options)

    timestamped_folder("teacher")
    monkeypatch.setattr(Teacher, "_decode", by_tone)
    run.decoded, run.stop_at = [], None
    return run


def test_a_folder_of_recordings_becomes_a_manifest_for_training(label):
    starts = record("in/a b/told.flac", range(6))
    write("in/a b/told.txt", "\r\n".join(["Title of it all", *SENTENCES]).encode("utf-16"))
    record("in/bare.wav", [5, 4, 3, 2, 1, 0])
    record("in/wrong.wav", [0, 1, 2] * 2)
    write("in/wrong.txt", FOREIGN)
    soundfile.write("in/silent.wav", np.zeros(16000 * 40), 16000)
    write("in/broken.wav", "no audio")
    done = label("audio=in", "out=out/labels.jsonl", status=1)
    assert "broken.wav" in done.err
    assert "wrong.wav" in done.err
    assert "data.language=fr data.train=out/labels.jsonl" in done.out
    reading = read_manifest(Path("out/labels.jsonl"), Limits(30, len))
    assert not reading.faults
    assert [e.text for e in reading.examples] == [*map(str.upper, SENTENCES[::-1]), *SENTENCES]
    assert [e.clip.start / 16000 for e in reading.examples[6:]] == pytest.approx(starts, abs=0.3)
    reasons = {Path(row["audio_filepath"]).stem: row["reason"] for row in lines("out/labels.rejected.jsonl")}
    assert "broken.wav" in reasons.pop("")
    assert reasons == {"wrong": WRONG_TEXT, "silent": "no speech", "told": "text that nobody says"}
    before = Path("out/labels.jsonl").read_bytes()
    assert "overwritten" in label("audio=in/bare.wav", "out=out/labels.jsonl", status=1).err
    assert Path("out/labels.jsonl").read_bytes() == before


def test_a_stopped_job_goes_on_where_it_was(label):
    record("a.wav", range(6))
    label.stop_at = 4
    label("audio=a.wav", "out=a.jsonl", "data.language=fr", status=130)
    assert not list(Path().glob("*.jsonl"))
    label.stop_at = None
    label("audio=a.wav", "out=a.jsonl", "data.language=fr")
    assert len(label.decoded) == len(lines("a.jsonl")) == 6


def test_a_corpus_keeps_its_sound_rows_and_ranks_the_others(label):
    texts = [SENTENCES[0], "Nobody had told", SENTENCES[2], "Yes."]
    for number in range(4):
        record(f"{number}.wav", [number])
    manifest("rows.jsonl", *({"audio": f"{n}.wav", "text": text, "speaker": f"s{n}"} for n, text in enumerate(texts)))
    label("data.train=rows.jsonl", "out=sound.jsonl")
    assert [(row["text"], row["speaker"]) for row in lines("sound.jsonl")] == [(texts[0], "s0"), (texts[2], "s2")]
    assert [(row["text"], row["teacher_text"], row["source"][-2:]) for row in lines("sound.rejected.jsonl")] == [
        (texts[3], SENTENCES[3].upper(), ":4"),
        (texts[1], SENTENCES[1].upper(), ":2"),
    ]


@pytest.mark.parametrize("corpus", ["in", "in/a.wav", "with_text", "rows.jsonl"])
def test_the_error_for_such_data_gives_a_command_that_works(label, script, corpus):
    record("in/a.wav", range(6))
    record("with_text/a.wav", range(6))
    write("with_text/a.txt", " ".join(SENTENCES))
    manifest("rows.jsonl", ("in/a.wav", " ".join(SENTENCES)))
    advice = script("check_data", corpus, status=1).err.rpartition("label.py")[2]
    label(*shlex.split(advice), "data.language=fr")
    assert [row["text"].upper() for row in lines("labels.jsonl")] == list(map(str.upper, SENTENCES))


@pytest.mark.parametrize(
    ("arguments", "word"),
    [
        (["out=a.jsonl"], "audio="),
        (["audio=.", "out=a.csv"], "FILE.jsonl"),
        (["audio=.", "data.train=.", "out=a.jsonl"], "not both"),
        (["audio=nothing", "out=a.jsonl"], "does not exist"),
        (["audio=.", "out=a.jsonl", "min_confidence=50"], "from 0 to 1"),
    ],
)
def test_a_wrong_command_is_refused_before_any_model_loads(train, arguments, word):
    assert word in train("label", "trainer.device=cpu", *arguments, command=cli.main, status=1).err


def test_a_ctc_run_can_teach(train, script):
    train("+experiment=asr/pretrain", *SMALL_CONFORMER, "data=smoke", "trainer.max_steps=1", "hydra.run.dir=run")
    record("a.wav", [0])
    script("asr/label", "run=run", "audio=a.wav", "out=a.jsonl")
    (row,) = lines("a.jsonl") + lines("a.rejected.jsonl")
    assert row["text"] == script("asr/transcribe", "run=run", "audio=a.wav").out.partition("\t")[2].strip() != ""
