"""A run's adapters alone, in the layout of PEFT."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional

from ...core.errors import InputError, some
from ...core.freezing.lora import Update, split_adapters
from ...core.names import Names
from ...core.storage import store
from ...core.storage.stored import Checkpoint
from ...core.storage.writing import write_safetensors
from ...recipes.common.models import peft
from ...recipes.common.models.base import Model
from ...recipes.common.models.exports import cast, write_files
from ...recipes.common.models.source import CONFIG
from ...recipes.common.run import starting_weights
from ...recipes.common.schema import Config
from .privacy import public_name

#: Of a model's config: those that may follow from a head that the run trained anew.
_HEAD_SETTINGS = ("vocab_size", "pad_token_id", "id2label")
_GENERATION = "generation_config.json"


@dataclass(frozen=True)
class Base:
    """How to load the model that an adapter goes on."""

    #: A class of transformers, and the keywords for its ``from_pretrained``.
    kind: str
    keywords: Mapping[str, Any]
    #: Whether the export has a generation config, with the run's language and search.
    generates: bool

    @classmethod
    def of(cls, files: Mapping[str, bytes], pretrained: Path) -> Self:
        """From the files of the whole model's export, and the place of the base's weights."""
        config = json.loads(files[CONFIG])
        base = json.loads((pretrained / CONFIG).read_bytes()) if (pretrained / CONFIG).is_file() else {}
        (kind,) = config["architectures"]
        keywords = {key: config[key] for key in _HEAD_SETTINGS if key in config and config[key] != base.get(key)}
        if "id2label" in keywords:
            keywords["id2label"] = {int(number): label for number, label in keywords["id2label"].items()}
        return cls(kind, keywords | ({"ignore_mismatched_sizes": True} if keywords else {}), _GENERATION in files)

    def usage(self, name: str | None) -> str:
        arguments = [repr(name or "path/to/the/starting/model")]
        arguments += [f"{key}={value!r}" for key, value in self.keywords.items()]
        lines = [
            "from peft import PeftModel",
            f"from transformers import {'GenerationConfig, ' * self.generates}{self.kind}",
            "",
            f"base = {self.kind}.from_pretrained({', '.join(arguments)})",
            *(["base.generation_config = GenerationConfig.from_pretrained(FOLDER)"] if self.generates else []),
            "model = PeftModel.from_pretrained(base, FOLDER)",
        ]
        return "\n".join(lines)

    def load(self, name: str, folder: Path) -> Any:
        """As ``usage`` does it, in float32."""
        import transformers
        from peft import PeftModel

        verbosity = transformers.logging.get_verbosity()
        transformers.logging.set_verbosity_error()  # it would report the head as random, which the adapter then brings
        try:
            base = getattr(transformers, self.kind).from_pretrained(
                name, dtype=torch.float32, use_kernels=False, **self.keywords
            )
        finally:
            transformers.logging.set_verbosity(verbosity)
        if self.generates:
            base.generation_config = transformers.GenerationConfig.from_pretrained(folder)
        return PeftModel.from_pretrained(base, folder, torch_device="cpu").eval()


def write_adapter(
    folder: Path, model: Model[Any], source: Checkpoint, config: Config, files: Mapping[str, bytes], dtype: str
) -> Base:
    """``files`` are those of the whole model's export. Leaves the published weights in ``model``."""
    plain, stored = split_adapters(source.weights())
    if not stored:
        raise InputError(f"{source.folder} has no adapter. Train with +adapter=lora, or leave --format out.")
    if (pretrained := model.pretrained_weights()) is None:
        raise InputError("This model has no published weights for an adapter to go on. Leave --format out.")
    base = Base.of(files, pretrained)
    whole = _whole_modules(model, pretrained, source, plain, config.model.name)
    updates = {path: Update(*tensors) for path, tensors in stored.items()}
    # PEFT has one rank and one scale for all layers. An average's may differ.
    rank = max(len(update.a) for update in updates.values())
    scale = next(iter(updates.values())).scale
    tensors = {name: tensor for name, tensor in plain.items() if name.rpartition(".")[0] in whole}
    for path, update in updates.items():
        tensors[f"{path}.lora_A.weight"] = functional.pad(update.a, (0, 0, 0, rank - len(update.a)))
        tensors[f"{path}.lora_B.weight"] = functional.pad(update.b * (update.scale / scale), (0, rank - len(update.a)))
    settings = {
        "peft_type": "LORA",
        "base_model_name_or_path": public_name(config),
        "revision": (source.record(store.ORIGIN) or {}).get("commit"),
        "auto_mapping": {"base_model_class": base.kind, "parent_library": "transformers"},
        "r": rank,
        "lora_alpha": float(scale) * rank,
        "target_modules": list(updates),
        "modules_to_save": whole or None,
        "inference_mode": True,
    }
    write_safetensors(folder / peft.WEIGHTS, cast({peft.PREFIX + name: t for name, t in tensors.items()}, dtype))
    # With a config.json, transformers would take the folder for a whole model.
    write_files(folder, {name: content for name, content in files.items() if name != CONFIG})
    write_files(folder, {peft.CONFIG: json.dumps(settings, indent=2).encode()})
    return base


def _whole_modules(
    model: Model[Any], pretrained: Path, source: Checkpoint, plain: Mapping[str, Tensor], base: str
) -> list[str]:
    """The heads that started afresh or grew. All else must be as published, or the adapter would not fit its base."""
    record = source.record(store.ORIGIN) or {}
    skip = [*record.get("skip", []), *record.get("grown", [])]
    report = starting_weights.load_into(model, pretrained, {}, skip, record.get("new", []))
    own = Names(model.module).stored
    if moved := [name for name in report.loaded if not torch.equal(own[name], plain[name])]:
        raise InputError(
            f"These weights differ from those of {base}, so an adapter alone would not give this model: "
            f"{some(moved, 3)}. Leave --format out."
        )
    return list(dict.fromkeys(name.rpartition(".")[0] for name in report.skipped))
