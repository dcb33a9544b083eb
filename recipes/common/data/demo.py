"""Fetching a demo corpus: from an installed Debian package, else through apt, else from its makers."""

import http.client
import shutil
import subprocess
import tarfile
import urllib.request
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, TypeVar

from ....core.errors import InputError

Found = TypeVar("Found")
SYSTEM_ROOT = Path("/")
_TIMEOUT_SECONDS = 600


def obtain(
    task: str,
    packages: Sequence[str],
    in_tree: Callable[[Path], Found | None],
    address: str,
    from_download: Callable[[IO[bytes]], Found],
    work: Path,
) -> Found:
    """``in_tree`` looks for the corpus under the root of a Debian system."""
    if installed := in_tree(SYSTEM_ROOT):
        return installed
    try:
        if unpacked := in_tree(_unpack(packages, work)):
            return unpacked
        apt_failure = "the packages lack the corpus"
    except OSError as error:
        apt_failure = str(error)
    try:
        with urllib.request.urlopen(address, timeout=30) as response:
            return from_download(response)
    except (OSError, EOFError, UnicodeError, zlib.error, tarfile.TarError, http.client.HTTPException) as error:
        raise InputError(
            f"Could not fetch the demo corpus.\nFrom Debian: {apt_failure}\nFrom {address}: {error}\n"
            f"Check the connection, give your own data.train, or try +experiment={task}/smoke, which needs no network."
        ) from None


def _unpack(packages: Sequence[str], work: Path) -> Path:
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
