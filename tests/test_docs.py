"""The docs' examples run, the long ones on smoke data, and the docs list the whole public surface."""

import inspect
import re
import shlex
import shutil
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

import pytest
from whispers import timestamped_folder

from frostline import core
from frostline.recipes.asr.demos import smoke
from frostline.recipes.asr.labelling.schema import LabelKeys
from frostline.recipes.asr.schema import AsrConfig, TranscribeKeys
from frostline.recipes.common.schema import AveragingKeys
from frostline.recipes.translation.data import smoke as text_smoke
from frostline.recipes.translation.schema import TranslationConfig

from clips import write
from commands import ROOT, SMALL_CONFORMER, blocks
from encoders import encoder_folder

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("recipes/*/README.md")]
SET_UP = re.compile(r"(python3 -m venv|\.venv/bin/pip|\.venv/bin/pytest|pip install|git clone|bash \.ci/|source )")


def shortened(task, arguments):
    """A training command with nothing to download, a tiny model, few steps, one seed and a short sweep."""
    text = " ".join(arguments)
    if re.search(r"resume=(?!auto)", text):
        return arguments
    kept = [
        re.sub(r"^(seed=\d+),.*", r"\1", word)
        for word in arguments
        if not re.match(r"model=|data=|trainer\.epochs=", word)
    ]
    if not re.search(r"hydra\.|-m |stop_at|dry_run|until|gradual", text):  # no later command can use this run
        kept.append("trainer.stop_at=1")
    if task == "classification":
        return [*kept, f"model.name={encoder_folder('encoder')}"]
    if "+freeze=encoder data.language=en" in text:  # it is exported for faster-whisper, which needs marks
        return [*kept, f"model.name={timestamped_folder('marked')}", "trainer.max_steps=2"]
    if task == "translation":
        kept = [word for word in kept if not word.startswith("+experiment=")]
    if "+experiment=" not in " ".join(kept):
        steps = ["data.batch_size=24"] if task == "asr" and not re.search("stop_at|until|gradual|average", text) else []
        return [f"+experiment={task}/smoke", *steps, *(word.replace("feature_encoder", "encoder") for word in kept)]
    sizes = [*SMALL_CONFORMER, "model.layers=3"] if re.search("pretrain|selfsup", text) else []
    return [*kept, "data=smoke", *sizes, "trainer.epochs=5"]


def lay_out_data():
    shutil.copytree(smoke.corpus(), ".", dirs_exist_ok=True)
    shutil.copytree(text_smoke.corpus(), ".", dirs_exist_ok=True)
    Path("an4").symlink_to(smoke.corpus())
    write("train.csv", "text,label\n" + "pay it,pay\npay my,pay\ndrop it,cancel\ndrop my,cancel\n")
    write("test.csv", "text,label\npay the,pay\n")
    write("texts.txt", "pay\n")
    for folder in ("recordings", "held-out", "general", "general-test"):
        for number, name in enumerate(["talk", "call"][: 1 if folder in ("held-out", "general-test") else 2]):
            write(f"{folder}/{name}.wav", Path(f"train-{number}.wav").read_bytes())
            write(f"{folder}/{name}.srt", "1\n00:00:00,000 --> 00:00:00,200\ndo\n")
    (recordings := Path("free-spoken-digit-dataset/recordings")).mkdir(parents=True)
    for speaker in ("nicolas", "other"):
        for take in (0, 5, 10, 15)[: 4 if speaker == "nicolas" else 3]:
            shutil.copy(f"train-{take}.wav", recordings / f"1_{speaker}_{take}.wav")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_examples_run(train, page, request):
    if page.name != "adapt-whisper.md":  # faster-whisper takes only a window of 30 s
        request.getfixturevalue("short_window")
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
        if script.endswith("/train.py"):
            arguments = shortened(script.split("/")[1], arguments)
        if script.endswith("/label.py"):
            arguments = [*(word for word in arguments if "model=" not in word), f"model.name={timestamped_folder('m')}"]
        module = import_module(f"frostline.{script.removesuffix('.py').replace('/', '.')}")
        train(*arguments, command=module.command)  # also for torchrun, which has tests of its own
    for block in blocks(page, "python"):
        exec(block, {})
    for link in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", page.read_text("utf-8")):
        target = page.parent / link[0] if link[0] else page
        assert target.exists(), link
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8")) if link[1] else []
        assert not link[1] or link[1] in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], link


@pytest.mark.parametrize("name", core.__all__)
def test_the_api_page_has_each_public_name_with_its_signature(name):
    text = name
    if name not in ("InputError", "Task"):
        signature = inspect.signature(getattr(core, name))
        bare = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
        text += str(inspect.Signature(bare))
    assert f"`{text}`" in (ROOT / "docs/api.md").read_text("utf-8")


@pytest.mark.parametrize("schema", [AsrConfig, TranslationConfig, AveragingKeys, TranscribeKeys, LabelKeys])
def test_every_config_key_is_documented(schema):
    text, config = "".join(page.read_text("utf-8") for page in PAGES), asdict(schema())
    keys = [f"{section}.{key}" for section, values in config.items() if isinstance(values, dict) for key in values]
    set_by_presets = re.compile(r"(schedule|average|merge)\.name|.*\.preset")
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL))
    shown = set(re.findall(r"(?<![\w./-])[a-z_]+(?:\.[a-z_]+)?(?=[=`.])", code))
    shown |= {key.partition(".")[0] for key in shown}
    assert [key for key in [*config, *keys] if key not in shown and not set_by_presets.fullmatch(key)] == []
