"""The config keys that every recipe has. docs/configuration.md describes them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, is_dataclass
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ...core.errors import InputError, did_you_mean

SPLITS = ("train", "valid", "test")


@dataclass
class ModelConfig:
    name: str = ""
    pretrained: bool = True
    lr: float = 1e-4


@dataclass
class DataConfig:
    demo: str = ""
    train: str | None = None
    valid: str | None = None
    test: str | None = None
    columns: Any = None
    valid_fraction: float = 0.1
    batch_size: int = 8
    workers: int | None = None
    skip_bad: bool = False


@dataclass
class FreezeRuleConfig:
    # Selectors are typed Any so that one may stand alone as well as in a list.
    match: Any = field(default_factory=list)
    start: int = 0
    until: int | None = None
    gradual: bool = False
    tied: str | None = None


@dataclass
class FreezeConfig:
    # A dict, since Hydra merges the dicts of several presets but lets one list replace another.
    # OmegaConf cannot add a key to a typed dict, so the rules get their type in __post_init__.
    rules: dict[str, Any] = field(default_factory=dict)
    patterns: Any = field(default_factory=list)
    keep: Any = field(default_factory=list)
    until: int | None = None
    tied: str | None = None
    warmup: int = 10
    allow_random: bool = False

    def __post_init__(self) -> None:
        for name, rule in self.rules.items():
            if not isinstance(rule, Mapping | FreezeRuleConfig):
                raise InputError(f"freeze.rules.{name} is written {{match:[encoder],until:100}}, not {rule!r}.")
            self.rules[name] = _typed(FreezeRuleConfig, rule, f"freeze.rules.{name}.")


@dataclass
class GroupsConfig:
    preset: list[Any] = field(default_factory=list)
    rules: list[Any] = field(default_factory=list)


@dataclass
class ScheduleConfig:
    name: str = "linear"
    warmup: int = 10
    floor: float = 0.0


@dataclass
class KeymapConfig:
    preset: list[Any] = field(default_factory=list)
    rename: list[Any] = field(default_factory=list)
    skip: Any = field(default_factory=list)


@dataclass
class TokenizerConfig:
    model: str | None = None
    vocab_size: int | None = None
    special_tokens: list[str] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
    path: str | None = None


@dataclass
class AverageConfig:
    name: str = "none"
    decay: float = 0.999
    warmup: bool = True
    window: int = 100
    start: int = 0
    every: int = 1
    offload: bool = False


@dataclass
class MergeConfig:
    name: str = "last"
    k: int | None = 5
    alpha: float = 0.5
    first: int | None = None
    last: int | None = None


@dataclass
class RunKeys:
    """What a job about a trained model takes besides the config of its run."""

    run: Any = None


@dataclass
class AveragingKeys(RunKeys):
    merge: MergeConfig = field(default_factory=MergeConfig)


@dataclass
class TrainerConfig:
    epochs: int = 3
    max_steps: int | None = None
    stop_at: int | None = None
    accumulate: int = 1
    clip: float | None = 1.0
    device: str = "auto"
    precision: str = "auto"
    save_every: int | None = None
    validate_every: int | None = None
    keep_last: int = 6
    keep_best: int = 5
    reset_optimizer: bool = False
    step_in_backward: bool = False
    activation_checkpointing: bool = False
    compile: bool = False


@dataclass
class CacheConfig:
    enabled: bool = True
    max_gb: float = 20.0
    dir: str | None = None


@dataclass
class WandbConfig:
    mode: str = "auto"
    project: str = "${oc.env:WANDB_PROJECT,frostline}"
    entity: str | None = None
    name: str | None = None
    group: str | None = None
    tags: list[str] = field(default_factory=list)


@dataclass
class Config:
    model: ModelConfig = field(default_factory=ModelConfig)
    data: DataConfig = field(default_factory=DataConfig)
    freeze: FreezeConfig = field(default_factory=FreezeConfig)
    groups: GroupsConfig = field(default_factory=GroupsConfig)
    # "name", and any option of that torch.optim class.
    optim: dict[str, Any] = field(default_factory=dict)
    schedule: ScheduleConfig = field(default_factory=ScheduleConfig)
    keymap: KeymapConfig = field(default_factory=KeymapConfig)
    tokenizer: TokenizerConfig = field(default_factory=TokenizerConfig)
    average: AverageConfig = field(default_factory=AverageConfig)
    trainer: TrainerConfig = field(default_factory=TrainerConfig)
    cache: CacheConfig = field(default_factory=CacheConfig)
    wandb: WandbConfig = field(default_factory=WandbConfig)
    seed: int = 0
    init: str | None = None
    resume: str | None = None
    dry_run: bool = False

    @staticmethod
    def inference_keys() -> tuple[str, ...]:
        """The task's keys that change what given weights write."""
        return ()

    def use_published_model(self, named: Callable[[str], bool]) -> None:
        """Set the defaults for a model that is run as published. ``named`` tells which keys the user has set."""


