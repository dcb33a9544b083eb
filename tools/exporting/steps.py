"""An export from start to end: write it to a draft, check that, add its card, and put it in place."""

import gc
from dataclasses import dataclass
from pathlib import Path

from ...core.errors import InputError
from ...core.training.ranks import pick_device
from ...recipes.common.cli.console import say
from ...recipes.common.jobs.infer import load_task
from ...recipes.common.models.base import Published
from ...recipes.common.models.exports import Written, published_dtype
from . import target
from .card import model_card
from .check import check
from .formats import Source, formats_of
from .privacy import public_files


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
        written, published, dtype = _write(source, out, draft, request)
        gc.collect()  # the model refers to itself, and must be gone before the check loads its own
        result = check(source, written, published, draft, request.data, request.clips)
        (draft / target.CARD).write_text(model_card(source, written, published, dtype, result), "utf-8")
    if result.unchecked:
        say(f"The export is unchecked, since {result.unchecked}.")


def _write(source: Source, out: Path, draft: Path, request: Request) -> tuple[Written, Published | None, str]:
    """Returns also the model for transformers, unless the format is our own, and the type."""
    model = load_task(source.config, source.saved.checkpoint.folder, source.recipe, (), pick_device("cpu")).network
    published = None if request.layout == "frostline" else model.publish()
    formats = formats_of(source, model, published)
    if (chosen := formats.get(request.layout or next(iter(formats)))) is None:
        raise InputError(f"This model cannot take --format {request.layout}. Its formats: {', '.join(formats)}.")
    if (out / target.CARD).exists() and not (out / chosen.weights).exists():
        raise InputError(f"{out} holds an export in another format. Choose another --out.")
    dtype = request.dtype or chosen.dtype or published_dtype(model.files())
    files = public_files(published.files if published else model.files())
    return chosen.write(draft, model.module, files, dtype), published, dtype
