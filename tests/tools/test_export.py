"""What holds for the export of every task: it is private, it is checked, and it is whole or absent."""

import errno
import json
import logging
import os
import shutil
from importlib import import_module
from pathlib import Path

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file
from whispers import timestamped_folder

from frostline.core import InputError, read_weights
from frostline.recipes.asr.demos import smoke as speech
from frostline.recipes.classification.exported import TransformersClassifier
from frostline.recipes.common.cli import console
from frostline.recipes.common.models import exports
from frostline.recipes.translation.data import smoke as pairs

from clips import write
from commands import ROOT, SMALL_CONFORMER, blocks, hypotheses, results, run_in_process
from encoders import encoder_folder, t5_folder

#: Every folder, file, set and W&B name of these runs holds this word.
SECRET = "zqsecret"
TASKS = {
    "whisper": "asr",
    "wav2vec2": "asr",
    "conformer": "asr",
    "t5": "translation",
    "transformer": "translation",
    "classifier": "classification",
}


def _wav2vec2_folder(folder):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    sizes |= {"conv_dim": [8] * 7, "num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
    transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(**sizes)).save_pretrained(folder)
    return folder


def _starting_model(name, folder):
    """As transformers leaves a folder that it has read from elsewhere."""
    makers = {
        "whisper": timestamped_folder,
        "wav2vec2": _wav2vec2_folder,
        "t5": t5_folder,
        "classifier": encoder_folder,
    }
    makers[name](folder)
    settings = json.loads((folder / "config.json").read_text())
    write(folder / "config.json", json.dumps(settings | {"_name_or_path": SECRET, "vocab_file": str(folder / "v")}))
    return folder


def _data(task, folder):
    if task == "asr":
        shutil.copytree(speech.corpus(), folder)
        return {split: folder / f"{split}.jsonl" for split in ("train", "valid")}
    if task == "translation":
        shutil.copytree(pairs.corpus(), folder)
        return {split: f"[{folder / split}.en,{folder / split}.de]" for split in ("train", "valid")}
    rows = {"train": ["it", "my", "the", "my my"], "valid": ["the the", "my the", "the my", "my my the"]}
    lines = {split: [f"{verb} {end},{verb}\n" for verb in ("pay", "drop") for end in rows[split]] for split in rows}
    return {split: write(folder / f"{split}.csv", "text,label\n" + "".join(lines[split])) for split in rows}


def _train(name, home):
    data = _data(TASKS[name], home / "data")
    settings = {
        "whisper": ["+adapter=lora", "data.language=fr"],
        "wav2vec2": ["model=wav2vec2_base", "+adapter=lora", "tokenizer.model=char", "keymap.skip=[head]"],
        "conformer": ["model=conformer_small", *SMALL_CONFORMER, f"data.root={home / 'data'}"],
        "t5": ["model=t5_small", "model.max_length=16", "+adapter=lora"],
        "transformer": ["+experiment=translation/smoke"],
        "classifier": ["+adapter=lora", "optim.lr=5e-2", "schedule=linear", "schedule.warmup=0"],
    }[name]
    if name not in ("conformer", "transformer"):
        settings.append(f"model.name={_starting_model(name, home / f'{SECRET}-base')}")
    settings += [f"data.train={{{SECRET}:{data['train']}}}", f"data.valid={{{SECRET}:{data['valid']}}}"]
    settings += [f"wandb.{key}={SECRET}" for key in ("entity", "project", "name", "group")]
    settings += [f"cache.dir={home / 'cache'}", "wandb.mode=disabled", f"hydra.run.dir={home / 'run'}"]
    steps = 40 if name == "classifier" else 2
    settings += [f"trainer.{key}={steps}" for key in ("max_steps", "save_every", "validate_every")]
    torch.manual_seed(0)
    run_in_process(*settings, command=import_module(f"frostline.recipes.{TASKS[name]}.train").command)
    return home / "run"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A model's name -> its run, which is trained at the first use."""
    trained = {}

    def run_of(name):
        if name not in trained:
            trained[name] = _train(name, tmp_path_factory.mktemp(SECRET))
        return trained[name]

    return run_of


@pytest.fixture
def export(script):
    return lambda run, *flags, **options: script("export", run, "--out", "out", *flags, **options)


