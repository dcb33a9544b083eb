import gc
import os
import re
import sys
from contextlib import nullcontext
from importlib import import_module
from multiprocessing import forkserver
from unittest import mock

import pytest
import torch
from huggingface_hub import hf_hub_download
from hydra._internal.hydra import Hydra

from frostline.recipes.common.models.hub import fetch, fetch_weights

from commands import ROOT, run_in_process, shorten_the_window
from simulated_device import simulated

HUB_FILES = ["config.json", "generation_config.json", "preprocessor_config.json"]
HUB_FILES += ["tokenizer.json", "tokenizer_config.json", "vocab.json"]


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """No test sees the user's W&B account or Frostline cache, and W&B never reports home."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("WANDB_")]:
            patch.delenv(name)
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", os.path.expanduser("~/.cache/huggingface")))
        for name in ("XDG_CACHE_HOME", "XDG_STATE_HOME", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR", "WANDB_CACHE_DIR"):
            patch.setenv(name, str(home / name))
        patch.setenv("NETRC", str(home / "netrc"))
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        patch.setenv("USE_HUB_KERNELS", "0")  # on a GPU, transformers would fetch kernels for the models that it loads
        # Results are compared bit for bit across processes, which needs one way of summing.
        patch.setenv("OMP_NUM_THREADS", "1")
        torch.set_num_threads(1)
        paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        with mock.patch.dict(os.environ, PYTHONPATH=paths):  # so that it can preload Frostline
            forkserver.ensure_running()
        yield


@pytest.fixture(scope="session", autouse=True)
def one_composition():
    """Hydra composes each config twice, the first time only to read hydra.mode: a fifth of the suite's time.

    A command in this process is spared that where nothing in it could set the mode. One in a process of its own is not.
    """
    get_mode = Hydra.get_mode

    def quickly(hydra, config_name, overrides):
        may_set_it = re.search(r"launcher|hydra\.mode|config", " ".join(sys.argv[1:]))
        return get_mode(hydra, config_name, overrides) if may_set_it else None

    with mock.patch.object(Hydra, "get_mode", quickly):
        yield


@pytest.fixture(autouse=True)
def gpu(request):
    """A test that is marked cuda gets the real GPU, or else a simulated one."""
    lacks_one = request.node.get_closest_marker("cuda") and not torch.cuda.is_available()
    with simulated("cuda", counting=False) if lacks_one else nullcontext():
        yield


@pytest.fixture(autouse=True)
def small_heap():
    """A sweep collects garbage after each job, which is slow if it walks all that the earlier tests imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def train(tmp_path, monkeypatch):
    """Runs the ASR recipe's command line in this process, in an empty folder, without W&B."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_MODE", "disabled")
    return run_in_process


@pytest.fixture
def smoke(train):
    """The smoke experiment, under the shipped defaults."""
    return lambda *arguments, **options: train("+experiment=asr/smoke", *arguments, **options)


@pytest.fixture
def short_window(monkeypatch):
    shorten_the_window(monkeypatch)


@pytest.fixture
def average(train):
    from frostline.recipes.asr.average import command

    return lambda *arguments, **options: train(*arguments, command=command, **options)


@pytest.fixture
def script(train):
    """Runs any script of the project in this process, as in script("asr/evaluate", "run=x")."""

    def run(name, *arguments, **options):
        module = f"recipes.{name.replace('/', '.')}" if "/" in name else f"tools.{name}"
        return train(*arguments, command=import_module(f"frostline.{module}").command, **options)

    return run


@pytest.fixture
def hub():
    def download(name):
        """Skips only where the hub's own client fails, so a fault in our fetching fails the test."""
        try:
            hf_hub_download(name, "config.json")
        except OSError as error:
            pytest.skip(f"{name} cannot be downloaded here: {type(error).__name__}")
        for file in HUB_FILES:
            fetch(name, file)
        return str(fetch_weights(name))

    return download
