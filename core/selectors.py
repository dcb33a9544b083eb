"""The selector language: dotted segments with ``*``, ``**`` and slices, matched against names."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from .errors import InputError, nearest, some

Selectors = str | Iterable[str]
_WRAPPED = [(), ("module",), ("_orig_mod",), ("module", "_orig_mod"), ("_orig_mod", "module")]
_SLICE = re.compile(r"(-?\d+)?:(-?\d+)?(?::(-?[1-9]\d*)?)?")


def as_selectors(selectors: Selectors) -> list[str]:
    listed = list(selectors) if isinstance(selectors, Iterable) and not isinstance(selectors, str) else [selectors]
    for selector in listed:
        if not isinstance(selector, str):
            raise InputError(f"A selector is text such as 'encoder.layers.0:4', not {selector!r}.")
        if not all(selector.split(".")):
            raise InputError(f"The selector {selector!r} has an empty segment. Write it like 'encoder.layers.0'.")
    return listed


@dataclass
class _Node:
    children: dict[str, "_Node"] = field(default_factory=dict)
    #: The tensor names that lie under it, by their place in the tree's ``names``.
    indices: list[int] = field(default_factory=list)


class NameTree:
    """Tensor names to select from.

    ``parts`` maps the start of a selector to the path it stands for. ``modules`` adds paths that hold no
    tensor, so that a slice counts an activation between two layers as Python would.
    """

    def __init__(
        self, names: Iterable[str], parts: Mapping[str, str] | None = None, modules: Iterable[str] = ()
    ) -> None:
        self.names = list(names)
        self.parts = dict(parts or {})
        # The keys of a file may still carry the wrappers that it was saved under.
        self._starts = [()] if modules else _WRAPPED
        self._root = _Node(indices=list(range(len(self.names))))
        for index, name in enumerate([*self.names, *filter(None, modules)]):
            node = self._root
            for segment in name.split("."):
                node = node.children.setdefault(segment, _Node())
                if index < len(self.names):
                    node.indices.append(index)

    def find(self, selector: str) -> list[str]:
        """The names that ``selector`` matches, in their own order. May be empty."""
        return [self.names[index] for index in sorted(self._indices(selector))]

    def select(self, selectors: Selectors) -> list[str]:
        """The names that any selector matches. One that matches nothing is an error."""
        chosen: set[int] = set()
        for selector in as_selectors(selectors):
            if not (found := self._indices(selector)):
                raise InputError(f"{selector!r} matches no tensor.{self.advice(selector)}")
            chosen |= found
        return [self.names[index] for index in sorted(chosen)]

    def part_of(self, name: str) -> str | None:
        """The narrowest declared part that holds ``name``."""
        inside = [part for part, path in self.parts.items() if f"{name}.".startswith(f"{path}.")]
        return max(inside, key=lambda part: len(self.parts[part]), default=None)

    def advice(self, selector: str) -> str:
        """Sentences that help with a selector that matched nothing."""
        near = next((guess for guess in self._guesses(selector) if self.find(guess)), None)
        text = f" Did you mean {near!r}?" if near else ""
        segments = selector.split(".")
        for length in range(len(segments) - 1, 0, -1):
            stem = ".".join(segments[:length])
            children = self._children(stem)
            if children and "*" not in stem:
                text += f" {stem!r} has: {some(children, 12)}."
                break
        return f"{text}\nParts: {some(self.parts or self._root.children, 12)}."

    def _nodes(self, selector: str) -> Iterator[_Node]:
        part = max((part for part in self.parts if f"{selector}.".startswith(f"{part}.")), key=len, default="")
        segments = (self.parts.get(part, "") + selector.removeprefix(part)).split(".")
        return (node for start in self._starts for node in _walk(self._root, [*start, *segments]))

    def _indices(self, selector: str) -> set[int]:
        return {index for node in self._nodes(selector) for index in node.indices}

    def _children(self, selector: str) -> list[str]:
        return list(dict.fromkeys(name for node in self._nodes(selector) for name in node.children))

    def _guesses(self, selector: str) -> Iterator[str]:
        repaired: list[str] = []
        for segment in selector.split("."):
            known = self._children(".".join(repaired)) if repaired else [*self.parts, *self._root.children]
            if segment not in known and not re.search(r"[*:]|^-?\d+$", segment):
                segment = nearest(segment, known) or segment
            repaired.append(segment)
        yield ".".join(repaired)
        yield f"**.{selector.removeprefix('*.')}"
        yield f"**.{selector}*"


def _walk(node: _Node, segments: Sequence[str]) -> Iterator[_Node]:
    if not segments:
        yield node
    elif segments[0] == "**":
        yield from _walk(node, segments[1:])
        for child in node.children.values():
            yield from _walk(child, segments)
    else:
        for name in _matching(node.children, segments[0]):
            yield from _walk(node.children[name], segments[1:])


def _matching(names: Collection[str], segment: str) -> list[str]:
    if segment in names:
        return [segment]
    numbers = range(max((int(name) + 1 for name in names if name.isdecimal()), default=0))
    if bounds := _SLICE.fullmatch(segment):
        chosen = numbers[slice(*(int(bound) if bound else None for bound in bounds.groups()))]
        return [name for name in names if name.isdecimal() and int(name) in chosen]
    if re.fullmatch(r"-[1-9]\d*", segment):
        return [name for name in names if name == str(len(numbers) + int(segment))]
    return [name for name in names if fnmatchcase(name, segment)]


def cover(names: Collection[str], everything: Iterable[str]) -> list[str]:
    """The shortest selectors that match ``names`` and nothing else of ``everything``."""

    def stems(name: str) -> list[str]:
        segments = name.split(".")
        return [".".join(segments[: length + 1]) for length in range(len(segments))]

    chosen = set(names)
    taken = {stem for name in everything if name not in chosen for stem in stems(name)}
    return list(dict.fromkeys(next((stem for stem in stems(name) if stem not in taken), name) for name in names))


def layer_depths(names: Sequence[str]) -> dict[str, int]:
    """Each name's layer, counted from 0 at the input, for names in model order.

    A layer is a numbered child, or any child where none is numbered. What comes before the first
    layer (a stem) is a layer of its own; what follows a layer (a final norm) belongs to it.
    """
    paths = [name.split(".") for name in names]
    columns = list(zip(*(path[:-1] for path in paths), strict=False))
    shared = next((i for i, column in enumerate(columns) if len(set(column)) > 1), len(columns))
    numbered = [next((i for i in range(shared, len(p)) if p[i].isdecimal()), None) for p in paths]
    if all(index is None for index in numbered):
        numbered = [shared if len(path) > shared + 1 else None for path in paths]
    layers: dict[tuple[str, ...], int] = {}
    layer: tuple[str, ...] = ()
    depths = {}
    for name, path, index in zip(names, paths, numbered, strict=True):
        if index is not None:
            layer = tuple(path[: index + 1])
        depths[name] = layers.setdefault(layer, len(layers))
    return depths