@pytest.fixture
def libraries_warnings():
    """What the user is shown of transformers' log and of Python's warnings."""
    shown = []
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: shown.append(record.getMessage())
    loggers = [logging.getLogger("transformers"), console.log]
    for logger in loggers:
        logger.addHandler(handler)
    yield shown
    for logger in loggers:
        logger.removeHandler(handler)


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def leaks(folder):
    words = [SECRET, str(Path.cwd().parent), str(Path.home()) + os.sep, str(ROOT)]
    return [(file.name, word) for file, data in contents(folder).items() for word in words if word.encode() in data]


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        *((name, "frostline") for name in TASKS),
        *(
            (name, layout)
            for name in ("whisper", "wav2vec2", "t5", "classifier")
            for layout in ("transformers", "peft")
        ),
        ("whisper", "ctranslate2"),
    ],
)
def test_an_export_is_checked_and_no_byte_of_it_names_anything_of_the_users(
    runs, export, monkeypatch, libraries_warnings, name, layout
):
    monkeypatch.setenv("WANDB_PROJECT", SECRET)
    assert leaks(runs(name))
    done = export(runs(name), "--format", layout, "--clips", "2")
    assert leaks("out") == []
    assert "2 examples" in done.out
    assert "2 examples" in Path("out/README.md").read_text()
    assert libraries_warnings == []


@pytest.mark.parametrize("name", TASKS)
def test_our_own_format_scores_and_trains_on_without_its_run(runs, export, script, name):
    run, task = runs(name), TASKS[name]
    export(run, "--format", "frostline", "--clips", "0")
    data = _data(task, Path("data").resolve())
    hidden = run.parent.rename(run.parent.with_name("hidden"))
    try:
        script(f"{task}/evaluate", "run=out", f"data.valid={data['valid']}", "hydra.run.dir=scored")
        given = [f"data.{split}={source}" for split, source in data.items()]
        script(f"{task}/train", "init=out", *given, "trainer.max_steps=1", "optim.lr=0", "hydra.run.dir=on")
    finally:
        hidden.rename(run.parent)
    wanted = list(hypotheses(run, "valid").values())
    assert list(hypotheses("scored", "valid").values()) == wanted
    metric = results(run)["metric"]
    assert results("on")["before"]["valid"][metric] == results(run)["after"]["valid"][metric]


def test_an_adapter_loads_as_its_card_says_and_by_pefts_auto_class(runs, export):
    run = runs("whisper")
    base = str(run.parent / f"{SECRET}-base")
    export(run, "--format", "peft", "--clips", "0")
    (example,) = blocks(Path("out/README.md"), "python")
    exec(example.replace("path/to/this/folder", "out").replace("path/to/the/starting/model", base), found := {})
    assert found["model"].generation_config.language == "fr"
    settings = json.loads(Path("out/adapter_config.json").read_text())
    write("out/adapter_config.json", json.dumps(settings | {"base_model_name_or_path": base}))
    torch.testing.assert_close(peft.AutoPeftModel.from_pretrained("out").state_dict(), found["model"].state_dict())
    generation = transformers.GenerationConfig.from_pretrained("out")
    assert peft.AutoPeftModel.from_pretrained("out", generation_config=generation).generation_config.language == "fr"
    assert transformers.AutoProcessor.from_pretrained("out").tokenizer.language == "fr"


@pytest.fixture
def swapped_labels(monkeypatch):
    """A fault in the writing, which gives a folder that loads and runs."""
    cast = exports.cast

    def faulty(tensors, dtype):
        return cast({name: t.flip(0) if name.startswith("classifier.") else t for name, t in tensors.items()}, dtype)

    return lambda: monkeypatch.setattr(exports, "cast", faulty)


def test_an_export_that_does_not_give_the_runs_score_fails_and_leaves_nothing(runs, export, swapped_labels):
    assert results(runs("classifier"))["after"]["valid"]["accuracy"] == 100
    swapped_labels()
    assert "0.0 against 100.0" in export(runs("classifier"), status=1).err
    assert list(Path().iterdir()) == []
    assert "unchecked" in export(runs("classifier"), "--clips", "0").out
    assert "unchecked" in Path("out/README.md").read_text()


@pytest.mark.parametrize("fault", ["check", "full disk"])
def test_a_failure_leaves_the_earlier_export_as_it_was(runs, export, swapped_labels, monkeypatch, fault):
    def no_space(folder, files):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    export(runs("classifier"))
    write("out/notes.txt", "mine")
    before = contents(".")
    if fault == "check":
        swapped_labels()
    else:
        monkeypatch.setattr(exports, "write_files", no_space)
    done = export(runs("classifier"), "--force", "--dtype", "float16", status=1)
    assert ("does not give" if fault == "check" else "No space left") in done.err
    assert contents(".") == before


