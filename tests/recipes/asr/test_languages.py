"""Languages as corpora and users write them."""

import json
import re
import shlex
from pathlib import Path

import pytest
from tokenizers import Tokenizer
from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

from frostline.core import InputError
from frostline.recipes.asr.demos import smoke as speech
from frostline.recipes.asr.formats.manifest import Limits, read_manifest
from frostline.recipes.asr.whisper.files import WhisperFiles
from frostline.recipes.asr.whisper.languages import code_of_rows

from clips import tone, write
from commands import lines

WRITTEN = {
    "nb": "no",
    "nb-NO": "no",
    "nn-NO": "nn",
    "jv": "jw",
    "iw": "he",
    "fil": "tl",
    "fra": "fr",
    "GER": "de",
    "cmn_hans_cn": "zh",
    "zh-yue": "yue",
    "es-419": "es",
    "en-orig": "en",
    "swh": "sw",
    "hr": "hr",
    "Mandarin Chinese": "zh",
    "Cantonese Chinese": "yue",
    "Français": "fr",
    "Farsi": "fa",
    "Filipino": "tl",
}


@pytest.fixture(scope="module")
def whisper():
    """With every language of the published models."""
    files = speech.model_files()
    tokenizer = Tokenizer.from_str(files["tokenizer.json"].decode())
    tokenizer.add_special_tokens([f"<|{code}|>" for code in LANGUAGES])
    return WhisperFiles({**files, "tokenizer.json": tokenizer.to_str().encode()}, "whisper")


def test_any_code_or_name_gives_whispers_own_code(whisper):
    wanted = WRITTEN | TO_LANGUAGE_CODE | {code: code for code in LANGUAGES}
    for find in (whisper.language_code, code_of_rows(whisper)):
        assert {written: find(written) for written in wanted} == wanted


@pytest.mark.parametrize(
    ("language", "advice"),
    [("kab", "data.language=ar"), ("gsw", "data.language=de"), ("Frnch", "Did you mean 'french'")],
)
def test_a_language_that_the_model_lacks_is_never_replaced_in_silence(whisper, language, advice):
    with pytest.raises(InputError, match=re.escape(advice)):
        whisper.language_code(language)


def test_a_row_in_such_a_language_is_a_bad_row(whisper, tmp_path):
    rows = "".join(f"{n}.wav\tx\t{locale}\n" for n, locale in enumerate(["nb-NO", "kab", "", "und"]))
    for number in range(4):
        tone(tmp_path / f"{number}.wav")
    limits = Limits(30, len, language=code_of_rows(whisper))
    reading = read_manifest(write(tmp_path / "t.tsv", "path\tsentence\tlocale\n" + rows), limits)
    assert [example.language for example in reading.examples] == ["no", "", ""]
    assert reading.faults == [f"{tmp_path}/t.tsv:3: whisper has no language 'kab'"]

    write(tmp_path / "0.kab.srt", "00:00:00,000 --> 00:00:00,400\nazul\n")
    assert read_manifest(tmp_path / "0.kab.srt", limits).faults
    assert read_manifest(tmp_path / "0.kab.srt", limits, {"language": None}).examples


def test_the_advice_to_borrow_a_language_works_on_common_voice(smoke):
    rows = [
        f"{speech.corpus() / r['audio_filepath']}\t{r['text']}\tgsw\n" for r in lines(speech.corpus() / "train.jsonl")
    ]
    write("train.tsv", "path\tsentence\tlocale\n" + "".join(rows))
    job = ["data.train=train.tsv", "trainer.max_steps=1"]
    assert "{language:null}" in smoke(*job, status=1).err
    advice = re.search("data.language=.*'", smoke(*job, "data.language=gsw", status=1).err)[0]
    smoke(*job, *shlex.split(advice), "hydra.run.dir=run")
    (stored,) = {file.read_text() for file in Path("run").rglob("generation_config.json")}
    assert json.loads(stored)["language"] == "de"