ConfigT = TypeVar("ConfigT", bound=Config)


def check_key(schema: type, key: str) -> Any:
    """The type of a dotted key. Hydra itself lets any key through if it comes with a "+"."""
    kind: Any = schema
    segments = key.split(".")
    for depth, segment in enumerate(segments):
        parent = ".".join(segments[:depth])
        if kind is Any or get_origin(kind) in (dict, list):
            kind = Any if kind is Any else get_args(kind)[-1]
        elif not is_dataclass(kind):
            raise InputError(f"Unknown key {key!r}: {parent} takes a value, as in {parent}=VALUE.")
        elif segment in (known := get_type_hints(kind)):
            kind = dict[str, FreezeRuleConfig] if (kind, segment) == (FreezeConfig, "rules") else known[segment]
        else:
            elsewhere = [name for name in _all_keys(schema) if name.endswith(f".{segments[-1]}")]
            elsewhere = ["optim.lr"] if segments[-1] in ("lr", "learning_rate") else elsewhere
            siblings = [".".join([*segments[:depth], name, *segments[depth + 1 :]]) for name in known]
            near = did_you_mean(segment, known) and did_you_mean(key, siblings)
            near = near or (f" Did you mean {elsewhere[0]!r}?" if elsewhere else "")
            raise InputError(f"Unknown key {key!r}.{near}\n{parent or 'The top level'} has: {', '.join(known)}.")
    return kind


def _all_keys(schema: type, prefix: str = "") -> list[str]:
    keys = []
    for name, kind in get_type_hints(schema).items():
        keys += (
            _all_keys(kind, f"{prefix}{name}.") if isinstance(kind, type) and is_dataclass(kind) else [prefix + name]
        )
    return keys


def to_config(schema: type[ConfigT], values: Mapping[str, Any]) -> ConfigT:
    """A typed config from resolved values. Keys that they lack get their defaults."""
    _check_keys(schema, values, "")
    config: ConfigT = _typed(schema, values, "")
    return config


def _typed(schema: type, values: Any, prefix: str) -> Any:
    try:
        return OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(schema), literal(values)))
    except OmegaConfBaseException as error:
        raise InputError(prefix + describe(error)) from None


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in config.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def describe(error: OmegaConfBaseException) -> str:
    """OmegaConf's message, without its dump of internals."""
    reason = str(error).partition("\n")[0]
    return f"{error.full_key}: {reason}" if error.full_key else reason


def _check_keys(schema: type, values: Mapping[str, Any], prefix: str) -> None:
    for name, value in values.items():
        if check_key(schema, f"{prefix}{name}") is not Any and isinstance(value, Mapping):
            _check_keys(schema, value, f"{prefix}{name}.")


def literal(value: Any) -> Any:
    """Keep text that looks like an interpolation from being resolved a second time."""
    if isinstance(value, Mapping):
        return {key: literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [literal(item) for item in value]
    return value.replace("${", r"\${") if isinstance(value, str) else value
