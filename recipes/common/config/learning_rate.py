"""The one place that decides the learning rates that a config leaves open."""

from ..schema import Config, ConfigT
from .values import changed

#: The defaults are for Adam and its kin. At the same learning rate, these take far smaller steps.
_LOWEST_DEFAULTS = {"sgd": 1e-2, "adafactor": 1e-3}


def default_learning_rate(config: Config) -> float:
    """Adapters need a far higher one than whole layers, so it follows what trains."""
    own = config.model.lr if config.adapter.name == "none" else config.adapter.lr
    return max(own, _LOWEST_DEFAULTS.get(str(config.optim.get("name")).lower(), 0))


def with_learning_rate(config: ConfigT) -> ConfigT:
    """``optim.lr: null`` replaced by the default."""
    return changed(config, {"optim.lr": default_learning_rate(config)} if config.optim.get("lr") is None else {})


def head_learning_rate(config: Config) -> float | None:
    """``model.head_lr`` at the default ``optim.lr``, and in proportion at any other."""
    if config.model.head_lr is None:
        return None
    default = default_learning_rate(config)
    return config.model.head_lr * (float(config.optim["lr"]) / default if default else 1)
