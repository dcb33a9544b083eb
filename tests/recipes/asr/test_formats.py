"""Each corpus format, and tables as people save them."""

import csv
import datetime
import gzip
import io
import json
import random
import shutil
import subprocess
import unicodedata
from pathlib import Path

import numpy as np
import openpyxl
import pytest
import soundfile

from frostline.core import InputError
from frostline.recipes.asr import audio
from frostline.recipes.asr.formats.manifest import Limits, read_manifest

from clips import manifest, tone, write

needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="no ffmpeg")
ROWS = [("clips/é.wav", "NA"), ("clips/b c.wav", "007"), ("clips/d.wav", 'Il a dit "oui", déjà; non')]
SECONDS = ["onset,offset", "tmin,tmax", "From,To", "xmin,xmax", "segment_start,segment_end", "startTime,endTime"]
MILLISECONDS = ["start_ms,end_ms", "Begin Time (ms),End Time (ms)", "from_ms,to_ms"]
EXPECTED = [(Path(name).name, text) for name, text in ROWS]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, _ in ROWS:
        tone(f"corpus/{name}", 2)


def clips(count):
    """As many files, since one cannot have several texts."""
    for number in range(count):
        tone(f"corpus/clips/{number}.wav", 0.02)
    return [f"clips/{number}.wav" for number in range(count)]


def read(path, **options):
    return read_manifest(Path(path), Limits(30, len), **options)


def found(path, **options):
    reading = read(path, **options)
    assert reading.faults == []
    return [(Path(example.clip.path).name, example.text) for example in reading.examples]


def spans(path, **options):
    return [(e.id, e.clip.start, e.clip.frames, e.text) for e in read(path, **options).examples]


