"""The function that Hydra calls for each training job."""

import logging

from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from ...core.errors import InputError
from . import sweep
from .console import is_first_rank, our_messages_only, print_error
from .job import Ending, Job
from .launch import error_message
from .origin import resolve
from .recipe import BuildTask
from .run_folder import RunFolder
from .schema import Config
from .tracking import check_wandb

log = logging.getLogger(__name__)


def run_job(task: str, schema: type[Config], composed: DictConfig, build: BuildTask) -> float:
    """Returns the validation score. In a sweep a failure gives NaN, and the other jobs go on."""
    job = Job.current(task)
    with our_messages_only():
        if job.sweep is not None:
            log.info("\nJob %d: %s", job.number, " ".join(f"{key}={value}" for key, value in job.settings().items()))
        try:
            origin = resolve(schema, composed, job)
            check_wandb(origin.config.wandb)
            # Imported only now, so that a wrong key or path is reported without waiting for torch.
            from .training import train

            ending = train(origin, job, build)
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
