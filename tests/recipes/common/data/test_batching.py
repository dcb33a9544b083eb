import os

import pytest

from frostline.core import InputError
from frostline.recipes.common.data.batching import prefetch


def test_workers_are_processes_that_keep_the_order():
    found = list(prefetch([lambda number=number: (number, os.getpid()) for number in range(5)], 2, on_gpu=False))
    assert [number for number, _ in found] == list(range(5))
    assert os.getpid() not in {process for _, process in found}


def test_a_workers_input_error_arrives_without_a_traceback():
    def damaged():
        raise InputError("a.wav is cut short.")

    with pytest.raises(InputError, match=r"^a\.wav is cut short\.$"):
        list(prefetch([damaged], 1, on_gpu=False))
