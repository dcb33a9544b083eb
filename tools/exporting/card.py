"""The model card of an export."""

import os
import re
from collections.abc import Mapping

import yaml

from ...core.storage.stored import Checkpoint
from ...recipes.common.data.sources import describe_source
from ...recipes.common.recipe import Published, RecipeTask
from ...recipes.common.schema import Config

CARD = "README.md"
MARK = "Exported by Frostline"
#: A row's label -> its scores.
Scores = dict[str, Mapping[str, float]]


def model_card(
    title: str,
    config: Config,
    source: Checkpoint,
    task: RecipeTask,
    scores: Scores,
    published: Published | None,
    usage: str,
) -> str:
    """It names files without their folders, since a card is made to be shared."""
    base = config.model.name
    data = config.data
    metadata = {"library_name": "transformers", **published.card} if published else {"library_name": "frostline"}
    if published and not os.path.isabs(base) and "/" in base:
        metadata["base_model"] = base

    def named(split: str) -> str:
        whole, _, name = split.partition("/")
        if given := getattr(data, whole):
            return describe_source(given.get(name, given) if isinstance(given, dict) else given, os.path.basename)
        return f"a part of {named('train')}" if data.train else data.demo

    names = list(next(iter(scores.values()), []))
    rows = [["Split", "Data", *map(str.upper, names)], ["---", "---", *["--:"] * len(names)]]
    rows += [
        [
            _literal(label) if "/" in label else label,
            _literal(named(label.split()[0])),
            *(f"{row[name]:.1f}" for name in names),
        ]
        for label, row in scores.items()
    ]
    signatures = "".join(f"\n{name}: `{text}`\n" for name, text in task.annotations().get("signature", {}).items())
    results = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    if not scores:
        results = "The data was not at hand, so there are none."
    example = f"```sh\n{usage}\n```"
    if published:
        example = f'```python\nFOLDER = "path/to/this/folder"\n{published.usage}\n```'
    return (
        f"---\n{yaml.safe_dump(metadata)}---\n\n# {_literal(title)}\n\n"
        f"{MARK}: {_literal(os.path.basename(base))}, trained for {source.step} steps on {_literal(named('train'))}"
        f"{', then averaged' if source.inputs else ''}.\n\n"
        f"## Scores\n\n{results}\n{signatures}\n## Use\n\n{example}\n"
    )


def _literal(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|#&!])", r"\\\1", " ".join(text.split()))
