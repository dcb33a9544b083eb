"""Finding transcripts without a style, and copying one from a hypothesis."""

import random

import pytest

from frostline.recipes.asr.alignment import align, split_words
from frostline.recipes.asr.formats.manifest import Example
from frostline.recipes.asr.patterns import Draft, apply_pattern, copy_patterns
from frostline.recipes.asr.scoring import as_words
from frostline.recipes.asr.style import Fault, find_faults

CAPITALS, NO_CASE, NO_MARKS = Fault
WRITTEN = ["We met in Paris, I think.", "It's a well-known fact.", "Is that so?", "sixty", "IBM", "and then we left"]
BARE = ["we met in paris i think", "it's a well-known fact", "call at 10:30 or pay 1,000.50", "yes"]
SHOUTED = [text.upper() for text in BARE]


def rows(texts, file="a.jsonl", name=""):
    return [Example(str(line), text, None, file, line, set_name=name) for line, text in enumerate(texts)]


def faults(examples):
    found = find_faults(examples)
    return [found.get(example) for example in examples]


@pytest.mark.parametrize(
    ("texts", "fault"),
    [
        (WRITTEN, None),
        (BARE, NO_CASE | NO_MARKS),
        ([*BARE, "well, no", "I went to London"], NO_CASE | NO_MARKS),
        (SHOUTED, CAPITALS | NO_MARKS),
        (["YES", "NO", "STOP"], CAPITALS | NO_MARKS),
        (["DIE STRAßE IST LANG.", "McDONALD KOMMT HEUTE, ODER?", "ДА."], CAPITALS),
        (["well, we met.", "is that so?", "no"], NO_CASE),
        (["We met in Paris", "It's a well-known fact", "no"], NO_MARKS),
        (["今日は晴れです。", "NHKのニュースです。", "はい"], None),
        (["今日は晴れです", "NHKのニュースです"], NO_MARKS),
        (["यह ठीक है।", "مرحبا، كيف حالك؟", "გამარჯობა, როგორ ხარ?"], None),
        (["สวัสดีครับ วันนี้อากาศดี", "ขอบคุณ"], None),
        (["", "123."], None),
    ],
)
def test_a_source_is_judged_as_a_whole(texts, fault):
    assert faults(rows(texts)) == [fault] * len(texts)


@pytest.mark.parametrize("other", [{"name": "general"}, {"file": "b.jsonl"}], ids=["named", "listed"])
def test_each_source_and_file_is_judged_alone(other):
    assert faults(rows(WRITTEN * 5) + rows(BARE, **other)) == [None] * 30 + [NO_CASE | NO_MARKS] * 4


def test_files_of_one_row_are_judged_with_their_folder():
    sources = {"good": WRITTEN * 5, "bare": BARE}
    examples = [rows([t], f"{name}/{n}.txt")[0] for name, texts in sources.items() for n, t in enumerate(texts)]
    assert faults(examples) == [None] * 30 + [NO_CASE | NO_MARKS] * 4


def test_only_the_rows_in_capitals_are_taken_from_a_mixed_file():
    assert faults(rows(WRITTEN[:3] * 5 + SHOUTED)) == [None] * 15 + [CAPITALS | NO_MARKS] * 4
    assert faults(rows(WRITTEN * 9 + SHOUTED[:1])) == [None] * 54 + [CAPITALS | NO_MARKS]


def restyled(text, fault, hypothesis, language="en", *others):
    pattern = copy_patterns([Draft(text, fault, hypothesis, language), *others])[0]
    assert {c for c in pattern if c.isalnum()} <= set("01w")
    return apply_pattern(pattern, text, language)


@pytest.mark.parametrize(
    ("text", "hypothesis", "expected", "language"),
    [
        ("WELL MCDONALD ITS IBM", "Well, McDonald? It's IBM.", "Well, McDonald? Its IBM.", "en"),
        ("SEW WE MET BOB TO DAY", "So we met Rob today!", "Sew we met bob to day!", "en"),
        ("MISTER QUILTER AND I CAME", "Mr. Quilter came.", "Mister Quilter and I came.", "en"),
        ("SO WE WENT HOME", "We went.", "So we went home.", "en"),
        ("IT RAINED THEN WE LEFT", "It reigned. Then we left.", "It rained. Then we left.", "en"),
        ("GO HOME RIGHT NOW", "GO HOME RIGHT NOW!", "Go home right now!", "en"),
        ("GO HOME", "", "Go home", "en"),
        ("A WELL-KNOWN DOGS' HOME", "A well, known dogs, home.", "A well-known dogs', home.", "en"),
        ("COMO ESTAS BIEN", "¿Cómo estas? Bien.", "¿Como estas? Bien.", "es"),
        ("ÇA VA OUI", "Ça va ? Oui !", "Ça va ? Oui !", "fr"),
        ("İSTANBUL IRMAK", "İstanbul ırmak.", "İstanbul ırmak.", "tr"),
        ("今日は晴れです明日は雨です", "今日は晴れです。明日は飴です。", "今日は晴れです。明日は雨です。", "ja"),
    ],
)
def test_the_models_style_goes_onto_our_words(text, hypothesis, expected, language):
    assert restyled(text, CAPITALS | NO_MARKS, hypothesis, language) == expected


def test_what_the_source_has_stays():
    hypothesis = "Well no, Anna is in London!"
    assert restyled("well, no. anna is in london", NO_CASE, hypothesis) == "Well, no. Anna is in London"
    assert restyled("WELL, NO. ANNA IS IN LONDON", CAPITALS, hypothesis) == "Well, no. Anna is in London"
    assert restyled("Well no anna IS in london", NO_MARKS, hypothesis) == "Well no, anna IS in london!"
    assert restyled("well; no anna IS in london", NO_CASE | NO_MARKS, hypothesis) == "Well; no, Anna IS in London!"


def test_a_name_keeps_its_capital_where_the_model_mishears_it():
    heard = Draft("ask anna", NO_CASE, "Ask Anna.", "en")
    assert restyled("call anna now", NO_CASE, "Call on a now.", "en", heard) == "Call Anna now"


def test_the_words_always_stay():
    rng = random.Random(0)
    pieces = [
        "a",
        "B",
        "it's",
        "Mr.",
        "x-y",
        "3.5",
        "é",
        "ß",
        "。",
        "晴れ",
        "¿",
        "?",
        ",",
        "...",
        '"no"',
        "%",
        "किताब",
        "-",
    ]
    for _ in range(500):
        text, hypothesis = (" ".join(rng.choices(pieces, k=rng.randrange(7))) for _ in range(2))
        styled = restyled(text, rng.choice([CAPITALS, NO_CASE]) | NO_MARKS, hypothesis)
        assert as_words(styled) == as_words(text), (text, hypothesis)


def test_words_are_aligned_whatever_their_style():
    ours, theirs = split_words("its twenty one o'clock 東京"), split_words("Oh, it's Twenty-One a clock: 東京。")
    assert ours.words == ["its", "twenty", "one", "o'clock", "東", "京"]
    assert align(ours.words, theirs.words) == {0: 1, 1: 2, 2: 3, 4: 6, 5: 7}
    assert align([], theirs.words) == align(ours.words, []) == {}
