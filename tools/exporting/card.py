"""The model card of an export. It is made to be shared, so it names none of the user's files, folders or sets."""

import re
from collections.abc import Sequence

import yaml

from ...recipes.common.models.base import Published
from ...recipes.common.models.exports import Written
from .check import ExportCheck, Reported, reported
from .formats import Source
from .privacy import LOCAL_MODEL, public_name
from .target import MARK


def model_card(source: Source, written: Written, published: Published | None, dtype: str, result: ExportCheck) -> str:
    base = public_name(source.config)
    checkpoint = source.saved.checkpoint
    data = source.config.data
    metadata = {"library_name": written.library, **(published.card if published else {})}
    metadata |= {"base_model": base} if base and "/" in base else {}
    example = 'python\nFOLDER = "path/to/this/folder"' if published else "sh"
    corpus = f" on the demo corpus {_literal(data.demo)}" if data.demo and data.train is None else ""
    training = f"trained for {checkpoint.step} steps{corpus}{', then averaged' if checkpoint.inputs else ''}"
    parts = [
        f"---\n{yaml.safe_dump(metadata)}---",
        f"# {_literal(base.rpartition('/')[2] if base else 'A model')}, trained with Frostline",
        f"{MARK} in {dtype}: {_literal(base or LOCAL_MODEL)}, {training}.",
        *_scores(reported(source)),
        "## Check",
        _check(written.program, result),
        "## Use",
        *([published.caveat] if published and published.caveat else []),
        f"```{example}\n{written.usage}\n```",
    ]
    return "\n\n".join(parts) + "\n"


def _scores(known: Reported) -> list[str]:
    if not known.scores:
        return []
    first, *others = known.scores.values()
    names = [name for name in first if all(name in scores for scores in others)]
    rows = [[split, *(f"{scores[name]:.1f}" for name in names)] for split, scores in known.scores.items()]
    signatures = [f"{name}: `{text}`" for name, text in known.signatures.items()]
    return ["## The run's scores", _table(["Split", *map(str.upper, names)], rows), *signatures]


def _check(program: str, result: ExportCheck) -> str:
    if result.unchecked:
        return f"This export is unchecked, since {result.unchecked}."
    rows = [[one.examples, f"{one.run:.1f}", f"{one.export:.1f}"] for one in result.comparisons]
    return _table([result.metric.upper(), "The run", f"This export in {program}"], rows)


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    rule = ["---", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])


def _literal(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|#&!])", r"\\\1", " ".join(text.split()))
