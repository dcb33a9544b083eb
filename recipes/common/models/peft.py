"""LoRA adapters in the layout of Hugging Face's PEFT."""

import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ....core.errors import InputError, some

if TYPE_CHECKING:
    from torch import Tensor

CONFIG = "adapter_config.json"
WEIGHTS = "adapter_model.safetensors"
PREFIX = "base_model.model."
_OTHER_MATHS = ("lora_bias", "fan_in_fan_out", "alpha_pattern", "layer_replication", "trainable_token_indices")
_OTHER_MATHS += ("target_parameters", "alora_invocation_tokens")  # type: ignore[assignment]
_HARMLESS = ("use_rslora", "eva_config", "runtime_config")
#: Any other way of starting changes the base's weights too.
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")


def is_adapter(folder: Path) -> bool:
    return (folder / CONFIG).is_file() and not any(folder.glob("model*.safetensors"))


def base_model(folder: Path) -> str:
    if not isinstance(name := _settings(folder).get("base_model_name_or_path"), str) or not name:
        raise InputError(f"{folder / CONFIG} names no base model. Give it with model= or model.name=.")
    return name


def adapter_keys(folder: Path) -> dict[str, object]:
    """The keys under which it trains on as it is."""
    settings = _settings(folder)
    layers = [key.removesuffix(".lora_A") for key in read_adapter(folder) if key.endswith(".lora_A")]
    alpha = _scale(settings, settings["r"]) * settings["r"]
    return {"adapter.match": layers, "adapter.rank": settings["r"], "adapter.alpha": alpha}


def read_adapter(folder: Path) -> "dict[str, Tensor]":
    """Under our names, with any whole tensors that were trained beside it."""
    import torch

    from ....core import read_weights

    settings = _settings(folder)
    tensors = {}
    for key, tensor in read_weights(
        folder / WEIGHTS if (folder / WEIGHTS).exists() else folder / "adapter_model.bin"
    ).items():
        name = re.sub(r"\.(lora_[AB])\.weight$", r".\1", key.removeprefix(PREFIX).replace(".base_layer.", "."))
        if "lora_" in name and not (name.endswith(("lora_A", "lora_B")) and tensor.ndim == 2):
            raise InputError(f"{folder}: {key} is no adapter of a linear layer. Merge it with peft's merge_and_unload.")
        tensors[name] = tensor
        if name.endswith("lora_A"):
            tensors[name.removesuffix("A") + "scale"] = torch.tensor(_scale(settings, len(tensor)))
    if not any(name.endswith("lora_A") for name in tensors):
        raise InputError(f"{folder} holds no LoRA weights.")
    return tensors


def _scale(settings: Mapping[str, Any], rank: int) -> float:
    return float(settings["lora_alpha"] / (math.sqrt(rank) if settings.get("use_rslora") else rank))


def _settings(folder: Path) -> dict[str, Any]:
    try:
        settings = {**json.loads((folder / CONFIG).read_bytes())}
    except (ValueError, TypeError) as error:
        raise InputError(f"{folder / CONFIG} is damaged ({error}). Copy or download it again.") from None
    is_variant = re.compile(r"use_.*|.*_config").fullmatch
    variants = [key for key, on in settings.items() if on and (key in _OTHER_MATHS or is_variant(key))]
    variants = [key for key in variants if key not in _HARMLESS]
    if settings.get("init_lora_weights", True) not in _PLAIN_STARTS:
        variants.append(f"init_lora_weights={settings['init_lora_weights']}")
    if settings.get("peft_type") != "LORA":
        variants = [f"peft_type={settings.get('peft_type')}"]
    if variants:
        raise InputError(
            f"{folder} is not plain LoRA: Frostline does not implement {some(variants)}. "
            "Merge it with peft's merge_and_unload, and give the result as model.name."
        )
    if not all(isinstance(settings.get(key), int | float) and settings[key] > 0 for key in ("r", "lora_alpha")):
        raise InputError(f"{folder / CONFIG} needs an r and a lora_alpha above 0. Copy or download it again.")
    return settings
