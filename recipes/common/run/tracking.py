"""The W&B mirror of a run. It never prompts, and its failure never stops training."""

import hashlib
import logging
import os
import secrets
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ....core.errors import InputError, located, require_choice, require_int
from ..cli.console import is_first_rank
from ..cli.keys import flatten
from ..config.values import plain
from ..schema import Config, WandbConfig
from .folder import RunFolder

log = logging.getLogger(__name__)

_TIMEOUTS: dict[str, Any] = {"init_timeout": 20, "finish_timeout": 120}
#: Left to itself W&B also takes the terminal's output, the command line, the host, the git state and the code.
_PRIVATE: dict[str, Any] = {
    "console": "off",
    "host": "",
    "save_code": False,
    "disable_git": True,
    "x_disable_meta": True,
    "x_save_requirements": False,
}


def check_wandb(config: WandbConfig) -> None:
    with located("wandb."):
        require_choice("mode", config.mode, ["auto", "online", "offline", "disabled"])
        require_int("samples", config.samples, 0)
        if not 0 < len(config.project) <= 128 or set(config.project) & set("/\\#?%:"):
            raise InputError(f"project takes 1 to 128 characters, none of / \\ # ? % :, so not {config.project!r}.")
        if any(not 0 < len(tag) <= 64 for tag in config.tags):
            raise InputError("tags take 1 to 64 characters each.")


class Tracker:
    """Does nothing until ``start``, on other ranks than the first, and after any failure."""

    def __init__(self, folder: Path, name: str, sweep: Path | None) -> None:
        self._folder = folder
        self._name = name
        self._sweep = sweep
        self._run: Any = None
        self._failed = False
        self.started = False
        self.exit_code = 0

    def start(self, config: Config) -> None:
        self.open(config.wandb, plain(config))

    def open(self, options: WandbConfig, config: Mapping[str, Any]) -> None:
        self.started = True
        self._options = options
        self._config = config
        mode = os.environ.get("WANDB_MODE", "auto") if options.mode == "auto" else options.mode
        if mode == "disabled" or not is_first_rank():
            return
        with self._guard():
            self._run = self._init("offline") if mode in ("offline", "dryrun") else self._online_if_possible(mode)
            # W&B drops rows whose own step goes back, as it would after a resume. Ours is a metric.
            self._run.define_metric("step")
            self._run.define_metric("*", step_metric="step")
            if not self._run.offline:
                log.info("W&B: %s", self._run.url)

    def log(self, row: Mapping[str, float]) -> None:
        if self._run is not None and not self._failed:
            with self._guard():
                self._run.log(dict(row))

    def summarise(self, results: Mapping[str, Any], predictions: Mapping[str, Sequence[Mapping[str, Any]]]) -> None:
        scores = flatten({model: results.get(model) or {} for model in ("before", "plain", "after")}, separator="/")
        most = self._options.samples
        samples = [{"split": split, **row} for split, rows in predictions.items() for row in _evenly(rows, most)]
        self.add_summary(
            scores | {key: results[key] for key in ("steps", "train_seconds", "checkpoint")}, samples=samples
        )

    def add_summary(self, values: Mapping[str, Any], **tables: Sequence[Mapping[str, Any]]) -> None:
        if self._run is None:
            return
        with self._guard():
            import wandb

            self._run.summary.update(values)
            for name, rows in tables.items():
                if columns := list[Any](dict.fromkeys(key for row in rows for key in row)):
                    self._run.summary[name] = wandb.Table(columns, [[row.get(key) for key in columns] for row in rows])

    def finish(self) -> None:
        run = self._run
        self._run = None
        if run is not None:
            with self._guard():
                offline = run.offline
                files = Path(run.dir).parent
                run.finish(exit_code=self.exit_code)
                if offline:
                    log.info("W&B ran offline. To upload this run: wandb sync %s", shlex.quote(str(files)))
        if self._failed:
            _drop_service()

    def _online_if_possible(self, mode: str) -> Any:
        import wandb

        try:
            wandb.setup(wandb.Settings(silent=True))
            if wandb.login(prompt=False, verify=False):
                return self._init("online")
        except Exception as error:
            log.warning("W&B cannot go online (%s), so it runs offline.", _reason(error))
            # The service holds on to the id of a run that it could not start, and may be another process's.
            _drop_service()
            with suppress(Exception):
                return self._init("offline")
            return self._init("offline", secrets.token_hex(6))
        if mode == "online":
            log.warning("W&B has no credentials, so it runs offline. 'wandb login' stores them.")
        return self._init("offline")

    def _init(self, mode: Any, other_id: str = "") -> Any:
        import wandb

        options = self._options
        group = None
        if self._sweep is not None:
            group = f"{self._sweep.name[:100]}-{hashlib.sha256(os.fsencode(self._sweep.resolve())).hexdigest()[:6]}"
        run_id, group = self._identity(group)
        return wandb.init(
            mode=mode,
            id=other_id or run_id,
            resume="allow",  # offline too, or the legs of a run would not be synced into one
            reinit="create_new",
            dir=self._folder,
            project=options.project,
            entity=options.entity,
            name=options.name or self._name[:128],
            group=options.group or group or None,
            tags=options.tags or None,
            config=dict(self._config),
            allow_val_change=True,
            settings=wandb.Settings(silent=True, **_PRIVATE, **_TIMEOUTS),
        )

    def _identity(self, group: str | None) -> list[str]:
        """The run's id and group, which a resume in the same folder finds again."""
        file = RunFolder(self._folder).identity
        if not file.exists() or len(file.read_text("utf-8").split("\n")) != 3:
            file.parent.mkdir(exist_ok=True)
            file.write_text(f"{secrets.token_hex(6)}\n{group or ''}\n", "utf-8")
        return file.read_text("utf-8").split("\n")[:2]

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._failed = True
            log.warning("W&B failed (%s). The run goes on; metrics.jsonl has every figure.", _reason(error))


def log_ranking(options: WandbConfig, sweep: Path, rows: Sequence[Mapping[str, Any]], verdict: str) -> None:
    """As one more run in the sweep's group."""
    tracker = Tracker(sweep, "ranking", sweep)
    tracker.open(replace(options, name=None), {})
    tracker.add_summary({"verdict": verdict}, ranking=rows)
    tracker.finish()


def _evenly(rows: Sequence[Mapping[str, Any]], most: int) -> list[Mapping[str, Any]]:
    count = min(most, len(rows))
    return [rows[index * len(rows) // count] for index in range(count)]


def _reason(error: Exception) -> str:
    return str(error).partition("\n")[0][:100] or type(error).__name__


def _drop_service() -> None:
    """Left to the interpreter's exit, a dead service would be reported with a traceback."""
    with suppress(Exception, SystemExit):
        import wandb

        wandb.teardown()
