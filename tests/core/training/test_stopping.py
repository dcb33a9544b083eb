"""Signals around a validation, and patience."""

import os
import signal

import pytest
import torch

from frostline.core import FitOptions, build_optimizer, fit, load_checkpoint

from toy import Toy


def run(folder, scores, signal_at=None, **options):
    """``scores`` are the validations', by step. The signal comes inside that step."""
    task, rows = Toy(), []
    optimizer = build_optimizer(task.model, torch.optim.SGD, lr=0.1)
    resume = load_checkpoint(folder, task.model, optimizer) if any(folder.glob("step-*")) else None
    done, loss = resume.step if resume else 0, task.loss

    def signalling(batch):
        if done + len(task.seen) + 1 == signal_at:
            os.kill(os.getpid(), signal.SIGTERM)
        return loss(batch)

    task.loss = signalling
    task.scores = lambda totals: {"error": scores[done + len(task.seen) - 1]}
    options = FitOptions(**{"max_steps": len(scores)} | options)
    outcome = fit(task, optimizer, options, folder=folder, resume=resume, log=rows.append)
    return outcome, {row["step"]: row.get("valid/error") for row in rows}


def steps_in(folder):
    return [int(path.name[5:]) for path in sorted(folder.glob("step-*"))]


@pytest.mark.parametrize("grace", [10, 0])
def test_a_signal_costs_no_score_and_not_the_best_checkpoint(tmp_path, monkeypatch, grace):
    monkeypatch.setattr("frostline.core.training.signals.GRACE_SECONDS", grace)
    scores, options = [5, 1, 4, 3, 2], {"save_every": 1, "keep_last": 1, "keep_best": 1}
    first = run(tmp_path, scores, 2, **options)[1]
    second = run(tmp_path, scores, **options)[1]
    assert [*first.items(), *second.items()] == list(enumerate(scores, 1))
    assert (2 in first) == bool(grace)
    assert steps_in(tmp_path) == [2, 5]


def test_a_signals_checkpoint_takes_no_place_among_the_last(tmp_path):
    options = {"save_every": 2, "keep_last": 2, "keep_best": 0}
    run(tmp_path, [1] * 6, 5, **options)
    assert steps_in(tmp_path) == [2, 4, 5]
    run(tmp_path, [1] * 6, **options)
    assert steps_in(tmp_path) == [4, 6]


@pytest.mark.parametrize("stop", [None, 3, 4])
def test_patience_counts_across_a_resume(tmp_path, stop):
    scores = [5, 6, 2, 3, 2.5, 1, 1]
    options = {"patience": 2, "validate_every": 1, "save_every": 99, "keep_last": 1, "keep_best": 0}
    if stop:
        assert not run(tmp_path, scores, stop_at=stop, **options)[0].finished
    outcome = run(tmp_path, scores, **options)[0]
    assert (outcome.step, outcome.finished, outcome.best.name, steps_in(tmp_path)) == (5, True, "step-00000003", [3, 5])
    assert run(tmp_path, scores, **options)[1] == {}
    assert run(tmp_path, scores, **options | {"patience": 3})[0].best is None


@pytest.mark.parametrize("stop", [None, 3])
@pytest.mark.parametrize("save_every", [1, 99])
@pytest.mark.parametrize(
    ("scores", "best"), [([5, 1, 4, 3, 2], 2), ([5, 1, 4, 1, 2], 4), ([5, 1, 4, 3, 1], 5), ([5, 4, 3, 2, 1], 5)]
)
def test_the_best_checkpoint_is_saved_kept_and_named_and_a_tie_goes_to_the_later(
    tmp_path, scores, best, save_every, stop
):
    options = {"validate_every": 1, "save_every": save_every, "keep_last": 1, "keep_best": 0}
    if stop:
        run(tmp_path, scores, stop_at=stop, **options)
    outcome = run(tmp_path, scores, **options)[0]
    assert steps_in(tmp_path) == sorted({best, 5})
    assert outcome.best == (None if best == 5 else tmp_path / f"step-{best:08d}")


@pytest.mark.parametrize("stop", [None, 5])
def test_timed_saves_change_no_kept_checkpoint_no_best_and_no_patience(tmp_path, stop):
    scores = [5, 1, 2, 3, 2.5, 4, 6, 7, 8, 9]
    options = {"validate_every": 1, "save_every": 4, "keep_last": 2, "keep_best": 2, "patience": 7}
    found = []
    for folder, minutes in {tmp_path / "plain": None, tmp_path / "timed": 1e-9}.items():
        if stop:
            run(folder, scores, stop_at=stop, save_minutes=minutes, **options)
        outcome, rows = run(folder, scores, save_minutes=minutes, **options)
        found.append((outcome.step, outcome.best.name, rows, steps_in(folder)))
    assert found[0] == found[1]


@pytest.mark.parametrize(("minutes", "kept"), [(1e-9, [2, 5]), (30, [2])])
def test_a_crash_inside_a_long_epoch_leaves_the_latest_timed_save(tmp_path, minutes, kept):
    scores = [9, 1, 9, 9, 9]  # the sixth step's validation finds none
    with pytest.raises(IndexError):
        run(tmp_path, scores, max_steps=7, validate_every=2, save_minutes=minutes)
    assert steps_in(tmp_path) == kept
