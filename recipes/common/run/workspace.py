"""What a job holds while it runs: its ranks, its locked folder and its W&B run."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from ....core.errors import InputError, located
from ....core.training.ranks import on_rank_zero, pick_device, process_group
from ..cli.job import Job
from ..cli.overrides import argument
from .folder import RunFolder
from .origin import JobSpec
from .tracking import Tracker


@contextmanager
def workspace(origin: JobSpec, job: Job) -> Iterator[tuple[torch.device, Tracker]]:
    with located("trainer."):
        device = pick_device(origin.config.trainer.device)
    with process_group(device), ExitStack() as held:
        # Each rank has named a folder after its own clock. The first rank's is the run's.
        origin.folder = RunFolder(on_rank_zero(lambda: origin.folder.path))
        if job.timestamped and origin.source == job.folder.resolve():
            origin.source = origin.folder.path
        on_rank_zero(lambda: _claim(origin, job, held))
        in_sweep = " ".join([f"#{job.number}", *(f"{key}={value}" for key, value in job.settings().items())])
        tracker = Tracker(origin.folder.path, in_sweep if job.sweep else origin.folder.path.name, job.sweep)
        try:
            yield device, tracker
        except BaseException as error:
            tracker.exit_code = 1
            # A job that fails while it is set up must still show in its sweep's W&B group.
            if isinstance(error, Exception) and job.sweep and not tracker.started and not origin.config.dry_run:
                tracker.start(origin.config)
            raise
        finally:
            tracker.finish()


def _claim(origin: JobSpec, job: Job, held: ExitStack) -> None:
    if not origin.config.dry_run:
        held.enter_context(origin.folder.locked())
        if not origin.in_place and (folder := origin.folder).is_used():
            way_on = f", or continue it with {argument('resume', folder.path)}" if folder.checkpoints.is_dir() else "."
            key = "hydra.run.dir" if job.sweep is None else "hydra.sweep.dir"
            raise InputError(f"{folder.path} already holds a run. Choose another {key}{way_on}")
        if origin.needs_new_identity:
            origin.folder.identity.unlink(missing_ok=True)
