import torch

from frostline.core import evaluate, load_checkpoint, load_weights

import ranks
from toy import Net, assert_same, moments, staged_run, take_steps, weights


def test_stopping_at_every_step_is_bit_identical(tmp_path):
    ranks.on_two_ranks(ranks.stopping_anywhere_changes_nothing, tmp_path)


def test_ranks_agree_while_the_frozen_set_changes():
    ranks.on_two_ranks(ranks.ranks_agree_after_every_step)


def test_two_ranks_equal_one_and_count_each_example_of_an_odd_split_once():
    task = ranks.plain_run(accumulate=2)
    scores = evaluate(task, "valid").scores
    assert scores["tokens"] == 9
    ranks.on_two_ranks(ranks.match_one_rank, weights(task.model), scores)


def test_a_checkpoint_resumes_on_another_number_of_ranks(tmp_path):
    ranks.train_until(tmp_path, 1, resume=False)
    ranks.on_two_ranks(ranks.train_until, tmp_path, 3, True)
    task, _, rows = staged_run(tmp_path, True, accumulate=1, max_steps=None, epochs=2)
    assert task.seen == staged_run(None, accumulate=1, max_steps=None, epochs=2)[0].seen[5:]
    assert (rows[-1]["step"], rows[-1]["samples"], rows[-1]["epoch"]) == (12, 14, 2)


def test_what_was_saved_under_wrappers_loads_without_them(tmp_path):
    ranks.on_two_ranks(ranks.save_wrapped, tmp_path)
    expected = Net()
    expected_optimizer = torch.optim.Adam(expected.parameters())
    take_steps(expected, expected_optimizer)
    for name in ("ddp", "both"):
        resumed, initialised = Net(), Net()
        optimizer = torch.optim.Adam(resumed.parameters())
        load_checkpoint(tmp_path / name, resumed, optimizer)
        load_weights(initialised, tmp_path / f"{name}.pt")
        assert_same([weights(resumed), weights(initialised)], [weights(expected)] * 2)
        assert_same(moments(resumed, optimizer), moments(expected, expected_optimizer))


def test_ranks_agree_on_a_timed_save(tmp_path):
    ranks.on_two_ranks(ranks.one_late_rank_makes_both_save, tmp_path)
