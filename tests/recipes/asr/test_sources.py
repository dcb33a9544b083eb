"""Hugging Face data, subtitles, STM and FLEURS; named sources, shares and languages."""

import http.server
import json
import shutil
import threading
from collections import Counter
from pathlib import Path

import pyarrow
import pytest
import webvtt
from pyarrow import ipc, parquet
from whispers import make_task, timestamped_folder

from frostline.core import InputError, Shard, read_weights
from frostline.recipes.asr import audio
from frostline.recipes.asr.corpus import load_clips
from frostline.recipes.asr.demos import smoke as speech
from frostline.recipes.asr.formats.manifest import Limits, read_manifest
from frostline.recipes.asr.schema import AsrDataConfig
from frostline.recipes.asr.scoring import error_rates, error_totals
from frostline.recipes.common.schema import CacheConfig

from clips import manifest, tone, write
from commands import lines, results
from toy import assert_same

pytestmark = pytest.mark.usefixtures("short_window")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(path):
    return read_manifest(Path(path), Limits(30, len, language=str))


def spans(reading):
    return [(e.clip.start / 16000, round(e.clip.seconds, 3), e.text) for e in reading.examples]


def smoke_rows(split, **more):
    rows = lines(speech.corpus() / f"{split}.jsonl")
    return [row | {"audio_filepath": str(speech.corpus() / row["audio_filepath"])} | more for row in rows]


def embedded(split):
    files = [(Path(row["audio_filepath"]), row) for row in smoke_rows(split)]
    rows = [
        {"id": r["id"], "audio": {"bytes": f.read_bytes(), "path": f.name}, "sentence": r["text"]} for f, r in files
    ]
    return pyarrow.Table.from_pylist([row | {"begin_time": 7.0, "end_time": 9.0} for row in rows])


def as_hub_download(folder):
    Path(folder, "data").mkdir(parents=True)
    for split, name in {"train": "train", "valid": "validation", "test": "test"}.items():
        table = embedded(split)
        for number, part in enumerate([table[:5], table[5:]]):
            parquet.write_table(part, f"{folder}/data/{name}-0000{number}-of-00002.parquet", row_group_size=3)


def test_parquet_and_saved_folders_train_as_the_manifests_do(smoke):
    as_hub_download("hub")
    for split in ("train", "valid", "test"):
        write(f"saved/{split}/state.json", json.dumps({"_data_files": [{"filename": "data-00000-of-00001.arrow"}]}))
        write(f"saved/{split}/cache-1.arrow", "not its rows")
        with ipc.new_stream(f"saved/{split}/data-00000-of-00001.arrow", embedded(split).schema) as stream:
            stream.write_table(embedded(split))
    for source in ("hub", "saved"):
        smoke(f"data.train={source}", "data.language=en", "trainer.epochs=1", f"hydra.run.dir={source}-run")
    smoke("trainer.epochs=1", "hydra.run.dir=plain")
    for file in ("metrics.jsonl", "predictions/test.jsonl"):
        assert lines(f"hub-run/{file}") == lines(f"saved-run/{file}") == lines(f"plain/{file}")


@pytest.mark.parametrize("kind", ["parquet", "arrow"])
def test_audio_past_the_caches_limit_is_read_from_its_table(kind, monkeypatch):
    table = embedded("train")
    with ipc.new_stream("t.arrow", table.schema) as stream:
        stream.write_table(table, 5)
    parquet.write_table(table, "t.parquet", row_group_size=5)

    def corpus(folder, max_gb):
        monkeypatch.setenv("XDG_CACHE_HOME", folder)
        data = AsrDataConfig(train=f"t.{kind}")
        return load_clips(data, ["train", "valid"], Limits(30, len), CacheConfig(max_gb=max_gb))

    def held(corpus):
        samples = [audio.read(e.clip).tobytes() for split in corpus.splits.values() for e in split]
        return samples, [(corpus.fingerprint(split), corpus.content(split)) for split in corpus.splits]

    wanted = held(corpus("roomy", 1))
    limit = table.nbytes // 2
    for _ in range(2):
        limited = corpus("tight", limit / 1e9)
        assert held(limited) == wanted
        assert limit / 3 < sum(file.stat().st_size for file in Path("tight").rglob("*.wav")) <= limit
    parquet.write_table(table[::-1], f"t.{kind}")
    with pytest.raises(InputError, match="has changed"):
        held(limited)
    monkeypatch.setattr("frostline.recipes.asr.formats.embedded._LARGEST_ROW_GROUP", 1000)
    with pytest.raises(InputError, match=r"cache\.max_gb.*row groups"):
        corpus("tight", limit / 1e9)


