"""A model written in the layout of transformers."""

import json
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from torch import nn

from ...core.names import Names
from ...core.storage.atomic import replacing
from ...core.storage.writing import write_safetensors


def write_published(out: Path, model: nn.Module, files: Mapping[str, bytes]) -> None:
    # transformers loads weights in the type that the config names, and ours are fp32.
    stored = json.loads(files["config.json"])
    settings = {key: value for key, value in stored.items() if key not in ("torch_dtype", "_name_or_path")}
    settings["dtype"] = "float32"
    with ExitStack() as drafts:
        folder = out if out.exists() else drafts.enter_context(replacing(out))  # what else the user keeps there stays
        write_safetensors(drafts.enter_context(replacing(folder / "model.safetensors")), Names(model).unique())
        for name, content in {**files, "config.json": json.dumps(settings, indent=2).encode()}.items():
            drafts.enter_context(replacing(folder / name)).write_bytes(content)
