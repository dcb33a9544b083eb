import shlex
from functools import partial
from pathlib import Path

import pytest
from omegaconf import OmegaConf

from frostline.recipes.asr.schema import AsrConfig, AsrDataConfig, AsrModelConfig
from frostline.recipes.common.cli.overrides import argument, parse
from frostline.recipes.common.config.learning_rate import with_learning_rate
from frostline.recipes.common.config.settings import check_early
from frostline.recipes.common.config.values import to_config
from frostline.recipes.translation import train as translation
from frostline.recipes.translation.schema import TranslationConfig

from commands import ROOT, TRAIN, run_python

PRESETS = [file.relative_to(ROOT / "conf") for file in sorted((ROOT / "conf").glob("*/**/*.yaml"))]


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
        ("+freeze=none,encoder", "Add -m"),
        ("freeze.patterns=[a", "Check its brackets"),
        ("+experiment=smoke", "asr/smoke"),
        ("wandb.project=a/b", "wandb.project"),
        ("--epochs 3", "KEY=VALUE"),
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


def test_a_run_composes_its_config_once(smoke, script, monkeypatch):
    from hydra._internal.config_loader_impl import ConfigLoaderImpl

    calls, load = [], ConfigLoaderImpl.load_configuration
    monkeypatch.setattr(ConfigLoaderImpl, "load_configuration", lambda *a, **k: calls.append(1) or load(*a, **k))
    Path("mine").mkdir()
    smoke("trainer.max_steps=1", "--config-dir", "mine", "hydra.run.dir=${hydra.job.name}")
    script("asr/evaluate", "run=train")
    assert len(calls) == 2
    assert len(list(Path("outputs/asr_evaluate").iterdir())) == 1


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
        lambda config: config.freeze.rules["encoder"].match.append("decoder"),
        lambda config: config.optim.update(lr=1),
    ],
)
def test_a_resolved_config_is_read_only(change):
    config = to_config(AsrConfig, {"freeze": {"rules": {"encoder": {"match": ["encoder"]}}}})
    with pytest.raises((AttributeError, TypeError), match="read-only"):
        change(config)