def test_a_file_that_is_changed_or_damaged_after_its_check_is_noticed(monkeypatch):
    monkeypatch.setattr("frostline.recipes.common.data.digests.SETTLED_SECONDS", 0)
    tone("a.wav", 1)
    tone("b.mp3", 1)
    data = AsrDataConfig(test=str(manifest("m.jsonl", ("a.wav", "a"), ("b.mp3", "b"))))
    first, again = (load_clips(data, ["test"], Limits(30, len)) for _ in range(2))
    assert first == again
    write("a.wav", Path("a.wav").read_bytes()[:-2] + b"\1\1")
    assert load_clips(data, ["test"], Limits(30, len)).content("test") != first.content("test")
    write("b.mp3", Path("b.mp3").read_bytes()[:-900])
    with pytest.raises(InputError, match=r"b\.mp3 is cut short"):
        load_clips(data, ["test"], Limits(30, len))


def test_a_dataset_with_a_fault_names_it(script):
    as_hub_download("hub")
    shard = Path("hub/data/test-00001-of-00002.parquet")
    write(shard, shard.read_bytes()[:-20])
    assert f"{shard}:1: the file is damaged" in script("check_data", "hub", "--split", "test", status=1).err
    shard.unlink()
    assert "1 of the 2 shards" in script("check_data", "hub", "--split", "test", status=1).err
    shutil.copytree("hub/data", "hub/other")
    assert "several sets for train" in script("check_data", "hub", status=1).err


def test_a_dataset_on_the_hub_is_fetched_split_by_split(script, monkeypatch):
    as_hub_download("served")
    for file in Path("served/data").glob("validation-*"):
        file.rename(str(file).replace("validation", "held"))
    write("served/README.md", "---\nconfigs:\n- config_name: default\n  data_files:\n    dev: data/held-*\n---\n")
    asked = []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            if "/org/name" not in self.path:
                return self.send_error(404)
            names = [file.relative_to("served").as_posix() for file in Path("served").rglob("*.*")]
            files = [{"type": "file", "path": name, "size": 1, "oid": "0"} for name in names]
            if self.path.startswith("/api/"):
                content = json.dumps(files if "/tree/" in self.path else {"id": "org/name", "sha": "1" * 40}).encode()
            else:
                content = Path("served", self.path.partition(f"/{'1' * 40}/")[2]).read_bytes()
            self.send_response(200)
            for name, value in {
                "Content-Length": len(content),
                "ETag": Path(self.path).stem,
                "X-Repo-Commit": "1" * 40,
            }.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content if self.command == "GET" else b"")

        do_GET = do_HEAD

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        for name, value in {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": template,
            "HF_HUB_CACHE": "cache",
            "HF_HUB_OFFLINE": False,
        }.items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        out = script("check_data", "hf://datasets/org/name", "--split", "valid", "--rows").out
        server.shutdown()
    assert [json.loads(line)["text"] for line in out.splitlines()] == [row["text"] for row in smoke_rows("valid")]
    assert not any("train" in path for path in asked)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert script("check_data", "hf://datasets/org/name", "--split", "valid", "--rows").out == out


SRT = """1
00:00:00,500 --> 00:00:01,500
<i>One</i> &amp; two,
- 3

2
00:00:01,400 --> 00:00:02,000 X1:10 X2:20
{\\an8}42

3
00:00:03,000 --> 00:00:05,000
Both speak

4
00:00:04,000 --> 00:00:06,000
at once

5
00:00:06,500 --> 00:00:07,000
[Music]

6
00:00:07,500 --> 00:00:12,000
Past the end
"""


