"""A stored config as plain YAML. Nothing in it is ever interpolated."""

import re
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from ....core.errors import InputError


class _Loader(yaml.SafeLoader):  # type: ignore[misc]
    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):  # a few lines of them can stand for gigabytes
            raise yaml.YAMLError("it has an alias, which no stored config does")
        return super().compose_node(parent, index)


class _Dumper(yaml.SafeDumper):  # type: ignore[misc]
    pass


# As on the command line, 1e-4 is a number.
for _side in (_Loader, _Dumper):
    _side.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), "-+0123456789")


def dump(values: object) -> str:
    return str(yaml.dump(values, Dumper=_Dumper, allow_unicode=True, sort_keys=False))


@lru_cache(16)
def _parsed(text: bytes) -> object:
    return yaml.load(text, _Loader)


def read_yaml(file: Path) -> dict[str, Any]:
    try:
        content = deepcopy(_parsed(file.read_bytes()))
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{file} is not valid YAML: {error}") from None
    if not isinstance(content, dict) or "trainer" not in content:
        raise InputError(f"{file} is not the config of a run. Each checkpoint has a copy to restore it from.")
    return content
