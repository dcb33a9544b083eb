"""Fetching a demo corpus: from an installed Debian package, else through apt, else from its makers."""

import http.client
import tarfile
import urllib.request
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, TypeVar

from ....core.errors import InputError
from . import debian

Found = TypeVar("Found")
SYSTEM_ROOT = Path("/")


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
        if unpacked := in_tree(debian.unpack(packages, work)):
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