def table(rows=ROWS, header=("audio", "text"), **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows([*([header] if header else []), *rows])
    return text.getvalue()


SAVED = {
    "plain": table(),
    "bom": table().encode("utf-8-sig"),
    "utf-16 tsv": table(delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "windows-1252": table().encode("cp1252"),
    "old mac": table(lineterminator="\r"),
    "gzip": gzip.compress(table().encode()),
    "semicolons": "sep=;\n" + table(delimiter=";"),
    "pipes": table(delimiter="|"),
    "all quoted": table(delimiter="\t", quoting=csv.QUOTE_ALL),
    "unquoted tsv": "path\tsentence\n" + "".join(f"{name}\t{text}\n" for name, text in ROWS),
    "header": table([row[::-1] for row in ROWS], (" Transcript ", "File Name")),
    "title and gaps": "Corpus of 2024,\n,\n\n" + table().replace("\n", "\n,\n\n"),
    "joined files": table(ROWS[:1]) + "\ufeff" + table(ROWS[1:]),
    "spare columns": table([(*row, "", "") for row in ROWS], ("audio", "text", "", "")),
    "no header": table(header=None),
    "backslashes": table().replace("clips/", "clips\\"),
    "decomposed accents": table([(unicodedata.normalize("NFD", name), text) for name, text in ROWS]),
    "names in capitals": table([(name.upper(), text) for name, text in ROWS]),
    "json list": json.dumps([{"path": name, "sentence": text} for name, text in ROWS]),
    "json one after another": "".join(json.dumps({"audio": {"path": n}, "text": t}, indent=2) for n, t in ROWS),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_table_as_people_save_it(way):
    assert found(write("corpus/table.dat", SAVED[way])) == EXPECTED


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_whatever_the_csv_module_writes_reads_back(delimiter):
    rng = random.Random(0)
    for _ in range(40):
        texts = ["a" + "".join(rng.choices(['"', ",", ";", "\n", " ", "é", "x"], k=6)) + "z" for _ in range(4)]
        file = write("corpus/t.csv", table(zip(clips(4), texts, strict=True), delimiter=delimiter))
        assert [text for _, text in found(file)] == texts


def test_common_voice_quotes_are_text():
    texts = ['"It opens a quote', "plain", 'and closes one"', '"Whole."']
    rows = "".join(f"x\t{Path(name).name}\t{text}\t1\n" for name, text in zip(clips(4), texts, strict=True))
    file = write("corpus/train.tsv", "client_id\tpath\tsentence\tup_votes\n" + rows)
    assert [text for _, text in found(file)] == texts
    assert read(file).format.startswith("Common Voice")
    write(file, "path\tsentence\n" + "".join(f"{n}.wav\t{text}\n" for n, text in enumerate(texts[:3])))
    assert [text for _, text in found(file)] == texts[:3]


def test_a_broken_csv_row_costs_only_itself():
    rows = ['"opens', "fine", 'closes"', "one, two"]
    body = "".join(f"{name},{text}\n" for name, text in zip(clips(4), rows, strict=True))
    reading = read(write("corpus/t.csv", "audio,text\n" + body))
    assert [example.text for example in reading.examples] == ["fine", 'closes"']
    assert "t.csv:2: a cell opens a quote" in reading.faults[0]
    assert "t.csv:5: the row has 3 cells" in reading.faults[1]


def test_times_with_decimal_commas_or_minutes():
    file = write("corpus/t.csv", "ID;Audio;Start;End;Text\na;clips/d.wav;0,5;1,25;x\nb;clips/é.wav;0:01,5;0:02;y\n")
    assert spans(file) == [("a", 8000, 12000, "x"), ("b", 24000, 8000, "y")]
    assert spans(file, columns={"start": None, "end": None})[0] == ("a", 0, 32000, "x")


def test_unusual_or_doubled_columns():
    file = write("corpus/t.csv", table(header=("Fichier", "Énoncé")))
    with pytest.raises(InputError, match=r"data\.columns"):
        read(write("corpus/u.csv", table([(*row, "x") for row in ROWS], ("Fichier", "Énoncé", "Qui"))))
    assert found(file, columns={"audio": "fichier", "text": "Énoncé"}) == EXPECTED
    assert found(write("corpus/u.csv", table([(1, *row) for row in ROWS], None)), columns=[2, 3]) == EXPECTED
    with pytest.raises(InputError, match="two columns are named 'text'"):
        read(write(file, "audio,text,Text\nclips/d.wav,a,b\n"))


def test_a_spreadsheet():
    book = openpyxl.Workbook()
    book.create_sheet("Notes").append(["nothing here"])
    for row in [["My corpus"], [], ["Audio", "Text"], ROWS[0], [ROWS[1][0], 7], ROWS[2]]:
        book.active.append(row)
    book.active["B5"].number_format = "000"
    book.save("corpus/t.xlsx")
    assert found("corpus/t.xlsx") == EXPECTED
    book.active.append(["clips/d.wav", datetime.date(2024, 3, 1)])
    book.save("corpus/t.xlsx")
    assert "t.xlsx:7: Excel has made a date" in read("corpus/t.xlsx").faults[0]
    book.copy_worksheet(book.active)
    book.save("corpus/t.xlsx")
    with pytest.raises(InputError, match="several sheets"):
        read("corpus/t.xlsx")


def test_paths_start_from_one_folder():
    rows = [(f"corpus/{name}", text) for name, text in ROWS]
    assert found(manifest("corpus/lists/nemo.json", *rows)) == EXPECTED
    # One clip is beside the manifest, so the other's namesake a folder up is not taken.
    tone("corpus/lists/clips/d.wav")
    assert "lists/clips/é.wav does not exist" in read(manifest("corpus/lists/m.json", *ROWS)).faults[0]
    assert "data.root" in read(manifest("elsewhere/m.json", *ROWS)).advice
    assert found("elsewhere/m.json", root="corpus") == EXPECTED


def test_speechbrain():
    file = write("corpus/t.csv", "ID,duration,wav,start,stop,wrd\nu,0.5,$data_root/clips/d.wav,8000,16000,HI\n")
    assert spans(file) == [("u", 8000, 8000, "HI")]
    rows = {
        "a": {"wav": "{data_root}/d.wav", "length": "9", "words": "ONE"},
        "b": {"wav": {"file": "{data_root}/d.wav", "start": 100, "stop": 900}, "words": "TWO"},
    }
    for indent in (None, 4):
        file = write("corpus/lists/t.json", json.dumps(rows, indent=indent))
        assert spans(file) == [("a", 0, 32000, "ONE"), ("b", 100, 800, "TWO")]
    tone("corpus/other/d.wav")
    with pytest.raises(InputError, match=r"Choose one with data\.root"):
        read(file)


def test_lhotse():
    wave = tone("corpus/two.wav", 3, channels=2)
    source = {"type": "file", "channels": [0, 1], "source": "two.wav"}
    recording = {"id": "r", "sources": [source], "sampling_rate": 16000}
    said = [
        {"id": f"s{n}", "recording_id": "r", "start": n / 2, "duration": 0.5, "channel": n, "text": "x"} for n in (0, 1)
    ]
    cut = {"id": "c", "start": 1, "duration": 2, "supervisions": said, "recording": recording, "type": "MonoCut"}
    piped = recording | {"sources": [source | {"type": "command", "source": "touch ran"}]}
    sped = recording | {"transforms": [{"name": "Speed"}]}
    bad = [{"supervisions": []}, {"recording": None}, {"recording": piped}, {"recording": sped}, {"type": "MixedCut"}]
    reading = read(manifest("corpus/cuts.jsonl", cut, *(cut | change for change in bad)))
    left, right = (audio.read(example.clip) for example in reading.examples)
    np.testing.assert_allclose(left, 2 * wave[16000:24000], atol=1e-4)
    assert (len(right), right.any()) == (8000, False)
    for fault, cause in zip(
        reading.faults, ["no supervisions", "no recording", *["never run"] * 2, *["Speed"] * 2, "MixedCut"], strict=True
    ):
        assert cause in fault
    manifest("corpus/x_recordings.jsonl", recording)
    manifest("corpus/x_supervisions.jsonl", *said)
    for name in ("recordings", "supervisions"):
        assert spans(f"corpus/x_{name}.jsonl") == [("s0", 0, 8000, "x"), ("s1", 8000, 8000, "x")]
    assert not Path("ran").exists()


def test_kaldi():
    write("corpus/data/wav.scp", "r1 clips/b c.wav\nr2 touch ran |\nr3 x.ark:12\nr4 clips/d.wav\n")
    write("corpus/data/text", "r1 whole\n")
    assert spans("corpus/data") == [("r1", 0, 32000, "whole")]
    write("corpus/data/segments", "a r1 0.5 1\nb r1 1.5 -1\nc r4\nd r1 1 9\ne r2 0 1\nf r3 0 1\ng r9 0 1\nh r1 0 1\n")
    write("corpus/data/text", "".join(f"{name} said {name}\n" for name in "abcdefgz"))
    assert spans("corpus/data/text") == [
        ("a", 8000, 8000, "said a"),
        ("b", 24000, 8000, "said b"),
        ("c", 0, 32000, "said c"),
    ]
    reading = read("corpus/data")
    causes = [
        "segments:4",
        "wav.scp:2: the audio is a command",
        "archive",
        "'r9'",
        "text:8: z is not",
        "h has no transcript",
    ]
    for fault, cause in zip(reading.faults, causes, strict=True):
        assert cause in fault
    assert "Run it yourself" in reading.advice
    assert not Path("ran").exists()


def test_folders():
    write("corpus/metadata.csv", table(header=("file_name", "transcription")))
    assert found("corpus") == EXPECTED

    tone("lj/wavs/LJ1.wav")
    tone("lj/wavs/LJ2.wav")
    write("lj/metadata.csv", 'LJ1|"Of 1455|"Of fourteen fifty-five\nLJ2|ends"|\n')
    assert found("lj") == [("LJ1.wav", '"Of fourteen fifty-five'), ("LJ2.wav", 'ends"')]

    tone("libri/dev-clean/1/2/1-2-0.flac")
    write("libri/dev-clean/1/2/1-2.trans.txt", "1-2-0 A B\n")
    assert found("libri") == [("1-2-0.flac", "A B")]
    shutil.copytree("libri/dev-clean", "libri/test-clean")
    with pytest.raises(InputError, match="several splits"):
        read("libri")

    for name in ("a.wav", "sub/b.WAV", "c.wav"):
        tone(f"pairs/{name}")
    write("pairs/a.txt", "\ufeffone\r\ntwo\r\n")
    write("pairs/sub/b.lab", "déjà".encode("cp1252"))
    write("pairs/._a.wav", b"\0")
    reading = read("pairs")
    assert [(example.id, example.text) for example in reading.examples] == [("a.wav", "one two"), ("sub/b.WAV", "déjà")]
    assert reading.faults == ["pairs/c.wav: it has no .txt or .lab beside it"]


def test_a_large_json_list_is_read_in_pieces_with_true_line_numbers():
    rows = [
        {"audio": "clips/d.wav", "start": 0, "end": 1, "text": f"é {number}" if number != 2500 else ""}
        for number in range(3000)
    ]
    reading = read(write("corpus/t.json", json.dumps(rows, indent=1, ensure_ascii=False)))
    assert [example.text for example in reading.examples] == [row["text"] for row in rows if row["text"]]
    assert reading.faults == [f"corpus/t.json:{2 + 6 * 2500}: 'text' is empty"]
    for rows_of in (list, lambda rows: dict(enumerate(rows))):
        with pytest.raises(InputError, match=r"t\.json:1: not JSON"):
            read(write("corpus/t.json", json.dumps(rows_of(rows[:3]))[:-1]))
    with pytest.raises(InputError, match="over 1,000,000 characters"):
        read(write("corpus/t.json", json.dumps([{"audio": "a", "text": "x" * 2_000_000}])))


@pytest.mark.parametrize(
    ("name", "options"), [("a.mp3", {}), ("a.ogg", {}), ("a.opus", {"format": "OGG", "subtype": "OPUS"})]
)
def test_compressed_audio(name, options):
    wave = tone(name, 1, **options)
    samples = audio.read(audio.Prober().clip(name))
    assert len(samples) == len(wave)
    assert np.corrcoef(samples, wave)[0, 1] > 0.98


@needs_ffmpeg
def test_other_formats_through_ffmpeg():
    time = np.arange(5 * 16000) / 16000
    soundfile.write("a.wav", wave := 0.4 * np.sin(2 * np.pi * (200 + 60 * time) * time), 16000)
    for arguments in (["-movflags", "faststart", "file:-x: y.m4a"], ["-q:a", "5", "-write_xing", "0", "bare.mp3"]):
        subprocess.run(["ffmpeg", "-v", "error", "-i", "a.wav", *arguments], check=True)
    part = audio.read(audio.Prober().clip("-x: y.m4a", 3.25, 4))
    assert np.corrcoef(part, wave[52000:64000])[0, 1] > 0.98
    assert len(audio.read(audio.Prober().clip("bare.mp3"))) == pytest.approx(len(wave), rel=0.03)
    write("cut.m4a", Path("-x: y.m4a").read_bytes()[:9000])
    write("list.m4a", "ffconcat version 1.0\nfile a.wav\n")
    for name in ("cut.m4a", "list.m4a"):
        with pytest.raises(InputError, match="cannot be read"):
            audio.Prober().clip(name)


def test_without_ffmpeg_the_message_asks_for_it(monkeypatch):
    monkeypatch.setenv("PATH", "")
    write("a.m4a", b"\0\0\0\x1cftypM4A " + bytes(99))
    assert "needs ffmpeg, which is not installed" in read(manifest("m.jsonl", ("a.m4a", "x"))).faults[0]


@pytest.mark.parametrize(
    "content",
    [
        "wav,start,stop,text\nclips/d.wav,0,1,x\nclips/d.wav,1,1.5,y\n",
        "audio,Start (s),End (s),text\nclips/d.wav,0,1,x\nclips/d.wav,1,1.5,y\n",
        *(f"audio,{names},text\nclips/d.wav,0,1,x\nclips/d.wav,1,1.5,y\n" for names in SECONDS),
        *(f"audio,{names},text\nclips/d.wav,0,1000,x\nclips/d.wav,1000,1500,y\n" for names in MILLISECONDS),
        "audio,offset_ms,duration_ms,text\nclips/d.wav,0,1000,x\nclips/d.wav,1000,500,y\n",
        "audio,start_sample,end_sample,text\nclips/d.wav,0,16000,x\nclips/d.wav,16000,24000,y\n",
        "audio,start,end,duration,text\nclips/d.wav,0,1,2,x\nclips/d.wav,1,1.5,2,y\n",
    ],
)
def test_times_under_other_names_and_units(content):
    assert [span[1:] for span in spans(write("corpus/t.csv", content))] == [(0, 16000, "x"), (16000, 8000, "y")]


def test_times_that_are_not_understood_never_pair_a_text_with_the_whole_recording():
    file = write("corpus/t.csv", "audio,a,b,text\nclips/d.wav,0,1,x\nclips/é.wav,0,1,z\nclips/d.wav,1,1.5,y\n")
    reading = read(file)
    assert [example.text for example in reading.examples] == ["z"]
    assert [fault.split(": ")[0] for fault in reading.faults] == ["corpus/t.csv:2", "corpus/t.csv:4"]
    assert "{start:NAME,end:NAME}" in reading.advice
    assert [span[2] for span in spans(file, columns={"start": "a", "end": "b"})] == [16000, 16000, 8000]
    assert not read(write(file, "audio,start,text\nclips/d.wav,0,x\nclips/d.wav,1,y\n")).examples
    with pytest.raises(InputError, match="'start_frame' and 'end_frame'"):
        read(write(file, "audio,start_frame,end_frame,text\nclips/d.wav,0,25,x\n"))
    assert found(file, columns={"start": None, "end": None}) == [("d.wav", "x")]


def test_columns_that_only_look_like_times_and_repeated_rows_change_nothing():
    rows = "clips/d.wav,Ann,Bob,2024-01-01,2024-01-02,Hello\nclips/d.wav,Ann,Bob,2024-01-01,2024-01-02,hello.\n"
    assert [s[2] for s in spans(write("corpus/t.csv", "audio,from,to,start_date,end_date,text\n" + rows))] == [
        32000
    ] * 2


@pytest.mark.parametrize("times", ["0.5,1,1.5", "0.3,2.3,2.05"], ids=["another length", "cut already"])
def test_times_that_disagree_with_the_duration_are_a_bad_row(times):
    file = write("corpus/t.csv", f"audio,start,end,duration,text\nclips/d.wav,{times},x\n")
    assert "disagree with its duration" in read(file).faults[0]
    assert spans(file, columns={"start": None, "end": None})[0][2] == 32000


def test_each_format_that_names_speakers_gives_them():
    def speakers(path, **options):
        return [example.speaker for example in read(path, **options).examples]

    for column in ("client_id", "Speaker", "speaker_id", "spk_id"):
        assert speakers(write("corpus/t.tsv", f"{column}\tpath\tsentence\nann\td.wav\tx\n")) == ["ann"]
    file = write("corpus/t.csv", "who,audio,text\nann,clips/d.wav,x\n")
    assert (speakers(file), speakers(file, columns={"speaker": "who"})) == ([""], ["ann"])
    rows = [{"audio": f"clips/{n}.wav", "text": "x", "speaker": who} for n, who in enumerate([0, 7.0, None])]
    clips(3)
    assert speakers(manifest("corpus/m.jsonl", *rows)) == ["0", "7", ""]

    write("corpus/data/wav.scp", "a clips/d.wav\nb clips/é.wav\n")
    write("corpus/data/text", "a x\nb y\n")
    write("corpus/data/utt2spk", "a ann\nb b\n")
    assert speakers("corpus/data") == ["ann", ""]
    assert speakers("corpus/data", columns={"speaker": None}) == ["", ""]

    tone("libri/19/2/19-2-0.flac")
    assert speakers(write("libri/19/2/19-2.trans.txt", "19-2-0 A\n")) == ["19"]
    assert speakers(write("corpus/clips/d.stm", "d 1 ann 0 1 hello\n")) == ["ann"]
    recording = {"sources": [{"type": "file", "channels": [0], "source": "clips/d.wav"}]}
    said = {"id": "s", "start": 0, "duration": 1, "text": "x", "speaker": "ann"}
    cut = {"start": 0, "supervisions": [said], "recording": recording}
    assert speakers(manifest("corpus/cuts.jsonl", cut)) == ["ann"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("clips/d.wav|hello there|0\nclips/d.wav|good day|1\n", "data.columns"),
        ("audio,text\nclips/d.wav,schöne Mädchen\n".encode("mac-roman"), "not UTF-8"),
        ("audio;start_ms;end_ms;text\nclips/d.wav;1.500;30.000;x\n", "may be thousands"),
        ("audio,text,notes\nclips/d.wav,hello, world,\n", "4 cells, not 3"),
        (json.dumps({"audio": "AA/" * 9999, "text": "x"}), "no path"),
        (json.dumps({"audio": "clips/d.wav", "text": "", "raw_text": "x"}), "'text' is empty"),
    ],
    ids=range(6),
)
def test_what_would_be_misread_is_refused(content, cause):
    try:
        message = read(write("corpus/t.csv", content)).faults[0]
    except InputError as error:
        message = str(error)
    assert cause in message


def test_spare_keys_and_files_change_nothing():
    spare = {"_id": 1, "id": "a", "sources": [], "sampling_rate": 1, "start": 50, "end": 60}
    assert spans(manifest("corpus/m.json", {"audio_filepath": "clips/d.wav", "text": "x", **spare})) == [
        ("a", 0, 32000, "x")
    ]
    write("corpus/clips/metadata.json", '{"licence": "CC0"}')
    write("corpus/clips/d.txt", "1 2 3")
    write("corpus/clips/é.txt", "0.000000\t1.500000\thello")
    reading = read("corpus/clips")
    assert ([example.text for example in reading.examples], "timed labels" in reading.faults[1]) == (["1 2 3"], True)
