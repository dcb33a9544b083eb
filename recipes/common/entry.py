"""The functions that Hydra calls for each job."""

import gc
import logging
import signal
from collections.abc import Callable
from typing import TypeVar

from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from ...core.errors import InputError
from ...core.training.signals import also_stopping_on
from .averaging_config import resolve_averaging
from .cli import sweep
from .cli.console import is_first_rank, our_messages_only, print_error, write_utf8
from .cli.job import Ending, Job
from .launch import error_message
from .recipe import Build, BuildTask, TaskT
from .run.folder import RunFolder
from .run.origin import Origin, resolve
from .run.tracking import check_wandb
from .run.trained import resolve_model
from .schema import Config, ConfigT

log = logging.getLogger(__name__)

Input = TypeVar("Input")


def run_training(task: str, schema: type[Config], composed: DictConfig, build: BuildTask) -> float:
    def work(job: Job) -> Ending:
        origin = resolve(schema, composed, job)
        check_wandb(origin.config.wandb)
        # Imported only now, so that a wrong key or path is reported without waiting for torch.
        from .jobs.train import train

        return train(origin, job, build)

    return _run(task, work)


def run_averaging(task: str, schema: type[Config], composed: DictConfig, build: BuildTask) -> float:
    def work(job: Job) -> Ending:
        origin, runs = resolve_averaging(schema, composed, job)
        check_wandb(origin.config.wandb)
        from .jobs.average import average

        return average(origin, runs, job, build)

    return _run(task, work)


def run_evaluation(task: str, schema: type[Config], composed: DictConfig, build: BuildTask) -> float:
    def work(job: Job) -> Ending:
        config, checkpoint = resolve_model(schema, composed, job)
        check_wandb(config.wandb)
        from .jobs.evaluate import evaluate_model

        return evaluate_model(Origin(config, RunFolder(job.folder.resolve()), None), checkpoint, job, build)

    return _run(task, work)


def run_inference(
    task: str,
    schema: type[ConfigT],
    composed: DictConfig,
    build: Build[TaskT],
    read: Callable[[ConfigT], Input],
    write: Callable[[TaskT, ConfigT, Input], None],
) -> float:
    """``read`` checks the input before the model is loaded. ``write`` has stdout to itself."""

    def work(job: Job) -> Ending:
        config, checkpoint = resolve_model(schema, composed, job)
        given = read(config)
        import torch

        from ...core.training.precision import Precision
        from ...core.training.ranks import pick_device
        from .jobs.infer import load_task

        loaded = load_task(config, checkpoint, build, (), pick_device(config.trainer.device))
        log.info("%s", "\n".join(loaded.describe()))
        write_utf8()
        if not config.dry_run:
            with torch.no_grad(), Precision(loaded.model, config.trainer.precision).autocast():
                write(loaded, config, given)
        return Ending("finished")

    return _run(task, work)


def _run(task: str, work: Callable[[Job], Ending]) -> float:
    """Returns the validation score. In a sweep a failure gives NaN, and the other jobs go on."""
    job = Job.current(task)
    # A launcher that handles a scheduler's warning, to requeue the job, gets it once the run has saved.
    warnings = [n for n in signal.Signals if n.name in ("SIGUSR1", "SIGUSR2") and callable(signal.getsignal(n))]
    with our_messages_only(), also_stopping_on(warnings):
        if job.sweep is not None:
            log.info("\nJob %d: %s", job.number, " ".join(f"{key}={value}" for key, value in job.settings().items()))
        try:
            ending = work(job)
        except BrokenPipeError:  # as with "| head"
            ending = Ending("failed: the output was closed", exit_code=1)
        except (InputError, OSError, OmegaConfBaseException) as error:
            message = error_message(error)
            print_error(message)
            ending = Ending(f"failed: {message.splitlines()[0][:80]}", exit_code=1)
        except Exception as error:
            if job.sweep is None:
                raise
            log.exception("Job %d failed.", job.number)
            ending = Ending(f"failed: {type(error).__name__}", exit_code=1)
        finally:
            if job.timestamped:
                RunFolder(job.folder).remove_if_empty()
    if is_first_rank():
        sweep.record(job, ending)
    if job.sweep is not None:
        gc.collect()  # the job's model refers to itself, and must be gone before the next is built
    if ending.exit_code - 128 in warnings:
        signal.raise_signal(ending.exit_code - 128)
    # An exit ends a whole sweep, which is right for a signal and wrong for one job's failure.
    if ending.exit_code > (0 if job.sweep is None else 1):
        raise SystemExit(ending.exit_code)
    return ending.score