def test_the_check_is_against_what_the_run_stored(runs, export):
    shutil.copytree(runs("classifier"), "run")
    rows = [json.loads(line) for line in Path("run/predictions/valid.jsonl").read_text().splitlines()]
    rows[0]["hypothesis"] = "another"
    write("run/predictions/valid.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    assert "8 examples 87.5 100.0" in " ".join(export("run").out.split())
    write("run/predictions/valid.jsonl", "damaged")
    assert "8 examples 100.0 100.0" in " ".join(export("run", "--force").out.split())


def test_one_slip_among_few_examples_is_noise(runs, export, monkeypatch):
    predict = TransformersClassifier.predict
    monkeypatch.setattr(TransformersClassifier, "predict", lambda self, given: ["wrong", *predict(self, given[1:])])
    assert "100.0 87.5" in " ".join(export(runs("classifier")).out.split())


def test_without_the_runs_data_it_says_that_it_is_unchecked_and_takes_other_data(runs, export):
    run = runs("classifier")
    moved = (run.parent / "data").rename("data")
    try:
        assert "unchecked" in export(run).out
        assert "unchecked" in Path("out/README.md").read_text()
        export(run, "--force", "--data", moved / "train.csv")
        assert "unchecked" not in Path("out/README.md").read_text()
    finally:
        moved.rename(run.parent / "data")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("layout", ["transformers", "frostline", "peft"])
def test_dtype_rounds_the_weights_and_nothing_else(runs, script, layout, dtype):
    for kind in ("float32", dtype):
        script("export", runs("classifier"), "--out", kind, "--format", layout, "--dtype", kind)
    exact, rounded = (
        {name: t for file in Path(kind).glob("*.safetensors") for name, t in load_file(file).items()}
        for kind in ("float32", dtype)
    )
    torch.testing.assert_close(
        rounded, {name: t.to(getattr(torch, dtype)) for name, t in exact.items()}, atol=0, rtol=0
    )
    if layout != "peft":
        texts = write("texts.txt", "pay my\ndrop my\n")
        assert script("classification/predict", f"run={dtype}", f"input={texts}").out.split()[::2] == ["pay", "drop"]


def test_a_model_that_was_published_in_16_bits_is_exported_so(script, export):
    base = encoder_folder("base")
    transformers.AutoModel.from_pretrained(base).half().save_pretrained(base)
    script("classification/train", "model.name=base", "trainer.max_steps=1", "hydra.run.dir=run")
    export("run")
    assert {tensor.dtype for tensor in read_weights("out").values()} == {torch.float16}
    assert transformers.AutoModelForSequenceClassification.from_pretrained("out").dtype == torch.float16


def test_weights_beyond_float16_are_refused():
    with pytest.raises(InputError, match=r"large\.weight"):
        exports.cast({"small.weight": torch.ones(2), "large.weight": torch.tensor([1.0, -7e4])}, "float16")


@pytest.mark.parametrize(
    ("name", "flags", "way_out"),
    [
        ("classifier", "--format ggml", "formats: transformers, frostline, peft."),
        ("conformer", "--format transformers", "formats: frostline."),
        ("whisper", "--format ggml", "vocabulary"),
        ("whisper", "--format ggml --dtype float32", "Leave --dtype out"),
        ("whisper", "--dtype int8", "--format ctranslate2"),
        ("whisper", "--data absent.jsonl", "does not exist"),
    ],
)
def test_a_request_that_cannot_be_met_leaves_nothing(runs, export, name, flags, way_out):
    assert way_out in export(runs(name), *flags.split(), status=1).err
    assert list(Path().iterdir()) == []


def test_replacing_an_export_of_an_earlier_release_removes_what_that_held_of_its_run(runs, export):
    shutil.copytree(runs("conformer") / results(runs("conformer"))["checkpoint"], "out")
    write("out/README.md", "Exported by Frostline")
    write("out/notes.txt", "mine")
    export(runs("conformer"), "--force", "--clips", "0")
    assert leaks("out") == []
    assert Path("out/notes.txt").read_text() == "mine"


def test_an_export_that_transformers_cannot_load_is_refused_checked_or_not(script, export):
    """LASR's tokenizer class takes only a Unigram model."""
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    settings = transformers.LasrCTCConfig(encoder_config=sizes | {"subsampling_conv_channels": 4})
    transformers.LasrForCTC(settings).save_pretrained("base")
    transformers.LasrFeatureExtractor().save_pretrained("base")
    keys = ["data=smoke", "tokenizer.model=char", "keymap.skip=[head]", "trainer.max_steps=1", "hydra.run.dir=run"]
    script("asr/train", "model.name=base", *keys)
    for clips in ("2", "0"):
        assert "frostline takes any model" in export("run", "--clips", clips, status=1).err
        assert sorted(file.name for file in Path().iterdir()) == ["base", "run"]
    export("run", "--format", "frostline", "--clips", "2")
