"""Unpacking Debian packages without root, for the demo corpora."""

import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

_TIMEOUT_SECONDS = 600


def unpack(packages: Sequence[str], work: Path) -> Path:
    """Download ``packages`` under ``work`` and return the root of their files. OSError says why not."""
    if not (shutil.which("apt-get") and shutil.which("dpkg-deb")):
        raise OSError("there is no apt-get")
    # Lists of our own: the system's may be empty or stale, and only root can update them.
    for folder in ("lists/partial", "cache/archives/partial"):
        (work / folder).mkdir(parents=True)
    settings = [f"Dir::State::Lists={work / 'lists'}", f"Dir::Cache={work / 'cache'}", "Acquire::Languages=none"]
    apt = ["apt-get", "-qq", *(word for setting in [*settings, "Acquire::Retries=0"] for word in ("-o", setting))]
    _run([*apt, "update"], work, check=False)  # one dead source need not stop the others
    _run([*apt, "download", *packages], work)
    for package in work.glob("*.deb"):
        _run(["dpkg-deb", "-x", str(package), str(work / "root")], work)
    return work / "root"


def _run(command: list[str], folder: Path, check: bool = True) -> None:
    try:
        done = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, errors="replace", timeout=_TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise OSError(f"{command[0]} timed out") from None
    if check and done.returncode:
        raise OSError(f"{command[0]}: {(done.stderr.strip().splitlines() or ['failed'])[-1]}")
