"""The config keys that every recipe has. docs/configuration.md describes them."""

from collections.abc import Mapping
from dataclasses import FrozenInstanceError, dataclass, field
from typing import Any, TypeVar

SPLITS = ("train", "valid", "test")
#: Raised, with a step in config/migration.py, whenever a stored config would otherwise change its meaning.
CONFIG_VERSION = 2


class Section:
    """Each key is set once. Hydra could not compose a frozen dataclass, nor a task extend one with a plain one."""

    def __setattr__(self, key: str, value: object) -> None:
        if key in vars(self):
            raise FrozenInstanceError(f"The config is read-only, so {key} cannot change.")
        super().__setattr__(key, value)


@dataclass
class ModelConfig(Section):
    name: str = ""
    pretrained: bool = True
    lr: float = 1e-4
    head_lr: float | None = None


@dataclass
class DataConfig(Section):
    demo: str = ""
    # Each is one source, or several by name.
    train: Any = None
    valid: Any = None
    test: Any = None
    shares: Any = None
    columns: Any = None
    valid_fraction: float = 0.1
    batch_size: int = 8
    workers: int | None = None
    skip_bad: bool = False


@dataclass
class FreezeRuleConfig(Section):
    # Selectors are typed Any so that one may stand alone as well as in a list.
    match: Any = field(default_factory=list)
    start: int = 0
    until: int | None = None
    gradual: bool = False
    tied: str | None = None


@dataclass
class FreezeConfig(Section):
    # A dict, since Hydra merges the dicts of several presets but lets one list replace another.
    # OmegaConf cannot add a key to a typed dict, so the rules get their type in to_config.
    rules: dict[str, Any] = field(default_factory=dict)
    patterns: Any = field(default_factory=list)
    keep: Any = field(default_factory=list)
    until: int | None = None
    tied: str | None = None
    warmup: int = 10
    allow_random: bool = False


@dataclass
class AdapterConfig(Section):
    name: str = "none"
    match: Any = field(default_factory=list)
    rank: int = 8
    alpha: float = 16.0
    lr: float = 3e-3


@dataclass
class GroupsConfig(Section):
    preset: list[Any] = field(default_factory=list)
    rules: list[Any] = field(default_factory=list)


@dataclass
class ScheduleConfig(Section):
    name: str = "linear"
    warmup: int = 10
    floor: float = 0.0


@dataclass
class KeymapConfig(Section):
    preset: list[Any] = field(default_factory=list)
    rename: list[Any] = field(default_factory=list)
    skip: Any = field(default_factory=list)


@dataclass
class TokenizerConfig(Section):
    model: str | None = None
    vocab_size: int | None = None
    special_tokens: list[str] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
    path: str | None = None


@dataclass
class AverageConfig(Section):
    name: str = "auto"
    degree: int = 3
    decay: float = 0.999
    warmup: bool = True
    window: int = 100
    start: int = 0
    every: int = 1
    offload: bool = False


@dataclass
class MergeConfig(Section):
    name: str = "last"
    k: int | None = 5
    alpha: float = 0.5
    first: int | None = None
    last: int | None = None


@dataclass
class RunKeys(Section):
    """What a job about a trained model takes besides the config of its run."""

    run: Any = None


@dataclass
class EvaluationKeys(RunKeys):
    baseline: bool = False


@dataclass
class AveragingKeys(RunKeys):
    merge: MergeConfig = field(default_factory=MergeConfig)


@dataclass
class TrainerConfig(Section):
    epochs: int = 3
    max_steps: int | None = None
    stop_at: int | None = None
    accumulate: int = 1
    clip: float | None = 1.0
    device: str = "auto"
    precision: str = "auto"
    save_every: int | None = None
    save_minutes: float | None = 30.0
    validate_every: int | None = None
    keep_last: int = 6
    keep_best: int = 5
    patience: int | None = None
    reset_optimizer: bool = False
    step_in_backward: bool = False
    activation_checkpointing: bool = False
    compile: bool = False
    shard: bool = False


@dataclass
class CacheConfig(Section):
    enabled: bool = True
    max_gb: float = 20.0
    dir: str | None = None


@dataclass
class WandbConfig(Section):
    mode: str = "auto"
    project: str = "${oc.env:WANDB_PROJECT,frostline}"
    entity: str | None = None
    name: str | None = None
    group: str | None = None
    tags: list[str] = field(default_factory=list)
    samples: int = 0


@dataclass
class Config(Section):
    model: ModelConfig = field(default_factory=ModelConfig)
    data: DataConfig = field(default_factory=DataConfig)
    freeze: FreezeConfig = field(default_factory=FreezeConfig)
    adapter: AdapterConfig = field(default_factory=AdapterConfig)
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
    config_version: int = CONFIG_VERSION

    def average_kind(self) -> str:
        """A decay takes the noise out of the last weights. A constant learning rate leaves that to an average."""
        if self.average.name != "auto":
            return self.average.name
        return "polynomial" if self.schedule.name == "constant" else "none"

    @staticmethod
    def inference_keys() -> tuple[str, ...]:
        """The task's keys that change what given weights write."""
        return ()

    @staticmethod
    def training_keys() -> tuple[str, ...]:
        """The model keys that say how to train it, not what it is. ``init`` does not bring these."""
        return ("model.head_lr",)

    def reported_keys(self) -> dict[str, Any]:
        """The values of inference keys under which results are scored, where validation takes a short cut."""
        return {}

    def keys_for_use(self, files: Mapping[str, bytes]) -> dict[str, Any]:
        """The values of keys that served only the run's own data, for a job that brings none. ``files`` are its."""
        return {}


ConfigT = TypeVar("ConfigT", bound=Config)
