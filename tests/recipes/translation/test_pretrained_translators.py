"""Families that no source file names, against what transformers does with the same folder."""

import io
import json
from pathlib import Path

import pytest
import sentencepiece
import torch
import transformers
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from frostline.core import InputError, Shard, read_weights
from frostline.recipes.common.jobs.infer import load_task
from frostline.recipes.translation.data.languages import known_code
from frostline.recipes.translation.recipe import RECIPE
from frostline.recipes.translation.schema import (
    DecodeConfig,
    TranslationConfig,
    TranslationDataConfig,
    TranslationModelConfig,
)

from clips import write
from commands import checkpoint, lines
from toy import changed

pytestmark = pytest.mark.filterwarnings("ignore:Recommended. pip install sacremoses")

PAIRS = [("one", "eins zwei"), ("two six one two", "zwei"), ("six one", "sechs eins eins"), ("two two", "sechs")]
LETTERS = ["▁", *sorted(set("".join(map("".join, PAIRS)) + "a") - {" "})]
SPECIAL = ["<s>", "<pad>", "</s>", "<unk>"]
#: The tokenizer's keywords for English to German, as each family's documentation gives them.
TAGS = {
    "nllb": {"src_lang": "eng_Latn", "tgt_lang": "deu_Latn"},
    "m2m100": {"src_lang": "en", "tgt_lang": "de"},
    "mbart": {"src_lang": "en_XX", "tgt_lang": "de_DE"},
    "mbart50": {"src_lang": "en_XX", "tgt_lang": "de_DE"},
}


def make_tokenizer(family):
    model = io.BytesIO()
    texts = iter(["a", *map(" ".join, PAIRS)])
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=texts, model_writer=model, model_type="char", minloglevel=2
    )
    pieces = str(write("pieces.spm", model.getvalue()))
    tokens = [*SPECIAL, *LETTERS, *([">>deu<<", ">>nld<<"] if family == "marian_to_many" else [])]
    numbers = {token: number for number, token in enumerate(tokens)}
    file = str(write("numbers.json", json.dumps(numbers)))
    scored = [(token, -1.0) for token in tokens]
    if family.startswith("marian"):
        target = "de" if family == "marian" else "gem"
        return transformers.MarianTokenizer(pieces, pieces, file, source_lang="en", target_lang=target)
    return {
        "mt5": lambda: transformers.T5Tokenizer(scored[1:], extra_ids=0),
        "nllb": lambda: transformers.NllbTokenizer(numbers, src_lang="fra_Latn"),
        "m2m100": lambda: transformers.M2M100Tokenizer(file, pieces, src_lang="fr"),
        "mbart": lambda: transformers.MBartTokenizer(vocab=scored),
        "mbart50": lambda: transformers.MBart50Tokenizer(vocab=scored),
    }[family]()


def make_folder(family, **generation):
    tokenizer = make_tokenizer(family)
    tokenizer.save_pretrained("base")
    size = len(tokenizer) + 100  # M2M100 does not count its tags
    ids = {"vocab_size": size, "pad_token_id": tokenizer.pad_token_id, "eos_token_id": tokenizer.eos_token_id}
    if family == "mt5":
        config = transformers.MT5Config(**ids, d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2)
    else:
        sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
        sizes = {f"{side}_{key}": value for side in ("encoder", "decoder") for key, value in sizes.items()}
        kind = "marian" if "marian" in family else "mbart" if "mbart" in family else "m2m_100"
        start = {"decoder_start_token_id": 1 if kind == "marian" else 2, "forced_eos_token_id": None}
        config = transformers.AutoConfig.for_model(kind, **ids, **sizes, **start, d_model=16, init_std=0.5)
    model = AutoModelForSeq2SeqLM.from_config(config)
    if family == "mt5":
        model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight))
    if hasattr(model, "final_logits_bias"):
        model.final_logits_bias.normal_()
    # So that a random model writes letters, and not tags that decoding would drop.
    letters = tokenizer.convert_tokens_to_ids([*LETTERS, "</s>"])
    generation |= {"sequence_bias": [[[number], 8.0] for number in letters]}
    model.generation_config.update(**{"max_length": 8} | generation)
    model.save_pretrained("base")
    for split, pairs in [("train", [(f"{en} six", de) for en, de in PAIRS]), ("valid", PAIRS)]:
        write(f"{split}.tsv", "en\tde\n" + "".join(f"{en}\t{de}\n" for en, de in pairs))


