"""Manifests for the Free Spoken Digit Dataset: python tools/make_fsdd_manifests.py CLONE --out FOLDER"""

import argparse
import json
import re
import sys
from collections import defaultdict
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from frostline.core.errors import InputError, require_choice
from frostline.core.storage.store import expanded
from frostline.tools.flags import run_tool

_WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def command(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description="Write train, valid and test manifests. Takes 0-4 are the official test set, and 5-9 are valid."
    )
    parser.add_argument("clone", type=Path, help="a clone of github.com/Jakobovski/free-spoken-digit-dataset")
    parser.add_argument("--out", required=True, type=Path, metavar="FOLDER")
    parser.add_argument(
        "--hold-out",
        metavar="SPEAKER",
        help="leave this speaker out, and write adapt_train (takes 10-14), adapt_valid (5-9) and adapt_test (the rest)",
    )
    return run_tool(_write, parser.parse_args(argv))


def _write(flags: argparse.Namespace) -> None:
    files = sorted(expanded(flags.clone).resolve().glob("recordings/*.wav"))
    clips = [(file, m[1], m[2], m[3]) for file in files if (m := re.fullmatch(r"(\d)_(.+)_(\d+)", file.stem))]
    if not clips:
        raise InputError(f"{flags.clone} has no recordings/DIGIT_SPEAKER_TAKE.wav. Give the root of the clone.")
    if flags.hold_out is not None:
        require_choice("--hold-out", flags.hold_out, sorted({speaker for _, _, speaker, _ in clips}))
    splits = defaultdict(list)
    for file, digit, speaker, take in clips:
        if speaker == flags.hold_out:
            split = {1: "adapt_valid", 2: "adapt_train"}.get(int(take) // 5, "adapt_test")
        else:
            split = {0: "test", 1: "valid"}.get(int(take) // 5, "train")
        splits[split].append(json.dumps({"id": file.stem, "audio_filepath": str(file), "text": _WORDS[int(digit)]}))
    out: Path = expanded(flags.out)
    if taken := [file for split in splits if (file := out / f"{split}.jsonl").exists()]:
        raise InputError(f"{taken[0]} exists. Choose another --out.")
    out.mkdir(parents=True, exist_ok=True)
    for split, rows in sorted(splits.items()):
        (out / f"{split}.jsonl").write_text("\n".join(rows) + "\n", "utf-8")
        print(f"{out / split}.jsonl: {len(rows)} clips")


if __name__ == "__main__":
    sys.exit(command())
