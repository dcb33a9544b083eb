"""The label of each of a classifier's outputs, and whether its starting weights bring that head."""

import ast
import json
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from transformers import AutoConfig

from ...core.errors import InputError, some
from ..common.config import settings
from ..common.data.corpus import Corpus
from ..common.models import peft
from ..common.models.source import CONFIG, Source
from ..common.schema import Config
from .corpus import Texts
from .data import Example
from .labels import label_key

SINGLE_LABEL = "single_label_classification"
MULTI_LABEL = "multi_label_classification"
#: The modules that PEFT saves whole for a classifier.
_SAVED_HEAD = re.compile(r"(classifier|score|classification_head)\.(\w+\.)?weight")


@dataclass(frozen=True)
class Head:
    labels: Sequence[str]
    #: True where the pretrained model has no such head. An adapter may bring it.
    is_new: bool
    problem_type: str = SINGLE_LABEL


def known_labels(config: Config, source: Source, splits: Collection[str]) -> list[str]:
    """Those of the starting weights' head, if it has one that can be kept."""
    known = _adapters_labels(config, source) or _labels_of(_heads_config(config, source))
    starts_anew = "train" in splits and not (source.run and source.run.continued)
    splits_a_class = len(set(map(label_key, known))) < len(known)
    return [] if starts_anew and splits_a_class else known


def choose_head(config: Config, source: Source, corpus: Corpus[Example]) -> Head:
    examples = corpus.splits.get("train") or [example for split in corpus.splits.values() for example in split]
    found = {example.target for example in examples}
    declared = list(corpus.classes) if isinstance(corpus, Texts) and found <= set(corpus.classes) else []
    known = known_labels(config, source, corpus.splits)
    stored = _heads_config(config, source)
    kind = MULTI_LABEL if stored.problem_type == MULTI_LABEL else SINGLE_LABEL
    if size := _adapters_head_size(config, source):
        if not (labels := known if len(known) == size and found <= set(known) else _numbered(found, declared, size)):
            raise InputError(
                f"init: the head in {config.init} has {size} outputs, and nothing says which of them is which label "
                f"({some(sorted(found), 8)}). Put a {CONFIG} with its id2label there, or start a new head with "
                "'keymap.skip=[head]'."
            )
        return Head(labels, True, kind if labels == _labels_of(stored) else SINGLE_LABEL)
    known = [] if _adapters_labels(config, source) else known  # they are of the head that is skipped
    if known and (found <= set(known) or (source.run and source.run.continued)):
        return Head(known, False, kind)
    is_unnamed = known == [f"LABEL_{number}" for number in range(len(known))]
    if known and is_unnamed and (labels := _numbered(found, declared, len(known))):
        return Head(labels, False, kind)
    if "train" in corpus.splits:
        return Head([label for label in declared if label in found] or _by_number(found) or sorted(found), True)
    if not known:
        fault = "gives a score and not a class" if _is_classifier(stored) else "has no head for this task yet"
        raise InputError(f"{source.name} {fault}. Train it, and name that run with run=.")
    return Head(known, False, kind)


def _numbered(found: Collection[str], declared: list[str], size: int) -> list[str]:
    """The labels of a head with ``size`` unnamed outputs, where the data gives their order."""
    if declared:
        return declared if len(declared) == size else []
    if set(found) <= set(from_zero := [str(number) for number in range(size)]):
        return from_zero
    return _by_number(found) if len(found) == size else []


def _by_number(labels: Collection[str]) -> list[str]:
    """Empty unless all are whole numbers."""
    is_numeric = all(re.fullmatch(r"-?\d+", label) for label in labels)
    return sorted(sorted(labels), key=int) if is_numeric else []


def _heads_config(config: Config, source: Source) -> Any:
    """The config of the model that the starting weights come from."""
    if source.run:
        return Source(source.run.config["model"]["name"], source.run).load(AutoConfig)
    if config.init and Path(config.init, CONFIG).is_file() and not peft.is_adapter(Path(config.init)):
        return Source(config.init).load(AutoConfig)
    return source.load(AutoConfig)


def _is_classifier(stored: Any) -> bool:
    return "ForSequenceClassification" in str(stored.architectures)


def _labels_of(stored: Any) -> list[str]:
    if not _is_classifier(stored) or stored.problem_type == "regression" or stored.num_labels < 2:
        return []
    return [str(stored.id2label[number]) for number in sorted(stored.id2label)]


def _adapter(config: Config, source: Source) -> Path | None:
    return Path(config.init) if config.init and not source.run and peft.is_adapter(Path(config.init)) else None


def _adapters_head_size(config: Config, source: Source) -> int:
    """0 unless an adapter brings the head."""
    if (folder := _adapter(config, source)) is None or "head" in settings.selectors(config.keymap.skip):
        return 0
    return min((len(t) for name, t in peft.read_adapter(folder).items() if _SAVED_HEAD.fullmatch(name)), default=0)


def _adapters_labels(config: Config, source: Source) -> list[str]:
    """From a config.json beside it, or from the card of one of our exports."""
    if (folder := _adapter(config, source)) is None:
        return []
    names: Any = {}
    with suppress(OSError, ValueError, SyntaxError, IndexError):
        names = ast.literal_eval(re.findall(r"id2label=(\{.*\})", (folder / "README.md").read_text("utf-8"))[0])
    with suppress(OSError, ValueError, KeyError, TypeError):
        names = {int(number): name for number, name in json.loads((folder / CONFIG).read_bytes())["id2label"].items()}
    return [str(names[number]) for number in sorted(names)]
