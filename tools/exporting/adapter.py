"""A run's adapters alone, in the layout of PEFT."""

import json
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from ...core.errors import InputError, some
from ...core.freezing.lora import Update, split_adapters
from ...core.names import Names
from ...core.storage import store
from ...core.storage.atomic import replacing
from ...core.storage.stored import Checkpoint
from ...core.storage.writing import write_safetensors
from ...recipes.common.models import peft
from ...recipes.common.recipe import RecipeTask
from ...recipes.common.run import starting_weights


def usage(task: RecipeTask, base: str) -> str:
    kind = type(getattr(task.model, "config", None)).__name__ == "WhisperConfig" and "WhisperForConditionalGeneration"
    name = kind or type(task.model).__name__
    labels = f", id2label={task.model.config.id2label!r}" if name.endswith("Classification") else ""
    return (
        f"from peft import PeftModel\nfrom transformers import {name}\n\n"
        f"model = PeftModel.from_pretrained({name}.from_pretrained({base!r}{labels}), FOLDER)"
    )


def write_adapter(out: Path, task: RecipeTask, source: Checkpoint, base: str, files: Mapping[str, bytes]) -> None:
    """Leaves the published weights in the task's model."""
    plain, stored = split_adapters(source.weights())
    if not stored:
        raise InputError(f"{source.folder} has no adapter. Train with +adapter=lora, or leave --format out.")
    whole = _whole_modules(task, source, plain, base)
    updates = {path: Update(*tensors) for path, tensors in stored.items()}
    # PEFT has one rank and one scale for all layers. An average's may differ.
    rank = max(len(update.a) for update in updates.values())
    scale = next(iter(updates.values())).scale
    tensors = {name: tensor for name, tensor in plain.items() if name.rpartition(".")[0] in whole}
    for path, update in updates.items():
        tensors[f"{path}.lora_A.weight"] = functional.pad(update.a, (0, 0, 0, rank - len(update.a)))
        tensors[f"{path}.lora_B.weight"] = functional.pad(update.b * (update.scale / scale), (0, rank - len(update.a)))
    settings = {"peft_type": "LORA", "base_model_name_or_path": base, "r": rank, "lora_alpha": float(scale) * rank}
    settings |= {"target_modules": list(updates), "modules_to_save": whole or None, "inference_mode": True}
    with replacing(out / peft.WEIGHTS) as draft:
        write_safetensors(draft, {peft.PREFIX + name: tensor for name, tensor in tensors.items()})
    for name, content in {**files, peft.CONFIG: json.dumps(settings, indent=2).encode()}.items():
        with replacing(out / name) as draft:
            draft.write_bytes(content)


def _whole_modules(task: RecipeTask, source: Checkpoint, plain: Mapping[str, Tensor], base: str) -> list[str]:
    """The heads that started afresh. All else must be as published, or the adapter would not fit its base."""
    if (published := task.pretrained_weights()) is None:
        raise InputError("This model has no published weights for an adapter to go on. Leave --format out.")
    record = source.record(store.ORIGIN) or {}
    report = starting_weights.load_into(task, published, {}, record.get("skip", []), record.get("new", []))
    own = Names(task.model).stored
    if moved := [name for name in report.loaded if not torch.equal(own[name], plain[name])]:
        raise InputError(
            f"These weights differ from those of {base}, so an adapter alone would not give this model: "
            f"{some(moved, 3)}. Leave --format out."
        )
    return list(dict.fromkeys(name.rpartition(".")[0] for name in report.skipped))
