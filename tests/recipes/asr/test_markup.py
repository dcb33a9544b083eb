"""What nobody says is neither taught nor scored, and all that is said stays."""

import logging
from pathlib import Path

import pytest

from frostline.recipes.asr.corpus import load_clips
from frostline.recipes.asr.formats.manifest import Limits, read_manifest
from frostline.recipes.asr.schema import AsrDataConfig

from clips import manifest, tone, write

MARKED = {
    "<i>hi</i> there": "hi there",
    'un<b>believ</b>able, <font color="#ff0000">yes</font>': "unbelievable, yes",
    "[noise] hello [spk] there {COUGH} <unk>": "hello there",
    "<|en|><|transcribe|> hello<|0.50|>": "hello",
    "rock &amp; roll, it&#39;s R&amp;amp;B": "rock & roll, it's R&B",
    "&lt;i&gt;hi&lt;/i&gt;": "hi",
    "well (laughs), no [door slams]. *sighs* Bye": "well, no. Bye",
    "Yes, [Laughter], no": "Yes, no",
    "YES <COMMA> IT IS <PERIOD>": "YES, IT IS.",
    "SPEAKER_01: oui (rires) bien sûr": "oui bien sûr",
    "a tax (ten [noise] percent) **too** **laughs**": "a tax (ten percent) **too**",
    "♪ la la ♪": "la la",
    "&lrm;one<br>two": "one two",
    "今日は（笑）天気が[音楽]いい": "今日は天気がいい",
    "<ruby>漢<rt>かん</rt>字<rt>じ</ruby>です": "漢字です",
    "<ruby>漢<rp>(</rp><rt>かん</rt><rp>)</rp></ruby>": "漢",
}
SAID = [
    "The tax (about ten percent) is due at 10:30.",
    "Note: the alliance (NATO) met.",
    "Here is the thing: it works (and I love the music).",
    "if a < b and c > d, or a<b and c>d",
    "take items[first] and x[0]",
    "AT&T, R&D; this&nothing; 5 * 3 * 2",
    "write to <ann@example.com>",
    "می\u200cخواهم",
    "I went. (It was raining.)",
]
IN_CUES = {
    "MARTA: Hello there.": "Hello there.",
    "- MARTA: Who is it?\n- DR. NO (on the phone): Me.": "Who is it? Me.",
    ">> MAN 2:\nCome in.": "Come in.",
    "(nervously) Come here. [engine revving loudly outside]": "Come here.",
    "one\\Ntwo\\hthree": "one two three",
    "<v.loud Ann Lee><c.red>one</c> <00:00:01.200>two</v>": "one two",
    "今日は天\n気がいい。\nそうですね": "今日は天気がいい。そうですね",
    "今日は天<br>気が\\Nいい": "今日は天気がいい",
    "The tax\n(about ten percent)\nis due.": "The tax (about ten percent) is due.",
    "OK: let us go.": "OK: let us go.",
}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tone("a.wav", 8)


def texts(path, **limits):
    reading = read_manifest(Path(path), Limits(30, len, **limits))
    assert reading.faults == []
    return [example.text for example in reading.examples]


def subtitles(*cues):
    return write("a.srt", "".join(f"{n + 1}\n00:00:0{n},000 --> 00:00:0{n},900\n{c}\n\n" for n, c in enumerate(cues)))


@pytest.mark.parametrize(("written", "said"), [*MARKED.items(), *zip(SAID, SAID, strict=True)])
def test_manifests_and_subtitles_keep_only_what_is_said(written, said):
    assert texts(manifest("m.jsonl", ("a.wav", written))) == texts(subtitles(written)) == [said]


@pytest.mark.parametrize(("written", "said"), IN_CUES.items())
def test_the_conventions_of_subtitles(written, said):
    assert texts(subtitles(written)) == [said]


@pytest.mark.parametrize("text", ["WARNING: keep out", "Then he [Oswald] saw [the other man].", "two  spaces "])
def test_a_manifest_is_not_read_by_the_conventions_of_subtitles(text):
    assert texts(manifest("m.jsonl", ("a.wav", text))) == [text]


def test_names_in_any_case_are_speakers_only_where_the_file_shows_it():
    assert texts(subtitles("Ann Lee: hi", "Bob: hello", "Ann Lee: note: this")) == ["hi", "hello", "note: this"]
    assert texts(subtitles("ANN: HI", "REMEMBER: NO RUNNING", "ANN: BYE")) == ["HI", "REMEMBER: NO RUNNING", "BYE"]


def test_a_wrapped_transcript_beside_its_clip_has_no_space_inside_a_word():
    write("a.txt", "今日は天\n気がいい\n")
    assert texts(".") == ["今日は天気がいい"]


def test_a_row_of_only_markup_is_dropped_unless_it_is_to_teach_silence():
    file = manifest("m.jsonl", ("a.wav", "[noise]"))
    assert (texts(file), texts(file, keep_empty=True)) == ([], [""])


def test_every_split_is_cleaned_and_counted(caplog):
    caplog.set_level(logging.INFO, "frostline")
    for seconds, split in enumerate(["train", "valid", "test"], 1):
        rows = [(f"{split}{n}.wav", text) for n, text in enumerate([f"<i>{split}</i>", "[noise] b", "c"])]
        for n, (name, _) in enumerate(rows):
            tone(name, seconds + n / 10)
        manifest(f"{split}.jsonl", *rows)
    data = AsrDataConfig(train="train.jsonl", valid="valid.jsonl", test="test.jsonl")
    for split, examples in load_clips(data, ["train", "valid", "test"], Limits(30, len)).splits.items():
        assert [example.text for example in examples] == [split, "b", "c"]
        assert f"{split}.jsonl: took what nobody says out of 2 transcripts" in caplog.text
