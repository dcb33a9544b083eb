import hashlib
import os
from pathlib import Path

import pytest

from frostline.recipes.common.data import digests

from clips import write


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(digests, "SETTLED_SECONDS", 0)
    return [str(write(tmp_path / f"{number}.wav", f"{number:4}")) for number in range(600)]


def contents(files):
    """What is found, and the files that were read for it."""
    read = []
    return digests.remembered(files, lambda path: read.append(path) or Path(path).read_text(), "text", ""), read


def test_files_are_read_again_only_after_a_change(files):
    first, _ = contents(files)
    assert contents(files[::-1]) == (first, [])
    times = os.stat(files[7])
    write(files[7], "same")
    os.utime(files[7], ns=(times.st_atime_ns, times.st_mtime_ns))
    found, read = contents(files)
    assert found == first | {files[7]: "same"}
    assert digests.digests_of(files)[files[7]] == hashlib.sha256(b"same").hexdigest()[:32]
    assert files[7] in read


def test_a_damaged_record_or_a_file_just_written_is_not_trusted(files, tmp_path, monkeypatch):
    first, _ = contents(files)
    for record in tmp_path.glob("cache/frostline/files/*"):
        content = bytearray(record.read_bytes())
        content[len(content) // 2] ^= 1
        record.write_bytes(content)
    monkeypatch.setattr(digests, "SETTLED_SECONDS", 600)
    for _ in range(2):
        found, read = contents(files)
        assert (found, sorted(read)) == (first, sorted(files))
