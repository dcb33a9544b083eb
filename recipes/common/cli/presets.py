"""The presets that a task's --help lists. A preset's opening comment shows its command, and so names its task."""

import re
from collections import defaultdict
from pathlib import Path

from hydra.core.hydra_config import HydraConfig

from .... import conf

SHIPPED = Path(conf.__path__[0])
#: In the other groups a preset serves every task, unless its command names a model.
_TASK_GROUPS = ("data", "experiment", "keymap", "model")


def files(*roots: Path) -> dict[str, dict[str, Path]]:
    """Group -> preset -> file."""
    groups: dict[str, dict[str, Path]] = defaultdict(dict)
    for root in roots:
        for file in root.glob("*/**/*.yaml"):
            group, _, name = file.relative_to(root).with_suffix("").as_posix().partition("/")
            groups[group].setdefault(name, file)
    return {group: presets for group, presets in groups.items() if group != "hydra"}


def listing(task: str) -> str:
    """A line for each group, with the presets of --config-dir too."""
    users = [Path(source.path) for source in HydraConfig.get().runtime.config_sources if source.schema == "file"]
    lines = []
    for group, presets in sorted(files(SHIPPED, *users).items()):
        if names := sorted(name for name, file in presets.items() if _serves(task, group, file)):
            lines.append(f"  {group}: {', '.join(names)}")
    return "\n".join(lines)


def _serves(task: str, group: str, file: Path) -> bool:
    comments = " ".join(re.findall(r"^\ufeff?#.*", file.read_text("utf-8", "replace"), re.MULTILINE))
    commands = re.findall(r"recipes/(\w+)/(\w+)\.py", comments)
    if not commands or file.stem == "none":
        return True
    tasks = [name for name, script in commands if script == "train"]
    return task in tasks if group in _TASK_GROUPS or " model=" in comments else bool(tasks)
