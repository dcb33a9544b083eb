import copy

import pytest
import torch

from frostline.core import FitOptions, InputError, build_optimizer, fit

from toy import Toy, moments, staged_run, weights


def test_groups_ramps_and_ties_give_the_plain_step(tmp_path):
    runs = [staged_run(None, accumulate=1, clip=None, step_in_backward=way) for way in (False, True)]
    torch.testing.assert_close(
        *((weights(task.model), moments(task.model, optimizer)) for task, optimizer, _ in runs), rtol=0, atol=0
    )
    for plain, lean in zip(runs[0][2], runs[1][2], strict=True):
        assert lean == pytest.approx(plain)


@pytest.mark.parametrize("name", ["SGD", "Adafactor", "Adagrad", "NAdam", "RMSprop", "ASGD"])
def test_any_optimizer_matches_plain_torch_and_holds_one_gradient_at_a_time(name):
    task = Toy(noisy=False)
    reference, held = copy.deepcopy(task), []
    plain, optimizer = (
        getattr(torch.optim, name)(reference.model.parameters()),
        build_optimizer(task.model, getattr(torch.optim, name)),
    )
    optimizer.register_step_pre_hook(lambda *_: held.append(sum(p.grad is not None for p in task.model.parameters())))
    fit(task, optimizer, FitOptions(step_in_backward=True))
    for name, tokens in reference.data["train"]:
        plain.zero_grad()
        (reference.loss((name, tokens, 0.0))[0] / len(tokens)).backward()
        plain.step()
    torch.testing.assert_close(weights(task.model), weights(reference.model))
    assert set(held) == {1}


def test_a_bad_loss_is_skipped_and_a_bad_gradient_stops_the_run(tmp_path):
    task = Toy(noisy=False)
    task.loss = lambda batch: (Toy.loss(task, batch)[0] * (torch.nan if batch[0] == "train1" else 1), 1)
    assert fit(task, build_optimizer(task.model, torch.optim.SGD), FitOptions(step_in_backward=True)).skipped == 1
    task.model.decoder.bias.register_hook(lambda gradient: gradient * torch.inf)
    with pytest.raises(InputError, match="not finite on train0"):
        fit(task, build_optimizer(task.model, torch.optim.SGD), FitOptions(step_in_backward=True), folder=tmp_path)
    assert not list(tmp_path.iterdir())
    with pytest.raises(InputError, match="LBFGS"):
        fit(task, build_optimizer(task.model, torch.optim.LBFGS), FitOptions(step_in_backward=True))
