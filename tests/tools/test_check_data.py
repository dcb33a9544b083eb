import json

import pytest

from clips import manifest, tone, write


def rows(done):
    return [json.loads(line) for line in done.out.splitlines()]


def test_speech(script):
    tone("a.wav", 1.5)
    tone("c.wav", 1.5)
    tone("b.wav", 0.25, 8000)
    tone("long.wav", 31, 8000)
    good = [
        ("a.wav", "one\ttwo\u2028three\nfour"),
        ("b.wav", "a quiet cаt on the warm mat\u200b"),
        ("c.wav", "Â«cafeÂ»"),
    ]
    manifest("m.jsonl", *good, ("absent.wav", "x"), ("long.wav", "x"))
    out = script("check_data", "m.jsonl", status=1).out
    for text in ("NeMo JSON Lines", "3 usable, 2 bad", "1 at 8 kHz mono", "(3.2 s)", "0 rows repeat the audio"):
        assert text in out
    for text in (
        "m.jsonl:4: ",
        "m.jsonl:5: ",
        "CYRILLIC SMALL LETTER A: 1, first at m.jsonl:2",
        "U+200B",
        "1 rows look garbled",
    ):
        assert text in out
    done = script("check_data", "m.jsonl", "--rows", "--max-seconds", "60", status=1)
    assert [(row["id"], row["text"]) for row in rows(done)] == [*good, ("long.wav", "x")]
    assert [row["seconds"] for row in rows(done)] == [1.5, 0.25, 1.5, 31]
    assert "m.jsonl:4: " in done.err
    assert "1 rows repeat the audio" in script("check_data", manifest("m.jsonl", good[0], good[0])).out


def test_unusual_columns_serve_the_tool_and_training(script, smoke):
    for name in "ab":
        tone(f"sons/{name}.wav")
    write("listes/t.csv", "Qui;Fichier;Énoncé\nx;a.wav;un\ny;b.wav;deux\n")
    assert "--columns audio=NAME" in script("check_data", "listes/t.csv", status=1).err
    script("check_data", "listes/t.csv", "--columns", "audio=Fichier", "text=Énoncé", "--root", "sons")
    smoke("data.train=listes/t.csv", "data.columns={audio:Fichier,text:Énoncé}", "data.root=sons", "dry_run=true")


def test_parallel_text(script):
    write("a.en", "one\n\nthree\n")
    write("a.de", "eins\nzwei\ndrei\n")
    expected = [{"source": "one", "target": "eins"}, {"source": "three", "target": "drei"}]
    done = script("check_data", "a.en", "a.de", "--rows")
    assert rows(done) == expected
    assert "a.en:2: the source is empty" in done.err
    assert rows(script("check_data", write("t.tsv", "one\teins\nthree\tdrei\n"), "--rows")) == expected
    assert "name two files" in script("check_data", "a.en", status=1).err


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv", "text,label\nhello,\nbye,\n", "t.csv:2: 'label' is empty"),
        ("t.tsv", "text\tlabel\nhello\t\nbye\t\n", "t.tsv:2: 'label' is empty"),
        ("t.csv", "text,label\n", "t.csv has no rows"),
        ("t.jsonl", '{"text": "hello", "label": ["a", "b"]}\n', "list"),
        ("t.csv", 'text,label\n"Hi,a\nfine,b\nbye",a\n', "t.csv:2: a quote opens here"),
    ],
)
def test_a_table_of_labels_is_refused_for_its_own_fault(script, name, content, cause):
    message = script("check_data", write(name, content), status=1).err
    assert cause in message
    assert "audio" not in message


def test_unknown_columns_get_the_advice_of_every_task(script):
    write("t.csv", 'Body,Topic,label\n"Hi, you,\nall, and bye",x,a\n')
    assert "--columns text=NAME label=NAME" in script("check_data", "t.csv", status=1).err
    found = rows(script("check_data", "t.csv", "--columns", "text=Body", "--rows"))
    assert found == [{"text": "Hi, you,\nall, and bye", "label": "a"}]
