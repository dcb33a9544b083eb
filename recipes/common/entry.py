"""The functions that Hydra calls for each job."""

import logging
from collections.abc import Callable

from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from ...core.errors import InputError
from . import sweep
from .averaging_config import resolve_averaging
from .console import is_first_rank, our_messages_only, print_error
from .job import Ending, Job
from .launch import error_message
from .origin import resolve
from .recipe import BuildTask
from .run_folder import RunFolder
from .schema import Config
from .tracking import check_wandb

log = logging.getLogger(__name__)


def run_training(task: str, schema: type[Config], composed: DictConfig, build: BuildTask) -> float:
    def work(job: Job) -> Ending:
        origin = resolve(schema, composed, job)
        check_wandb(origin.config.wandb)
        # Imported only now, so that a wrong key or path is reported without waiting for torch.
        from .training import train

        return train(origin, job, build)

    return _run(task, work)


def run_averaging(task: str, schema: type[Config], composed: DictConfig, build: BuildTask) -> float:
    def work(job: Job) -> Ending:
        origin, runs = resolve_averaging(schema, composed, job)
        check_wandb(origin.config.wandb)
        from .averaging import average

        return average(origin, runs, job, build)

    return _run(task, work)


def _run(task: str, work: Callable[[Job], Ending]) -> float:
    """Returns the validation score. In a sweep a failure gives NaN, and the other jobs go on."""
    job = Job.current(task)
    with our_messages_only():
        if job.sweep is not None:
            log.info("\nJob %d: %s", job.number, " ".join(f"{key}={value}" for key, value in job.settings().items()))
        try:
            ending = work(job)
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
    # An exit ends a whole sweep, which is right for a signal and wrong for one job's failure.
    if ending.exit_code > (0 if job.sweep is None else 1):
        raise SystemExit(ending.exit_code)
    return ending.score
