"""The generic model: whatever one of transformers' Auto classes builds, loads and saves."""

import copy
import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ....core.errors import InputError
from ....core.freezing.modes import modes_restored
from ....core.loading.reader import open_weights, safetensors_files
from ....core.names import Names
from ....core.storage import store
from ..data.corpus import ExampleT
from ..schema import Config
from . import peft, stand_ins
from .base import Model
from .source import CONFIG, Source


class AutoModel(Model[ExampleT]):
    """A subclass adds ``collate``, ``loss`` and ``predict``. ``changes`` go into the model's config."""

    def __init__(self, auto_class: Any, config: Config, source: Source, changes: Mapping[str, Any]) -> None:
        from transformers import AutoConfig

        self.config = config
        self._auto_class = auto_class
        self._pretrained = source
        self._changed_keys = list(changes)
        settings = source.load(AutoConfig)
        self._published_dtype = settings.dtype
        settings.update(dict(changes))
        try:
            with stand_ins.standing_in(config, source):
                self.module = auto_class.from_config(settings, dtype=torch.float32, trust_remote_code=False)
        except Exception as error:  # transformers' checks of a config have no common base
            reason = str(error).partition("\n")[0]
            fault = f"model.name: {source.name} is a {settings.model_type} model"
            raise InputError(f"{fault}, which {auto_class.__name__} cannot build: {reason}") from None
        self._is_untied = self._has_own_head(source)
        if self._is_untied:
            head = self.module.get_output_embeddings()
            head.weight = nn.Parameter(head.weight.detach().clone())
        self.module.parts = parts = find_parts(self.module)
        self.encoder: Any = self.module.get_submodule(parts["encoder"])
        stacks = (parts[name] for name in ("encoder.layers", "decoder.layers") if name in parts)
        self.layers = [layer for path in stacks for layer in self.module.get_submodule(path)]

    def pretrained_weights(self) -> Path | None:
        return self._pretrained.weights() if self.config.model.pretrained else None

    def read_weights(self, path: Path) -> dict[str, Any]:
        """As transformers loads them, with its renames and without what it ignores.

        Where it would leave a tensor random, they are read as they are, and the key map gets its say.
        """
        if (path / CONFIG).is_file() and not store.find_final(path):
            new = tuple(f"{self.module.parts.get(name, name)}." for name in self.new_layers)
            for read in (self._renamed_weights, self._converted_weights):
                # Our own reader names any damage.
                with suppress(Exception), _quiet(), torch.random.fork_rng([]):
                    tensors, missing = read(path)
                    if all(name.startswith(new) for name in missing.difference(self.unused_tensors)):
                        return tensors
        return super().read_weights(path)

    def initialize_new_layers(self) -> None:
        index = Names(self.module)
        stand_ins.initialize(self.module, [index.tensors[name] for name in index.tree.select(self.new_layers)])

    def saved_files(self, *others: Any) -> dict[str, bytes]:
        """What ``save_pretrained`` writes for the model's config and for ``others``, such as its processor."""
        settings = copy.deepcopy(self.module.config)
        settings.architectures = [type(self.module).__name__.removeprefix("FSDP")]
        settings.dtype = self._published_dtype
        if self._is_untied:
            settings.tie_word_embeddings = False
        with tempfile.TemporaryDirectory() as folder:
            for part in (settings, *others):
                try:
                    part.save_pretrained(folder)
                except Exception as error:  # tokenizers raises a bare one for a full disk
                    fault = f"Could not write the model's files to {folder}: {error}"
                    raise InputError(f"{fault}\nMake room there, or name another folder in TMPDIR.") from None
            return {file.name: file.read_bytes() for file in sorted(Path(folder).iterdir()) if file.is_file()}

    def shaping(self) -> str:
        """The model's config as part of a cache key, without what differs between a folder and its runs."""
        idle = {"_name_or_path", "architectures", "task_specific_params", "tie_word_embeddings", *self._changed_keys}
        settings = {key: value for key, value in self.module.config.to_dict().items() if key not in idle}
        return json.dumps(settings, sort_keys=True, default=str)

    @contextmanager
    def trial(self, fault: str) -> Iterator[None]:
        """For running the module just built, without a trace. If it fails, it is refused: "this model ``fault``"."""
        try:
            with _quiet(), torch.no_grad(), torch.random.fork_rng([]), modes_restored(self.module):
                self.module.eval()
                yield
        except Exception as error:  # transformers' failures have no common base
            reason = str(error).partition("\n")[0]
            raise InputError(f"model.name: this {self.module.config.model_type} model {fault}: {reason}") from None

    def _renamed_weights(self, folder: Path) -> tuple[dict[str, Tensor], set[str]]:
        """Those that transformers would only rename, still on disk; and the names of the others."""
        from transformers import AutoConfig
        from transformers.conversion_mapping import get_model_conversion_mapping
        from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key

        settings = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        with torch.device("meta"):
            model = self._auto_class.from_config(settings, trust_remote_code=False)
        wanted = model.state_dict()
        if not safetensors_files(folder) or hasattr(settings, "quantization_config") or (folder / peft.CONFIG).exists():
            return {}, set(wanted)
        steps = get_model_conversion_mapping(model)
        renamings = [step for step in steps if isinstance(step, WeightRenaming)]
        converters = [step for step in steps if isinstance(step, WeightConverter)]
        tensors = {}
        for key, tensor in open_weights(folder).items():
            name, conversion = rename_source_key(key, renamings, converters, model.base_model_prefix, wanted)
            if name in wanted and conversion is None:
                tensors[name] = tensor
        for name, aliases in Names(model).aliases.items():
            if found := [alias for alias in aliases if alias in tensors]:
                tensors.setdefault(name, tensors[found[0]])
        return tensors, wanted.keys() - tensors.keys()

    def _converted_weights(self, folder: Path) -> tuple[dict[str, Tensor], set[str]]:
        """Those that transformers loads, as a second copy in memory; and the names of the others."""
        loaded, report = self._auto_class.from_pretrained(
            folder, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
        )
        missing = set(report["missing_keys"])
        return {name: tensor for name, tensor in loaded.state_dict().items() if name not in missing}, missing

    def _has_own_head(self, source: Source) -> bool:
        """Some classes always tie their output layer. from_pretrained undoes that where the weights have their own."""
        head = self.module.get_output_embeddings()
        tensors = self.module.named_parameters(remove_duplicate=False)
        names = [name for name, tensor in tensors if tensor is getattr(head, "weight", None)]
        if len(names) < 2:
            return False
        if source.is_stored or not self.config.model.pretrained:
            return json.loads(source.read(CONFIG) or "{}").get("tie_word_embeddings") is False
        weights = open_weights(source.weights())
        copies = [weights[name] for name in names if name in weights]
        return any(not torch.equal(copies[0], other) for other in copies[1:])


