"""A recipe's commands, and the functions that Hydra calls for each of their jobs."""

import gc
import logging
import math
import signal
from collections.abc import Callable, Sequence
from dataclasses import make_dataclass, replace
from functools import partial

from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from ...core.errors import InputError
from ...core.training.signals import also_stopping_on
from .cli import presets
from .cli.console import our_messages_only, print_error
from .cli.job import Job, JobResult
from .launch import error_message, launch
from .recipe import Recipe
from .run import sweep
from .run.folder import RunFolder
from .run.origin import training_origin
from .run.trained import averaging_origin, model_origin
from .schema import AveragingKeys, Config, EvaluationKeys

log = logging.getLogger(__name__)


def run_command(recipe: Recipe, job: str, argv: Sequence[str] | None = None) -> int:
    """Train, average, evaluate, or the recipe's inference, from its command line. Returns the exit status."""
    primary, schema = _declare_training(recipe) if job == "train" else _declare(recipe, job)

    def main(composed: DictConfig) -> float:
        if job == "train":
            return _run(recipe.name, partial(_train, recipe, composed))
        return _run(recipe.name, partial(_use_trained, recipe, job, schema, composed))

    main.__module__ = f"frostline.recipes.{recipe.name}.{job}"  # Hydra names the job after it
    return launch(primary, schema, main, argv, partial(sweep.conclude, recipe))


def _declare_training(recipe: Recipe) -> tuple[str, type[Config]]:
    """A task without a primary config in conf/ gets the shared one."""
    if not (presets.SHIPPED / f"{recipe.name}.yaml").exists():
        primary = {"defaults": [f"{recipe.name}_schema", "_self_", {"schedule": "linear"}, "train"]}
        ConfigStore.instance().store(recipe.name, primary, package="_global_")
    return recipe.name, recipe.schema


def _declare(recipe: Recipe, job: str) -> tuple[str, type[Config]]:
    """The primary config and the schema of a job that trains nothing."""
    primary = f"{recipe.name}_{job}"
    keys: type
    keys, base = (AveragingKeys, "job_average") if job == "average" else (EvaluationKeys, "job_evaluate")
    texts = {"app_name": recipe.name, "footer": ", ".join(recipe.schema.inference_keys())}
    if recipe.inference and job == recipe.inference.name:
        keys = recipe.inference.keys
        base = "job_infer"
        texts["header"] = recipe.inference.help
    groups = [{group: preset} for group, preset in recipe.presets.items()]
    defaults = [f"{primary}_schema", "launch", *groups, base, "_self_"]
    ConfigStore.instance().store(primary, {"defaults": defaults, "hydra": {"help": texts}}, package="_global_")
    return primary, make_dataclass(primary, [], bases=(recipe.schema, keys))


def _train(recipe: Recipe, composed: DictConfig, job: Job) -> JobResult:
    origin = training_origin(recipe.schema, composed, job)
    # Each job is imported only now, so that a wrong key or path is reported without waiting for torch.
    from .jobs.train import train

    return replace(train(origin, job, recipe), wandb=origin.config.wandb)


def _use_trained(recipe: Recipe, name: str, schema: type[Config], composed: DictConfig, job: Job) -> JobResult:
    if name == "average":
        origin, runs = averaging_origin(schema, composed, job)
        from .jobs.average import average

        return replace(average(origin, runs, job, recipe), wandb=origin.config.wandb)
    use = None if name == "evaluate" else recipe.inference
    origin = model_origin(schema, composed, job, reads_corpus=use is None)
    if use is None:
        from .jobs.evaluate import evaluate_model

        return replace(evaluate_model(origin, job, recipe), wandb=origin.config.wandb)
    given = use.read(origin.config)
    from .jobs.infer import infer

    return infer(origin, recipe, lambda model: use.write(model, origin.config, given))


def _run(task: str, work: Callable[[Job], JobResult]) -> float:
    """Returns the validation score. In a sweep a failure gives none, and the other jobs go on."""
    job = Job.current(task)
    # A launcher that handles a scheduler's warning, to requeue the job, gets it once the run has saved.
    warnings = [n for n in signal.Signals if n.name in ("SIGUSR1", "SIGUSR2") and callable(signal.getsignal(n))]
    with our_messages_only(), also_stopping_on(warnings):
        if job.sweep is not None:
            log.info("\nJob %d: %s", job.number, " ".join(f"{key}={value}" for key, value in job.settings().items()))
        try:
            ending = work(job)
        except BrokenPipeError:  # as with "| head"
            ending = JobResult("failed: the output was closed", exit_code=1)
        except (InputError, OSError, OmegaConfBaseException) as error:
            message = error_message(error)
            print_error(message)
            ending = JobResult(f"failed: {message.splitlines()[0][:80]}", exit_code=1)
        except Exception as error:
            if job.sweep is None:
                raise
            log.exception("Job %d failed.", job.number)
            ending = JobResult(f"failed: {type(error).__name__}", exit_code=1)
        finally:
            if job.timestamped:
                RunFolder(job.folder).remove_if_empty()
    sweep.record(job, ending)
    if job.sweep is not None:
        gc.collect()  # the job's model refers to itself, and must be gone before the next is built
    if (stopping_signal := ending.exit_code - 128) in warnings:
        signal.raise_signal(stopping_signal)
    # An exit ends a whole sweep, which is right for a signal and wrong for one job's failure.
    if ending.exit_code > (0 if job.sweep is None else 1):
        raise SystemExit(ending.exit_code)
    return job.no_score if math.isnan(ending.score) else ending.score