@pytest.mark.parametrize("as_saved", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-16")])
def test_each_cue_is_a_segment_and_what_is_dropped_is_counted(as_saved):
    tone("talks/Talk.wav", 8)
    write("talks/talk.fr.SRT", as_saved(SRT))
    reading = read("talks")
    assert spans(reading) == [(0.5, 1.0, "One & two, - 3"), (1.4, 0.6, "42")]
    assert (reading.faults, len(reading.dropped), reading.examples[0].language) == ([], 4, "fr")
    write("talks/talk.fr.SRT", SRT.replace("00:00:01,400", "1.4 s"))
    assert "talk.fr.SRT:7: the times" in read("talks").faults[0]


def test_rolling_captions_and_double_spacing_give_each_line_once():
    tone("a.wav", 8)
    cues = [
        ("1,000", "2,000", "one"),
        ("2,000", "2,010", "one"),
        ("2,010", "3,000", "one\ntwo"),
        ("3,000", "4,000", "two\nNOTE it"),
    ]
    text = "".join(
        f"{n}\n00:00:0{start} --> 00:00:0{end}\n{words}\n\n" for n, (start, end, words) in enumerate(cues, 1)
    )
    for saved in (text, text.replace("\n", "\n\n").replace("NOTE", "Note")):
        assert [words.lower() for _, _, words in spans(read(write("a.srt", saved)))] == ["one", "two", "note it"]


def test_webvtt_reads_as_its_library_does():
    tone("a.wav", 8)
    cues = ["intro\n00:01.000 --> 00:02.500 line:0 align:start\n<v Ann>Hello <b>there</b>\nagain", "NOTE a\nremark"]
    write(
        "a.vtt",
        "\n\n".join(
            ["WEBVTT - title", "STYLE\n::cue { color: red }", *cues, "next\n00:00:03.000 --> 00:00:04.000\nBye\n"]
        ),
    )
    wanted = [(cue.start_in_seconds, " ".join(cue.text.split())) for cue in webvtt.read("a.vtt")]
    assert (
        [(start, text) for start, _, text in spans(read("a.vtt"))] == wanted == [(1, "Hello there again"), (3, "Bye")]
    )


@pytest.mark.parametrize(
    ("name", "language"),
    [
        ("a.es-419.vtt", "es-419"),
        ("a.en.sdh.srt", "en"),
        ("a.en.hi.srt", "en"),
        ("a.hi.srt", "hi"),
        ("a.sdh.srt", ""),
        ("a.wav.zh-Hant-TW.srt", "zh-hant-tw"),
        ("a.en-orig.vtt", "en-orig"),
        ("a.French.cc.srt", "french"),
    ],
)
def test_subtitles_find_their_recording_past_languages_and_flags(name, language):
    tone("talks/a.wav", 8)
    write(f"talks/{name}", SRT)
    for path in ("talks", f"talks/{name}"):
        assert [example.language for example in read(path).examples] == [language] * 2


def test_subtitles_of_another_part_or_forced_ones_are_not_taken():
    tone("talks/a.wav", 8)
    write("talks/a.part2.srt", SRT)
    write("talks/a.en.forced.srt", SRT)
    reading = read("talks")
    assert (reading.examples, reading.faults) == (
        [],
        ["talks/a.part2.srt:1: it has no recording of its name beside it"],
    )


def test_stm_leaves_out_what_is_not_scored():
    tone("sph/talk.sph", 8, format="NIST")
    rows = [';; LABEL "O" "Overall"', "talk 1 ann 0.5 1.5 <o,f0,female> hello there", "talk 1 ann 3 4 <unk> bye(2)"]
    write("stm/talk.stm", "\n".join([*rows, "talk 1 gap 1.5 3 <o,,unknown> ignore_time_segment_in_scoring"]))
    reading = read(".")
    assert (spans(reading), len(reading.dropped), reading.faults) == (
        [(0.5, 1, "hello there"), (3, 1, "bye")],
        1,
        [],
    )


def test_fleurs_is_read():
    tone("audio/dev/17.wav")
    write("dev.tsv", '5\t17.wav\t"Oui", dit-il.\toui dit-il\to u i | d i t\t8000\tFEMALE\n')
    assert spans(read("dev.tsv")) == [(0, 0.5, '"Oui", dit-il.')]
    cell = {"bytes": Path("audio/dev/17.wav").read_bytes(), "path": "17.wav"}
    row = {"path": "/gone/17.wav", "audio": cell, "transcription": "oui dit-il", "raw_transcription": '"Oui", dit-il.'}
    parquet.write_table(pyarrow.Table.from_pylist([row]), "dev.parquet")
    assert spans(read("dev.parquet")) == spans(read("dev.tsv"))


def test_named_sources_are_mixed_by_share_scored_apart_and_resumed_exactly(smoke, train, script):
    manifest("calls.jsonl", *smoke_rows("train")[:8])
    manifest("général.jsonl", *smoke_rows("train")[8:])
    tests = [manifest(f"{split}.jsonl", *smoke_rows(split)) for split in ("valid", "test")]
    data = ["data.train={calls:calls.jsonl,general:général.jsonl}", "data.shares={general:0.2}", "data.language=en"]
    data += [f"data.valid=[{tests[0]},{tests[1]}]", f"data.test={{x:{tests[0]},y:{tests[1]}}}", "trainer.epochs=3"]
    smoke("trainer.epochs=2", "hydra.run.dir=base")
    out = smoke(*data, "init=base", "hydra.run.dir=whole").out
    smoke(*data, "init=base", "trainer.stop_at=4", "hydra.run.dir=run")
    train("resume=run")
    assert_same(read_weights("run"), read_weights("whole"))
    assert ("calls 8 of its 8, general 2 of its 16" in out, lines("run/metrics.jsonl")[-1]["samples"]) == (True, 30)
    found = results("run")
    assert list(found["before"]) == list(found["after"]) == ["valid", "test", "test/x", "test/y"]
    assert found["before"]["test/y"] == results("base")["after"]["test"]
    assert Counter(row["set"] for row in lines("run/predictions/test.jsonl")) == {"x": 7, "y": 7}
    assert "test/x WER" in out
    assert "test/y before" in Path(script("report", "run").out.strip()).read_text()
    assert "test 7 clips" in train("resume=run", f"data.test={{z:{tests[0]}}}", "trainer.epochs=4", "dry_run=true").out
    assert "Cannot read" in smoke("data.train={calls:calls.jsonl,test.jsonl}", status=1).err
    assert "Did you mean 'general'" in smoke(*data, "data.shares={genral:0.2}", status=1).err


def test_each_row_is_taught_and_scored_in_its_own_language():
    rows = [row | {"language": ["German", "es", ""][n % 3]} for n, row in enumerate(smoke_rows("train"))]
    data = {"train": str(manifest("rows.jsonl", *rows))}
    task = make_task(timestamped_folder("stock"), "merged", data=data)
    wanted = {row["id"]: {"German": "de", "es": "es"}.get(row["language"], "fr") for row in rows}
    given = []
    task.model.register_forward_pre_hook(lambda model, arguments: given.append(arguments[1]))
    for split, run in [("train", task.loss), ("valid", task.network.predict)]:
        for batch in task.batches(split, Shard(), 0, 0):
            given.clear()
            run(batch)
            assert given[0][:, 1].tolist() == [task.network.text.languages()[wanted[e.id]] for e in batch.examples]
    assert make_task("stock", data=data | {"columns": {"language": None}}).network.trained_languages == ["fr"]


def test_a_run_in_several_languages_detects_which_it_hears(smoke, script):
    rows = [row | {"language": ["de", "es"][n % 2]} for n, row in enumerate(smoke_rows("train"))]
    smoke(f"data.train={manifest('rows.jsonl', *rows)}", "data.language=fr", "trainer.epochs=1", "hydra.run.dir=run")
    done = script("asr/transcribe", "run=run", f"audio={rows[0]['audio_filepath']}")
    assert "detected in each file" in done.err
    script("export", "run", "--out", "out", "--clips", "0")
    assert json.loads(Path("out/generation_config.json").read_text())["language"] is None


@pytest.mark.parametrize(
    ("reference", "hypothesis", "language", "wer", "cer"),
    [
        ("IŞIK İYİ", "ışık iyi", "tr", 0, 0),
        ("IT IS", "it is", "en", 0, 0),
        ("IŞIK", "ışık", None, 100, 50),
        ("今天，天气 很好。", "今天天气很坏", "zh", 100 / 6, 100 / 6),
        ("ที่นี่ ดี", "ที่นี่ดี", "th", 0, 0),
    ],
)
def test_casing_and_spacing_follow_the_language(reference, hypothesis, language, wer, cer):
    found = error_rates(error_totals([reference], [hypothesis], [language]))
    assert (found["wer"], found["cer"]) == pytest.approx((wer, cer))