def load(source_language=None, target_language=None, **decode):
    data = TranslationDataConfig(valid="valid.tsv", source_language=source_language, target_language=target_language)
    config = TranslationConfig(TranslationModelConfig("base", family="any"), data, decode=DecodeConfig(**decode))
    return load_task(config, None, RECIPE, ["valid"], torch.device("cpu"))


def translations(model, tokenizer, sources, **options):
    found = (model.generate(**tokenizer(text, return_tensors="pt"), **options)[0] for text in sources)
    return [" ".join(tokenizer.decode(tokens, skip_special_tokens=True).split()) for tokens in found]


@pytest.mark.parametrize("family", ["marian", "marian_to_many", "mt5", *TAGS])
def test_the_loss_and_the_translations_are_those_of_transformers(train, family):
    make_folder(family)
    task = load()
    (batch,) = task.batches("valid", Shard(), 0, 0)
    tokenizer = AutoTokenizer.from_pretrained("base", **TAGS.get(family, {}))
    model = AutoModelForSeq2SeqLM.from_pretrained("base")
    sources = [">>deu<< " * (family == "marian_to_many") + pair.source for pair in batch.examples]
    inputs = tokenizer(sources, text_target=[pair.target for pair in batch.examples], padding=True, return_tensors="pt")
    inputs.labels[inputs.labels == tokenizer.pad_token_id] = -100
    total, count = task.loss(batch)
    torch.testing.assert_close(total / count, model(**inputs).loss)

    options = {}
    if family in TAGS:
        tag = tokenizer.convert_tokens_to_ids("__de__" if family == "m2m100" else TAGS[family]["tgt_lang"])
        options = {"decoder_start_token_id" if family == "mbart" else "forced_bos_token_id": tag}
    expected = [text.removeprefix("__de__") for text in translations(model, tokenizer, sources, **options)]
    assert task.network.predict(batch) == expected
    assert any(expected)
    assert "_" not in "".join(expected)
    for name, content in task.network.publish().files.items():
        write(f"base/{name}", content)
    exported = AutoModelForSeq2SeqLM.from_pretrained("base"), AutoTokenizer.from_pretrained("base")
    assert translations(*exported, sources) == expected
    assert exported[1](sources, padding=True).input_ids == inputs.input_ids.tolist()


def test_a_full_temporary_folder_is_named(script, monkeypatch):
    def full(*arguments, **options):
        raise Exception("No space left on device (os error 28)")  # as tokenizers does

    make_folder("marian")
    monkeypatch.setattr(transformers.PreTrainedTokenizerBase, "save_pretrained", full)
    done = script("translation/train", "model.name=base", "data.train=train.tsv", "data.valid=valid.tsv", status=1)
    assert all(text in done.err for text in ("No space left", "TMPDIR"))


@pytest.mark.parametrize("family", ["marian", "mt5", "nllb"])
def test_it_trains_frozen_with_lora_resumes_averages_and_exports(script, family):
    make_folder(family)
    settings = ["model.name=base", "data.train=train.tsv", "data.valid=valid.tsv", "data.batch_size=2"]
    settings += ["+freeze=encoder", "+adapter=lora", "optim.lr=0.05", "schedule.warmup=0", "trainer.max_steps=4"]
    assert "Cache: on" in script("translation/train", *settings, "hydra.run.dir=whole").out
    script("translation/train", *settings, "trainer.stop_at=2", "hydra.run.dir=run")
    Path("base").rename("gone")
    script("translation/train", "resume=run")
    assert not changed(*(read_weights(checkpoint(run, 4)) for run in ("whole", "run")))
    moved = changed(*(read_weights(checkpoint("run", step)) for step in (2, 4)))
    assert moved
    assert all("decoder" in name and "lora" in name for name in moved)
    script("translation/average", "run=run", "merge.k=2", "hydra.run.dir=mean")
    script("export", "mean", "--out", "out")
    rows = lines("mean/predictions/valid.jsonl")
    exported = AutoModelForSeq2SeqLM.from_pretrained("out"), AutoTokenizer.from_pretrained("out")
    sources, expected = ([row[key] for row in rows] for key in ("source", "hypothesis"))
    assert translations(*exported, sources) == expected
    done = script("translation/translate", "run=out", f"input={write('input', chr(10).join(sources))}")
    assert done.out.splitlines() == expected


