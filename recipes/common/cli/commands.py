"""Commands to print, spelled the way this one was started, so that they can be pasted."""

import os
import shlex
import shutil
import sys
from pathlib import Path

_ROOT = Path(__file__).resolve().parents[3]


def train_command(task: str) -> str:
    installed, words = _words(f"recipes/{task}/train.py", ["train", task])
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        ranks = [f"--nproc-per-node={os.environ.get('LOCAL_WORLD_SIZE', '1')}"]
        if (nodes := os.environ.get("GROUP_WORLD_SIZE", "1")) != "1":  # the same command then serves on each node
            meeting = f"{os.environ['MASTER_ADDR']}:{os.environ['MASTER_PORT']}"
            ranks += [f"--nnodes={nodes}", "--rdzv-backend=c10d", f"--rdzv-endpoint={meeting}"]
        torchrun = _short(Path(sys.executable).with_name("torchrun"))
        words = [torchrun, *ranks, "--no-python", *words] if installed else [torchrun, *ranks, *words[1:]]
    return shlex.join(words)


def recipe_command(task: str, script: str) -> str:
    """A script that only one task has is a command of its own once installed."""
    return shlex.join(_words(f"recipes/{task}/{script}.py", [script])[1])


def report_command(folder: Path) -> str:
    is_ours = Path(sys.argv[0]).resolve().is_relative_to(_ROOT)
    _, words = _words("tools/report.py" if is_ours else "report", ["report"])
    return shlex.join([*words, shortest_path(folder), "--out", shortest_path(folder / "report.html")])


def shortest_path(path: Path) -> str:
    path = Path(os.path.abspath(path))
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _words(script: str, subcommand: list[str]) -> tuple[bool, list[str]]:
    started = Path(sys.argv[0])
    if started.stem == "frostline":
        return True, [_short(started), *subcommand]
    python = _short(Path(sys.executable))
    if not (_ROOT / script).exists():  # a task from elsewhere, whose own script has all its commands
        return False, [python, shortest_path(started), subcommand[0]]
    return False, [python, shortest_path(_ROOT / script)]


def _short(executable: Path) -> str:
    return executable.name if shutil.which(executable.name) == str(executable) else shortest_path(executable)
