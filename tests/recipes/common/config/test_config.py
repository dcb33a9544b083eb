import re
import shlex
import shutil
from dataclasses import make_dataclass
from functools import partial
from pathlib import Path

import pytest
from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

from frostline.recipes.asr.demos import smoke as smoke_data
from frostline.recipes.asr.schema import AsrConfig, AsrDataConfig, AsrModelConfig
from frostline.recipes.common.cli.overrides import argument, parse
from frostline.recipes.common.config.learning_rate import with_learning_rate
from frostline.recipes.common.config.settings import check_early
from frostline.recipes.common.config.values import to_config
from frostline.recipes.common.config.yaml_files import read_yaml
from frostline.recipes.common.launch import launch
from frostline.recipes.common.schema import Config
from frostline.recipes.translation import train as translation
from frostline.recipes.translation.schema import TranslationConfig

from clips import write
from commands import ROOT, TRAIN, run_python

pytestmark = pytest.mark.usefixtures("short_window")

PRESETS = [file.relative_to(ROOT / "conf") for file in sorted((ROOT / "conf").glob("*/**/*.yaml"))]
PRESETS = [file for file in PRESETS if file.parts[0] != "hydra"]


def composed(train, *arguments, schema=AsrConfig):
    values = OmegaConf.to_container(OmegaConf.create(train(*arguments, "--cfg", "job").out), resolve=True)
    return with_learning_rate(to_config(schema, values))


@pytest.mark.parametrize("file", PRESETS, ids=str)
def test_every_yaml_composes_and_starts_with_its_command(train, average, file):
    choice = f"{file.parts[0]}={Path(*file.parts[1:]).with_suffix('').as_posix()}"
    if file.parts[0] == "merge":
        assert OmegaConf.create(average(choice, "--cfg", "job").out).merge.name == file.stem
    elif file.parts[0] == "launcher":
        assert "Launcher" in train(choice, "--cfg", "hydra", "--package", "hydra.launcher").out
    elif "recipes/translation" in (ROOT / "conf" / file).read_text():
        check_early(composed(partial(train, command=translation.command), choice, schema=TranslationConfig))
    else:
        check_early(composed(train, choice))
    assert choice in "".join((ROOT / "conf" / file).read_text().splitlines()[:2])


def test_the_schemas_defaults_are_the_shipped_ones(train):
    shipped = composed(train)
    assert shipped.model == AsrModelConfig(shipped.model.name, lr=shipped.model.lr)
    assert (shipped.data, shipped.decode) == (AsrDataConfig(shipped.data.demo), AsrConfig().decode)


def test_a_sweep_may_cross_a_key_with_runs_that_have_no_use_for_it(smoke):
    assert smoke("-m", "adapter=none,lora", "adapter.rank=4", "dry_run=true").out.count("Steps: ") == 2
    assert "+adapter=lora" in smoke("-m", "adapter.rank=4,8", "dry_run=true", status=1).err


