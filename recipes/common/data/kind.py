"""What tools/check_data.py must know of one task's data."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .corpus import Reading


@dataclass(frozen=True)
class DataKind:
    #: Its line in the advice on --columns.
    columns: str
    #: From a file and the tool's flags, whose ``columns`` is a dict: whether they call for this kind, and its examples.
    is_meant: Callable[[Path, Namespace], bool]
    read: Callable[[Path, Namespace], Reading[Any]]
    #: An example as JSON.
    row: Callable[[Any], dict[str, object]]
    #: Lines about all examples.
    describe: Callable[[Sequence[Any]], Iterator[str]]
    #: A histogram's title -> an example's size.
    sizes: Mapping[str, Callable[[Any], float]]
    #: What should not repeat, such as "the id" -> that of an example.
    keys: Mapping[str, Callable[[Any], object]]
    #: Each text of an example, under its FILE:LINE.
    texts: Callable[[Any], Sequence[tuple[str, str]]]
    add_flags: Callable[[ArgumentParser], None] = lambda parser: None
    #: A config key, as the reader's errors name it -> its flag.
    flags: Mapping[str, str] = field(default_factory=dict)