@pytest.mark.parametrize("file", ["generation_config.json", "config.json"])
def test_a_folders_generation_config_counts_unless_the_decode_keys_say_otherwise(train, file):
    make_folder("marian", num_beams=3, no_repeat_ngram_size=1, length_penalty=2.0)
    if file == "config.json":
        parts = [json.loads(Path("base", name).read_text()) for name in (file, "generation_config.json")]
        Path("base/generation_config.json").unlink()
        write("base/config.json", json.dumps(parts[0] | parts[1]))
    theirs = AutoModelForSeq2SeqLM.from_pretrained("base"), AutoTokenizer.from_pretrained("base")
    sources = [source for source, _ in PAIRS]
    own = load().network.translate(sources)
    assert own == translations(*theirs, sources)
    other = load(beams=1, max_length=5).network.translate(sources)
    assert other == translations(*theirs, sources, num_beams=1, max_length=5) != own


@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize("is_cached", [False, True])
def test_a_translation_that_runs_on_is_that_of_transformers_and_its_batch_does_not_wait(train, beams, is_cached):
    make_folder("marian", max_length=70, forced_eos_token_id=2, num_beams=beams)
    sources = [source for source, _ in PAIRS]
    theirs = AutoModelForSeq2SeqLM.from_pretrained("base"), AutoTokenizer.from_pretrained("base")
    network = load().network
    network.module.requires_grad_(not is_cached)
    rows = []

    def only_the_shortest_source_runs_on(module, args, keywords, output):
        ends = keywords["attention_mask"].sum(1) > len(network.source_ids(sources[0]))
        is_late = keywords["decoder_input_ids"][:, -1] != 1
        output.logits[:, -1, 2] = torch.where(ends & is_late, 50, -50)
        rows.append(len(ends))

    for module in (theirs[0], network.module):
        module.register_forward_hook(only_the_shortest_source_runs_on, with_kwargs=True)
    expected = translations(*theirs, sources)
    assert max(map(len, expected[1:])) < 20 < len(expected[0])
    rows.clear()
    assert network.translate(sources) == expected
    assert rows.count(beams * len(sources)) < 60


def test_a_language_gets_its_tag_or_is_refused(train):
    make_folder("nllb")
    write("valid.tsv", "source\ttarget\none\teins\n")
    with pytest.raises(InputError, match="must be told the languages"):
        load(None, "de")
    for given, tag in [("Chinese", "zho_Hans"), ("zh-TW", "zho_Hant"), ("ar", "arb_Arab"), ("ary_Arab", "ary_Arab")]:
        assert json.loads(load("English", given).network.publish().files["tokenizer_config.json"])["tgt_lang"] == tag
    with pytest.raises(InputError, match="no tag for 'la'"):
        load("en", "la")


def test_a_model_for_one_pair_translates_no_other(script):
    make_folder("marian")
    arguments = "translation/translate", "model.name=base", f"input={write('input', 'one')}"
    script(*arguments)
    assert "trained on en to de" in script(*arguments, "data.target_language=fr", status=1).err


def test_codes_and_names_are_languages_and_the_words_in_file_names_are_not():
    assert {known_code(word) for word in ("is", "isl", "ice", "Icelandic", "is-IS", "isl_Latn")} == {"is"}
    assert {known_code(word) for word in ("src", "tgt", "txt", "dev", "to", "source", "German text")} == {None}