def find_parts(model: Any) -> dict[str, str]:
    """The selectors "encoder", "decoder", "head" and "embeddings", as far as the model has them, and their layers."""
    from transformers.modeling_layers import GradientCheckpointingLayer

    def rank(layers: nn.ModuleList) -> tuple[bool, bool, int]:
        """A transformer's blocks come before a front end's convolutions."""
        names = (name.lower() for name, _ in layers.named_modules())
        is_block = isinstance(layers[0], GradientCheckpointingLayer)
        return any("att" in name for name in names), is_block, _size(layers)

    paths = {module: path for path, module in reversed(list(model.named_modules(remove_duplicate=False)))}
    children = [child for child in model.children() if _size(child)]
    if model.config.is_encoder_decoder:
        stacks = {"encoder": model.get_encoder(), "decoder": model.get_decoder()}
    else:
        stacks = {"encoder": max(children, key=_size) if model.base_model is model else model.base_model}
    found = dict(stacks)
    for name, stack in stacks.items():
        if lists := [module for module in stack.modules() if isinstance(module, nn.ModuleList) and len(module)]:
            found[f"{name}.layers"] = max(lists, key=rank)
    if children[-1] not in (model.base_model, *stacks.values()):
        found["head"] = children[-1]
    tables = [module for module in stacks.get("decoder", model).modules() if isinstance(module, nn.Embedding)]
    if tables and (model.config.is_encoder_decoder or model.main_input_name == "input_ids"):
        found["embeddings"] = tables[0]
    return {name: paths[module] for name, module in found.items()}


class _Constant(nn.Module):
    def __init__(self, output: Any) -> None:
        super().__init__()
        self.output = output

    def forward(self, *arguments: Any, **options: Any) -> Any:
        return self.output


def with_output(model: nn.Module, path: str, output: Any) -> nn.Module:
    """A shallow copy of ``model`` in which the submodule at ``path`` just gives ``output``, as from the cache.

    The two share every tensor, and ``model`` itself is left as it is.
    """
    return with_module(model, path, _Constant(output))


def with_module(model: nn.Module, path: str, module: nn.Module) -> nn.Module:
    """A shallow copy of ``model`` that has ``module`` at ``path``."""
    if not path:
        return module
    name, _, rest = path.partition(".")
    other = copy.copy(model)
    other._modules = {**model._modules, name: with_module(model.get_submodule(name), rest, module)}
    return other


@contextmanager
def _quiet() -> Iterator[None]:
    """Without transformers' progress bar and its report on the weights. The job gives its own."""
    from transformers.utils import logging

    verbosity, had_bar = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bar:
            logging.enable_progress_bar()


def _size(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())
