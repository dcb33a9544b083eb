import os
import shutil
from types import SimpleNamespace

import pytest
import torch

from frostline.core import InputError
from frostline.recipes.common.data.batching import prefetch


def test_workers_are_processes_that_keep_the_order():
    found = list(prefetch([lambda number=number: (number, os.getpid()) for number in range(5)], 2, on_gpu=False))
    assert [number for number, _ in found] == list(range(5))
    assert os.getpid() not in {process for _, process in found}


@pytest.mark.cuda
@pytest.mark.parametrize(("shared_memory", "has_workers"), [(8 << 30, True), (64 << 20, False)])
def test_a_gpu_gets_pinned_batches_from_workers_if_shared_memory_has_room(monkeypatch, shared_memory, has_workers):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=shared_memory))
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: {0, 1})
    for values, process in prefetch([lambda: (torch.ones(2), os.getpid())] * 4, None, on_gpu=True):
        assert values.is_pinned() == (process != os.getpid()) == has_workers


def test_a_workers_input_error_arrives_without_a_traceback():
    def damaged():
        raise InputError("a.wav is cut short.")

    with pytest.raises(InputError, match=r"^a\.wav is cut short\.$"):
        list(prefetch([damaged], 1, on_gpu=False))
