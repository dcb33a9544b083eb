"""The docs' examples run, the long ones on smoke data, and the docs list the whole public surface."""

import inspect
import re
import shlex
import shutil
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

import pytest

from frostline import core
from frostline.recipes.asr.demos import smoke
from frostline.recipes.translation.data import smoke as text_smoke

from clips import write
from commands import ROOT, SMALL_CONFORMER, results, run_python

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("recipes/*/README.md")]
SET_UP = re.compile(r"(python3 -m venv|\.venv/bin/pip|\.venv/bin/pytest|pip install|git clone|bash \.ci/|source )")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def shortened(task, arguments):
    """A training command with nothing to download, a tiny model, few steps and one seed."""
    text = " ".join(arguments)
    if re.search(r"resume=(?!auto)", text):
        return arguments
    kept = [
        re.sub(r"^(seed=\d+),.*", r"\1", word)
        for word in arguments
        if not re.match(r"model=|data=|trainer\.epochs=", word)
    ]
    if task == "translation":
        kept = [word for word in kept if not word.startswith("+experiment=")]
    if "+experiment=" not in " ".join(kept):
        return [f"+experiment={task}/smoke", *(word.replace("feature_encoder", "encoder") for word in kept)]
    sizes = [*SMALL_CONFORMER, "model.layers=3"] if "pretrain" in text else []
    return [*kept, "data=smoke", *sizes, "trainer.epochs=5"]


def lay_out_data():
    shutil.copytree(smoke.corpus(), ".", dirs_exist_ok=True)
    shutil.copytree(text_smoke.corpus(), ".", dirs_exist_ok=True)
    Path("an4").symlink_to(smoke.corpus())
    (recordings := Path("free-spoken-digit-dataset/recordings")).mkdir(parents=True)
    for speaker in ("nicolas", "other"):
        for take in (0, 5, 10):
            shutil.copy(f"train-{take}.wav", recordings / f"1_{speaker}_{take}.wav")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_examples_run(train, page):
    lay_out_data()
    commands = [
        part.strip() for block in blocks(page, "sh") for line in block.splitlines() for part in line.split("&&")
    ]
    for command in commands:
        if SET_UP.match(command):
            continue
        words = shlex.split(command, comments=True)
        place = next(place for place, word in enumerate(words) if word.endswith(".py"))
        script, arguments = words[place], words[place + 1 :]
        arguments = shortened(script.split("/")[1], arguments) if script.endswith("/train.py") else arguments
        if words[0] == "torchrun":
            run_python(
                "-m",
                "torch.distributed.run",
                "--local-addr=127.0.0.1",
                *words[1:place],
                ROOT / script,
                *arguments,
                "trainer.device=cpu",
            )
        else:
            train(
                *arguments, command=import_module(f"frostline.{script.removesuffix('.py').replace('/', '.')}").command
            )
    for block in blocks(page, "python"):
        exec(block, {})
    for link in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", page.read_text("utf-8")):
        target = page.parent / link[0] if link[0] else page
        assert target.exists(), link
        assert not link[1] or re.search(rf"(?im)^#+ {link[1].replace('-', ' ')}$", target.read_text("utf-8")), link


@pytest.mark.parametrize("name", core.__all__)
def test_the_api_page_has_each_public_name_with_its_signature(name):
    text = name
    if name not in ("InputError", "Task"):
        signature = inspect.signature(getattr(core, name))
        bare = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
        text += str(inspect.Signature(bare))
    assert f"`{text}`" in (ROOT / "docs/api.md").read_text("utf-8")


def test_the_example_task_trains_and_resumes_frozen(tmp_path):
    for name in ("core", "recipes", "conf"):
        shutil.copytree(ROOT / name, tmp_path / name)
    shutil.copy(ROOT / "frostline.py", tmp_path)
    page = ROOT / "docs/add-a-task.md"
    for name, language in [("recipes/curve/train.py", "py"), ("conf/curve.yaml", "yaml")]:
        write(tmp_path / name, blocks(page, language)[0])
    for command in blocks(page, "text")[0].splitlines():
        done = run_python(*shlex.split(command)[1:], "wandb.mode=disabled", cwd=tmp_path)
    assert "2 kept, 0 fresh, 2 parked" in done.err
    assert results(tmp_path / "runs/curve")["after"]["valid"]["mse"] < 0.01


@pytest.mark.parametrize("schema", [AsrAverageConfig, TranslationAverageConfig])
def test_every_config_key_is_documented(schema):
    text, config = "".join(page.read_text("utf-8") for page in PAGES), asdict(schema())
    keys = [f"{section}.{key}" for section, values in config.items() if isinstance(values, dict) for key in values]
    set_by_presets = re.compile(r"(schedule|average|merge)\.name|.*\.preset")
    assert [key for key in [*config, *keys] if key not in text and not set_by_presets.fullmatch(key)] == []
