"""The command line of label.py: the speech recipe, with labelling as its job and a default teacher."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ....core.errors import InputError
from ...common.cli.console import print_error
from ...common.entry import run_command
from ...common.recipe import Inference
from ..recipe import RECIPE
from .schema import LabelConfig, LabelKeys, TeacherConfig, is_accelerated
from .sources import Sources, read_sources

HELP = """Make a manifest from audio alone, from recordings with untimed text, or from a corpus's sound rows.

Usage: python recipes/asr/label.py [KEY=VALUE ...]      (installed: frostline label ...)

  audio=FILE_OR_FOLDER out=FILE.jsonl  timed segments, with the teacher's text or that of X.txt beside X.wav
  data.train=CORPUS out=FILE.jsonl     keep the rows whose text agrees with their audio
  data.language=fr                     what is spoken; by default it is detected
  model=whisper_base, or run=RUN       the teacher; by default whisper_turbo on a GPU, and whisper_small on a CPU
  min_confidence, min_language_prob, max_mismatch decide what goes to FILE.rejected.jsonl. See docs/adapt-whisper.md.
"""


def _write(model: Any, config: LabelConfig, sources: Sources) -> None:
    from .job import label  # only now, so that --help does not wait for torch

    label(model, config, sources)


_LABELLING = Inference("label", LabelKeys, "audio=FILE_OR_FOLDER out=FILE.jsonl", HELP, read_sources, _write)
_RECIPE = replace(RECIPE, schema=TeacherConfig, inference=_LABELLING)


def command(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    named = {key.lstrip("+"): value for key, _, value in (word.partition("=") for word in words)}
    try:
        if {"audio", "data.train"} <= named.keys():
            raise InputError("Give either audio= or data.train=, not both.")
        if not {"run", "model", "model.name", "-h", "--help"} & named.keys():
            teacher = "whisper_turbo" if is_accelerated(named.get("trainer.device", "auto")) else "whisper_small"
            words.insert(0, f"model={teacher}")
    except InputError as error:
        print_error(str(error))
        return 1
    return run_command(_RECIPE, "label", words)