def test_a_plus_is_optional_and_lists_combine(train):
    assert composed(train, "freeze=encoder", "optim=sgd", "optim.nesterov=true") == composed(
        train, "+freeze=encoder", "+optim=sgd", "+optim.nesterov=true"
    )
    assert list(composed(train, "+freeze=[encoder,embeddings]").freeze.rules) == ["encoder", "embeddings"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("+freze=encoder", "Did you mean 'freeze'"),
        ("+freeze=encodr", "Did you mean 'encoder'"),
        ("freeze.patterns=[encodr]", "freeze.patterns: 'encodr' matches no tensor. Did you mean 'encoder'"),
        ("+freeze.paterns=[a]", "Did you mean 'freeze.patterns'"),
        ("+freeze={paterns:[a]}", "Did you mean 'freeze.patterns'"),
        ("++trainer.epoch=1", "Did you mean 'trainer.epochs'"),
        ("+freeze.rules.mine.mach=[a]", "Did you mean 'freeze.rules.mine.match'"),
        ("epochs=1", "Did you mean 'trainer.epochs'"),
        ("lr=1", "Did you mean 'optim.lr'"),
        ("+optim.weight_decy=0", "Did you mean 'weight_decay'"),
        ("optim.name=AdamX", "Did you mean"),
        ("optim.lr=fast", "lr='fast'"),
        ("trainer.epochs=many", "trainer.epochs"),
        ("trainer.epochs=0", "trainer.epochs must be"),
        ("trainer.clip=0", "trainer.clip must be"),
        ("trainer.precision=16", "fp16"),
        ("data.batch_size=0", "data.batch_size must be"),
        ("data.language=klingon", "no language 'klingon'"),
        ("data.train=absent.jsonl", "absent.jsonl does not exist"),
        ("model.window=short", "merged, full"),
        ("model.name=./absent", "neither a folder nor a hub id"),
        ("init=absent.pt", "absent.pt does not exist"),
        ("resume=absent", "absent does not exist"),
        ("keymap.skip=[decoder]", "loads no weights"),
        ("groups.rules=[{lr:1}]", "{match:encoder"),
        ("groups.rules=[{match:encoder,momentum:1}]", "no option 'momentum'"),
        ("freeze.patterns=[proj_out]", "freeze.tied=freeze"),
        ("+freeze=[encoder,decoder]", "Everything is frozen"),
        ("+freeze=encoder +freeze=decoder", "[encoder,embeddings]"),
        ("+freeze=none,encoder", "--multirun"),
        ("freeze.patterns=[a", "Check its brackets"),
        ("+experiment=smoke", "asr/smoke"),
        ("wandb.project=a/b", "wandb.project"),
        ("--epochs 3", "KEY=VALUE"),
        ("--cfg job -m", "--multirun"),
        ("--resolve", "--cfg"),
        ("--config-dir absent", "absent"),
        ("seed = 1", "KEY=VALUE"),
        ("model=7", "string"),
        ("init=", "is empty"),
        ("data.train={a:x,a:y}", "twice"),
        ("~seeed", "seeed"),
        ("seed=${absent}", "absent"),
        ("freeze.rules.x=encoder", "freeze.rules.x is written"),
        ("freeze.rules.x.until=soon", "freeze.rules.x.until"),
        ("freeze=null", "not null"),
        ("+hydra.run.dirr=x", "dirr"),
        ("freeze.rules.x={match:encoder,untill:3}", "Did you mean 'freeze.rules.x.until'"),
        ("seed", "KEY=VALUE"),
        ("average.decay=0.9", "average=ema"),
        ("average=ema average.window=9", "average=window"),
        ("adapter.rank=4", "+adapter=lora"),
        ("freeze.until=5", "+freeze=encoder"),
        ("resume=auto", "hydra.run.dir"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(train, arguments, message):
    base = [] if "experiment" in arguments else ["+experiment=asr/smoke"]
    done = train(*base, *arguments.split(), status=1)
    assert message in done.err
    assert done.err.count("error: ") == 1
    assert not list(Path().glob("outputs/asr/*"))


def test_an_unknown_key_in_a_users_preset(smoke):
    Path("mine/freeze").mkdir(parents=True)
    Path("mine/freeze/top.yaml").write_text("patterns: [decoder.layers.-1]\n")
    assert "decoder.layers.1" in smoke("--config-dir", "mine", "+freeze=top", "dry_run=true").out
    Path("mine/freeze/top.yaml").write_text("paterns: [decoder]\n")
    assert "Did you mean 'freeze.patterns'" in smoke("--config-dir", "mine", "+freeze=top", status=1).err


@pytest.mark.parametrize("text", ["a/b", "a b", "é=1,2", "007", "null", 'it\'s "x"', "back\\slash\\", "[x]", "$(x)"])
def test_printed_arguments_can_be_pasted_back(text):
    (word,) = shlex.split(argument("init", text))
    assert parse(word).value() == text


@pytest.mark.parametrize(
    ("argument", "status", "text"), [("--help", 0, "+experiment=asr/smoke"), ("+freze=1", 1, "freeze")]
)
def test_help_and_config_errors_do_not_wait_for_torch(tmp_path, argument, status, text):
    done = run_python("-X", "importtime", TRAIN, argument, status=status, cwd=tmp_path)
    assert text in done.out + done.err
    assert not {"torch", "transformers", "wandb"} & {line.split("|")[-1].strip() for line in done.err.splitlines()}


@pytest.mark.parametrize(
    "name", ["é.csv", "epoch=3", "a,b", "l'été (1)", "[x]", "{x}", "007", "1e3", "true", "null", "a #b", "${seed}"]
)
def test_a_path_needs_no_quoting(train, name):
    Path(name).touch()
    config = composed(train, f"init={name}", f"data.train={name}")
    assert (config.init, config.data.train) == (name, name)


def test_nor_does_a_path_among_others_or_one_yet_to_be_made(train, monkeypatch):
    monkeypatch.setenv("HOME", "/home/zoé")
    sources = "data.train={calls:appels é.csv, old:[~/a=1,2024,hf://b/c],q:'x,y'}"
    config = composed(train, sources, "data.test=[é,hf://b/c]", "cache.dir=new,é", "init=~/1", "wandb.name=ü")
    assert config.data.train == {"calls": "appels é.csv", "old": ["/home/zoé/a=1", "2024", "hf://b/c"], "q": "x,y"}
    assert config.data.test == ["é", "hf://b/c"]
    assert (config.cache.dir, config.init, config.wandb.name) == ("new,é", "/home/zoé/1", "ü")


def test_a_sweep_goes_through_paths_that_hydra_would_refuse(smoke):
    smoke("trainer.max_steps=1", "hydra.run.dir=é=1")
    shutil.copytree("é=1", "2")
    assert smoke("init=é=1,2", "-m", "dry_run=true", "hydra.sweep.dir=a,b").out.count("Steps: ") == 2


def test_a_tasks_own_key_takes_a_path_too(train):
    schema, seen = make_dataclass("Own", [("clips", str, "")], bases=(Config,)), []
    ConfigStore.instance().store("clips", {"defaults": ["clips_schema", "train", "_self_"]}, package="_global_")
    Path("a,b").mkdir()
    for path in ("a,b", "é=1"):
        train(f"clips={path}", command=partial(launch, "clips", schema, seen.append))
    assert [config.clips for config in seen] == ["a,b", "é=1"]


def test_a_number_is_not_taken_for_the_folder_of_that_name(train):
    Path("0").mkdir()
    assert composed(train, "optim.weight_decay=0").optim["weight_decay"] == 0


def test_a_value_means_the_same_on_a_resume(smoke, train):
    def stored():
        return read_yaml(Path("run/config.yaml"))

    smoke("seed=3", "optim.eps=1e-3", "trainer.max_steps=2", "trainer.stop_at=1", "hydra.run.dir=run")
    changes = ["wandb.name=seed-${seed}", "trainer={epochs:2,stop_at:2}", "data.columns={language:null}"]
    train("resume=run", *changes, "optim.eps=1", "~optim.eps")
    assert (stored()["wandb"]["name"], stored()["trainer"]["max_steps"]) == ("seed-3", None)
    assert stored()["data"]["columns"] == {"language": None}
    assert "eps" not in stored()["optim"]


def test_the_command_counts_over_a_preset_as_over_a_saved_run(train):
    preset = "# @package _global_\ndefaults: [asr/smoke]\ntrainer: {max_steps: 1}\ndata: {test: {old: absent}}"
    write("mine/experiment/short.yaml", preset)
    test = f"data.test={{new:{smoke_data.corpus() / 'test.jsonl'}}}"
    done = train("--config-dir", "mine", "+experiment=short", "trainer.epochs=5", test, "dry_run=true")
    assert "Steps: 1 " not in done.out


def presets_in(text):
    section = text.partition("Presets")[2].partition("Keys and")[0]
    return {(group, name) for group, names in re.findall(r"  (\w+): (.*)", section) for name in names.split(", ")}


@pytest.mark.parametrize(
    ("task", "model"), [("asr", "whisper_tiny"), ("translation", "t5_small"), ("classification", "minilm")]
)
def test_help_lists_the_tasks_own_presets_and_the_users(script, task, model):
    write("mine/model/plain.yaml", "lr: 1")
    write("mine/model/speech.yaml", "# python recipes/asr/train.py model=speech\nlr: 1")
    text = script(f"{task}/train", "--help", "--config-dir", "mine").out
    listed = presets_in(text)
    models = {name for group, name in listed if group == "model"}
    assert models & {"whisper_tiny", "t5_small", "minilm", "plain"} == {model, "plain"}
    assert ("speech" in models) == ("whisper" in text.lower()) == (task == "asr")
    assert {("freeze", "encoder"), ("keymap", "none"), ("launcher", "slurm")} <= listed
    assert not [name for group, name in listed if group == "merge" or (group == "experiment" and task not in name)]


def test_a_task_needs_no_yaml_file_of_its_own(train):
    ConfigStore.instance().store("curve", {"defaults": ["curve_schema", "train", "_self_"]}, package="_global_")
    seen = []
    command = partial(launch, "curve", Config, seen.append)
    train("+freeze=encoder", "optim=sgd", "adapter=lora", command=command)
    assert (list(seen[0].freeze.rules), seen[0].optim.name, seen[0].adapter.name) == (["encoder"], "SGD", "lora")
    text = train("--help", command=command).out
    assert "curve" in text
    assert {group for group, _ in presets_in(text)} & {"model", "data", "freeze"} == {"freeze"}


def test_a_users_own_config_and_group(train):
    write("mine/own.yaml", "defaults: [asr, _self_]\nseed: 3")
    write("mine/length/long.yaml", "# @package _global_\ntrainer: {epochs: 9}")
    own = ["--config-dir=mine", "--config-name", "own"]
    config = composed(train, "+length=long", *own, "model=whisper_base", "freeze=encoder")
    assert (config.seed, config.trainer.epochs, config.model.name) == (3, 9, "openai/whisper-base")
    assert ("model", "whisper_tiny") in presets_in(train(*own, "--help").out)


def test_a_mode_set_in_a_users_preset_is_kept(train):
    Path("mine/experiment").mkdir(parents=True)
    preset = "# @package _global_\ndefaults: [asr/smoke]\nhydra: {mode: MULTIRUN, sweeper: {params: {seed: '1,2'}}}"
    Path("mine/experiment/seeds.yaml").write_text(preset)
    assert train("--config-dir", "mine", "+experiment=seeds", "trainer.max_steps=1").out.count("finished") == 2


@pytest.mark.parametrize(
    "change",
    [
        lambda config: setattr(config, "seed", 1),
        lambda config: setattr(config.model, "window", "full"),
        lambda config: setattr(config.freeze.rules["encoder"], "until", 1),
    ],
)
def test_a_resolved_config_is_read_only(change):
    config = to_config(AsrConfig, {"freeze": {"rules": {"encoder": {"match": ["encoder"]}}}})
    with pytest.raises(AttributeError, match="read-only"):
        change(config)
