"""An export from start to end: write it to a draft, check that, add its card, and put it in place."""

import gc
from dataclasses import dataclass
from pathlib import Path

from ...core.training.ranks import pick_device
from ...recipes.common.cli.console import say
from ...recipes.common.jobs.infer import load_task
from . import formats, target
from .card import model_card
from .check import check, reported
from .formats import Source, Written
from .published import published_dtype


@dataclass(frozen=True)
class Request:
    #: None for the model's usual ones.
    layout: str | None
    dtype: str | None
    #: For the check: another corpus, and the most examples.
    data: Path | None
    clips: int


def export(source: Source, out: Path, request: Request) -> None:
    from transformers.utils.logging import disable_progress_bar

    disable_progress_bar()
    with target.drafting(out) as draft:
        written, dtype = _write(source, out, draft, request)
        gc.collect()  # the model refers to itself, and must be gone before the check loads its own
        result = check(source, written, draft, request.data, request.clips)
        (draft / target.CARD).write_text(model_card(source, written, dtype, reported(source), result), "utf-8")
    if result.unchecked:
        say(f"The export is unchecked, since {result.unchecked}.")


def _write(source: Source, out: Path, draft: Path, request: Request) -> tuple[Written, str]:
    model = load_task(source.config, source.saved.checkpoint.folder, source.recipe, (), pick_device("cpu")).network
    layout = request.layout or ("transformers" if model.publish() else "frostline")
    target.check_same_format(out, layout)
    dtype = request.dtype or ("float16" if layout == "ggml" else published_dtype(model.files()))
    return formats.write(layout, draft, source, model, dtype), dtype
