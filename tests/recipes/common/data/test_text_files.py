import gzip
import lzma
import random
from contextlib import suppress

import pytest

from frostline.core import InputError
from frostline.recipes.classification.data import read_texts
from frostline.recipes.common.data import text_files
from frostline.recipes.common.data.text_files import TextFile, check_text

from clips import write

WESTERN = ["déjà vu", "¿Qué? ¡Sí!", "schöne Grüße", "“œuvre” – 5 €", "Où est la gare ?", "plain"]
OTHER = ["привет", "Zażółć", "今日は", "καλημέρα", "किताब", "ok 🙂", "שלום"]


def lines_of(folder, content):
    return [line for _, line in TextFile(write(folder / "a.txt", content)).all_lines()]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_each_encoding_reads_back_and_only_windows_1252_warns(tmp_path, caplog, encoding):
    rng = random.Random(0)
    for _ in range(20):
        lines = ["audio,text", WESTERN[0], *rng.choices(WESTERN + (OTHER if encoding != "cp1252" else []), k=4)]
        assert lines_of(tmp_path, "\r\n".join(lines).encode(encoding)) == lines
    assert ("read as Windows-1252" in caplog.text) == (encoding == "cp1252")


def test_an_accent_far_down_decides_the_encoding(tmp_path):
    assert lines_of(tmp_path, b"plain words\n" * 50_000 + "déjà".encode("cp1252"))[-1] == "déjà"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Мужчина идёт по улице", "cp1251"),
        ("Příští týden přijedu, děkuji", "cp1250"),
        ("Mężczyzna idzie ulicą", "cp1250"),
        ("Işık yanıyor, değil mi?", "cp1254"),
        ("καλημέρα σας", "cp1253"),
        ("今日は天気がいい", "cp932"),
        ("今天天气很好", "gbk"),
    ],
)
def test_another_code_page_is_refused_and_not_misread(tmp_path, text, encoding):
    with pytest.raises(InputError, match=r"a\.txt.*Save it as UTF-8"):
        lines_of(tmp_path, f"audio,text\na.wav,{text}\n".encode(encoding))


def test_an_archive_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(text_files, "MAX_UNPACKED", 100)
    assert lines_of(tmp_path, gzip.compress(b"a" * 100)) == ["a" * 100]
    with pytest.raises(InputError, match="unpacks to over"):
        lines_of(tmp_path, gzip.compress(b"a" * 101))


def test_a_file_that_mixes_encodings_teaches_no_garbled_text(tmp_path):
    rows = [f"{text} {number},a\n" for number in range(20) for text in ("schöne Grüße", "une très belle journée")]
    file = write(tmp_path / "a.csv", f"text,label\n{''.join(rows)}".encode() + "déjà vu,b\n".encode("cp1252"))
    with suppress(InputError):
        assert not [example for example in read_texts(file, None).examples if "Ã" in example.text]
    for sound in ("IRMÃ", "«MAÇÃ»", "SÃO JOÃO", "âme", "disse «IRMÃ»", "Gruß…", "CAFÉ\xa0!"):
        check_text(sound, "it")
    for text in ("très", "it’s", "“so", "Grüße"):
        with pytest.raises(InputError, match="garbled"):
            check_text(f"déjà {text.encode().decode('cp1252')}", "it")


@pytest.mark.parametrize("content", [b"fLaC" + bytes(99), lzma.compress(b"text"), bytes(range(256))])
def test_what_is_no_text_is_refused(tmp_path, content):
    with pytest.raises(InputError, match=r"a\.txt is not text"):
        lines_of(tmp_path, content)
