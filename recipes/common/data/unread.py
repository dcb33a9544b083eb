"""The columns of a table that hold text which a task does not read."""

from collections.abc import Collection, Mapping

_SAMPLE = 100


class UnreadColumns:
    """Looks at the first rows of a table."""

    def __init__(self) -> None:
        self._rows = 0
        self._names: dict[str, None] = {}

    def see(self, row: Mapping[str, object], read: Collection[str]) -> None:
        self._rows += 1
        if self._rows <= _SAMPLE:
            texts = (name for name, cell in row.items() if isinstance(cell, str) and any(map(str.isalpha, cell)))
            self._names |= dict.fromkeys(name for name in texts if name not in read)

    def describe(self) -> str:
        """To follow the name of the table's format."""
        return f"; text columns left out: {', '.join(self._names)}" if self._names else ""
