"""A run's folder: its lock, config, metrics, predictions and results."""

import json
import logging
import math
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ....core.errors import InputError
from ....core.storage import store
from ....core.storage.atomic import replacing
from ....core.storage.stored import Checkpoint, DamagedError
from ..config.migration import migrate_results
from ..config.saved import CONFIG, SourceRun

log = logging.getLogger(__name__)

_LOCK = ".lock"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / CONFIG
        self.metrics = path / "metrics.jsonl"
        self.results = path / "results.json"
        self.checkpoints = path / "checkpoints"
        self.predictions = path / "predictions"
        self.averaged = path / "averaged"
        #: The id and the group of its W&B run.
        self.identity = path / "wandb" / "identity.txt"

    def is_used(self) -> bool:
        own = [self.config, self.metrics, self.results, self.checkpoints, self.averaged, *self._predictions()]
        return any(path.exists() for path in own)

    def earlier_average(self, step: int) -> Path:
        """Where the average that was the result at ``step`` goes when the run continues."""
        return self.path / f"averaged-step-{step:08d}"

    def predictions_of(self, split: str, when: str = "after") -> Path:
        return self.predictions / ("" if when == "after" else when) / f"{split}.jsonl"

    def refuse_links(self) -> None:
        """For a run that is not this user's."""
        written = [self.checkpoints, self.predictions_of("test", "before"), self.identity, self.path / _LOCK]
        if outside := [path for path in written if not path.resolve().is_relative_to(self.path)]:
            raise InputError(
                f"{outside[0]} leads out of a run that was made elsewhere, so nothing is written through it. "
                "Continue in a new folder, with hydra.run.dir."
            )

    def _predictions(self) -> list[Path]:
        return [self.predictions_of(split) for split in ("valid", "test")]

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system holds the lock for this process, so a dead process's lock is void."""
        lock = FileLock(self.path / _LOCK, blocking=False)
        try:
            lock.acquire()
        except Timeout:
            fault = f"Another run is using {self.path}."
            raise InputError(f"{fault} Wait for it, or choose another hydra.run.dir.") from None
        try:
            yield
        finally:
            lock.release()

    def remove_if_empty(self) -> None:
        with suppress(OSError):
            if {entry.name for entry in self.path.iterdir()} <= {_LOCK}:
                shutil.rmtree(self.path)

    def any_checkpoint(self) -> SourceRun | None:
        """For what all of a run's checkpoints say alike."""
        for folder in store.list_checkpoints(self.checkpoints):
            with suppress(DamagedError):
                if (stored := SourceRun.open(folder)) and stored.recipe:
                    return stored
        return None

    def last_checkpoint(self) -> Path:
        return store.list_checkpoints(self.checkpoints)[-1]

    def final_checkpoint(self) -> Path:
        """A finished run's result, which is its best on valid. For any other, the last."""
        return store.find_final(self.path) or self.last_checkpoint()

    def newest_intact(self) -> tuple[Path | None, list[Path]]:
        """The checkpoint to resume from, and the damaged ones that are newer."""
        damaged: dict[Path, InputError] = {}
        for folder in reversed(store.list_checkpoints(self.checkpoints)):
            try:
                Checkpoint.open(folder).verify()
            except DamagedError as error:
                damaged[folder] = error
            else:
                for fault in damaged.values():
                    log.warning("%s Resuming from %s.", str(fault).partition(" Use another")[0], folder.name)
                return folder, list(damaged)
        if damaged:
            raise InputError(f"{next(iter(damaged.values()))}\n{self.path} has no intact checkpoint to resume from.")
        return None, []

    def begin(self, config: str, step: int, damaged: Iterable[Path]) -> None:
        """Make the folder describe a run that stands at ``step``."""
        for folder in damaged:
            aside = folder.with_name(f"{folder.name}.damaged")
            while aside.exists():
                aside = aside.with_name(f"{aside.name}.damaged")
            folder.rename(aside)
        if (results := self.read_results()) is not None:
            earlier = self.earlier_average(results["steps"])
            if self.averaged.is_dir() and not earlier.exists():
                self.averaged.rename(earlier)
                results["checkpoint"] = earlier.name
            _write(self.path / f"results-step-{results['steps']:08d}.json", json.dumps(results, indent=2) + "\n")
        for file in (self.results, *self._predictions()):
            file.unlink(missing_ok=True)
        if self.averaged.is_dir():
            shutil.rmtree(self.averaged)
        self.write_config(config)
        lines = self.metrics.read_bytes().splitlines() if self.metrics.exists() else []
        _write(self.metrics, "".join(f"{line.decode()}\n" for line in lines if _step_of(line) <= step))

    def write_config(self, config: str) -> None:
        _write(self.config, config)

    def log(self, row: Mapping[str, float]) -> None:
        with self.metrics.open("a", encoding="utf-8") as file:
            file.write(json.dumps({key: value if math.isfinite(value) else None for key, value in row.items()}) + "\n")

    def finish(self, results: Mapping[str, Any], predictions: Mapping[str, Iterable[Mapping[str, Any]]]) -> None:
        self.write_predictions(predictions, "after")
        _write(self.results, json.dumps(results, indent=2) + "\n")

    def write_predictions(self, predictions: Mapping[str, Iterable[Mapping[str, Any]]], when: str) -> None:
        for split, rows in predictions.items():
            _write(self.predictions_of(split, when), "".join(json_line(row) for row in rows))

    def read_predictions(self, split: str, when: str = "after") -> list[dict[str, Any]]:
        """``split`` may be a named set, as in "test/calls". Empty where none are stored."""
        whole, _, name = split.partition("/")
        file = self.predictions_of(whole, when)
        rows = []
        for number, line in enumerate(file.read_bytes().splitlines() if file.is_file() else [], 1):
            try:
                rows += [{**json.loads(line)}] if line.strip() else []
            except (ValueError, TypeError):
                fault = f"{file}:{number} is damaged."
                raise InputError(f"{fault} Delete that file. evaluate.py makes the predictions again.") from None
        return [row for row in rows if not name or row.get("set") == name]

    def take_starting_predictions(self, other: "RunFolder") -> None:
        for split in ("valid", "test"):
            if (file := other.predictions_of(split, "before")).is_file():
                _write(self.predictions_of(split, "before"), file.read_text("utf-8", "replace"))

    def read_results(self) -> dict[str, Any] | None:
        """None for a run that has not finished, or whose results must be made again."""
        try:
            results = json.loads(self.results.read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        return migrate_results(results) if isinstance(results, dict) else None


def json_line(row: Mapping[str, Any]) -> str:
    # Some readers end a line at these three, which json leaves unescaped.
    breaks = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}
    return json.dumps(row, ensure_ascii=False).translate(breaks) + "\n"


def _step_of(line: bytes) -> float:
    try:
        return int(json.loads(line)["step"])
    except (ValueError, KeyError, TypeError):  # a kill can leave half a line
        return math.inf


def _write(file: Path, text: str) -> None:
    with replacing(file) as draft:
        draft.write_text(text, "utf-8", errors="backslashreplace")
