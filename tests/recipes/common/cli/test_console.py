"""Other libraries' warnings reach the user, but for known noise."""

from commands import ROOT, run_python

_NOISY = """
import logging, warnings
from frostline.recipes.common.cli.console import our_messages_only

with our_messages_only():
    import torch
    from transformers.utils import logging as theirs

    for _ in range(2):
        torch.nn.functional.mse_loss(torch.ones(2, 1), torch.ones(2))
    theirs.get_logger("transformers.modeling_utils").warning("Some weights were not used.")
    logging.getLogger("another.library").warning("The disk is slow.")
    warnings.warn("Only for its callers.", DeprecationWarning)
    theirs.get_logger("transformers.generation.utils").warning(
        "Passing `generation_config` together with generation-related arguments is deprecated."
    )
"""


def test_only_known_noise_is_hidden(monkeypatch):
    monkeypatch.delenv("TRANSFORMERS_VERBOSITY", raising=False)
    monkeypatch.delenv("CI", raising=False)
    broadcast, weights, disk = run_python("-c", _NOISY, cwd=ROOT).err.splitlines()
    assert broadcast.startswith("warning: Using a target size")
    assert "Some weights were not used." in weights
    assert "The disk is slow." in disk
