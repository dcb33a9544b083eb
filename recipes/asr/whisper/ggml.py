"""A Whisper as the one file that whisper.cpp reads.

All is little-endian: a magic number, eleven sizes, the mel filters, each text token's bytes, and then the tensors,
under the names that OpenAI gave them.
"""

import json
import re
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from ....core.errors import InputError
from ....core.names import Names
from ...common.models.exports import Written, check_range
from ..audio import Samples
from ..audio.features import mel_filters
from .exported import WhisperProgram
from .files import CONFIG, TOKENIZER

WEIGHTS = "ggml-model.bin"
#: A level of ggml's log.
_LOG_ERROR = 4
_MAGIC = 0x67676D6C
#: ggml numbers a file's main type and a tensor's type differently.
_FILE_TYPES = {"float16": 1, "bfloat16": 24}
_TENSOR_TYPES = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 30}
_SIZES = ["vocab_size", "max_source_positions", "d_model", "encoder_attention_heads", "encoder_layers"]
_SIZES += ["max_target_positions", "d_model", "decoder_attention_heads", "decoder_layers", "num_mel_bins"]
#: whisper.cpp works the control tokens out from the vocabulary's size: English-only, multilingual, and large-v3.
_CONTROL_TOKENS = ("<|endoftext|>", "<|startoftranscript|>", "<|transcribe|>", "<|notimestamps|>")
_CONTROL_IDS = {
    51864: [50256, 50257, 50358, 50362],
    51865: [50257, 50258, 50359, 50363],
    51866: [50257, 50258, 50360, 50364],
}
_WHOLE_NAMES = {
    "encoder.embed_positions.weight": "encoder.positional_embedding",
    "decoder.embed_positions.weight": "decoder.positional_embedding",
    "encoder.layer_norm.weight": "encoder.ln_post.weight",
    "encoder.layer_norm.bias": "encoder.ln_post.bias",
}
_SEGMENTS = {
    "layers": "blocks",
    "embed_tokens": "token_embedding",
    "layer_norm": "ln",
    "self_attn": "attn",
    "self_attn_layer_norm": "attn_ln",
    "encoder_attn": "cross_attn",
    "encoder_attn_layer_norm": "cross_attn_ln",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "out",
    "fc1": "mlp.0",
    "fc2": "mlp.2",
    "final_layer_norm": "mlp_ln",
}
_EMBEDDING = "model.decoder.embed_tokens.weight"
_OUTPUT = "proj_out.weight"


def write(
    options: Mapping[str, Any], folder: Path, model: nn.Module, files: Mapping[str, bytes], dtype: str
) -> Written:
    """``options`` are for pywhispercpp, since the file holds no settings of decoding."""
    from transformers import WhisperConfig

    tensors = Names(model).stored
    config = WhisperConfig.from_dict(json.loads(files[CONFIG]))
    tokenizer = Tokenizer.from_str(files[TOKENIZER].decode("utf-8-sig"))
    if fault := _misfit(config, tokenizer, tensors):
        raise InputError(f"whisper.cpp cannot run this model, since {fault}. Leave --format out.")
    check_range(tensors, dtype)
    filters = mel_filters(config.num_mel_bins).T
    with (folder / WEIGHTS).open("wb") as file:
        _write_numbers(file, _MAGIC, *(getattr(config, size) for size in _SIZES), _FILE_TYPES[dtype])
        _write_numbers(file, *filters.shape)
        _write_values(file, filters)
        _write_vocabulary(file, tokenizer, _CONTROL_IDS[config.vocab_size][0])
        for name, tensor in tensors.items():
            if name != _OUTPUT:
                _write_tensor(file, _renamed(name), tensor, dtype)
    return Written("whisper.cpp", "whisper.cpp", _usage(options), lambda _: WhisperCpp(folder, options), "pywhispercpp")


def _misfit(config: Any, tokenizer: Tokenizer, tensors: Mapping[str, Tensor]) -> str | None:
    """The file has no field for any of these: whisper.cpp takes them to be as in OpenAI's models."""
    if list(map(tokenizer.token_to_id, _CONTROL_TOKENS)) != _CONTROL_IDS.get(config.vocab_size):
        return f"its vocabulary of {config.vocab_size} tokens is not laid out as OpenAI's"
    if _OUTPUT in tensors and not torch.equal(tensors[_OUTPUT], tensors[_EMBEDDING]):
        return "its output layer is not tied to its embedding"
    usual = dict.fromkeys(("encoder_ffn_dim", "decoder_ffn_dim"), 4 * config.d_model)
    usual |= {"activation_function": "gelu", "max_source_positions": 1500}
    for key, value in usual.items():
        if getattr(config, key) != value:
            return f"its {key} is {getattr(config, key)}, not {value}"
    return None


def _renamed(name: str) -> str:
    name = name.removeprefix("model.")
    return _WHOLE_NAMES.get(name) or ".".join(_SEGMENTS.get(segment, segment) for segment in name.split("."))


def _write_vocabulary(file: BinaryIO, tokenizer: Tokenizer, count: int) -> None:
    """The ``count`` tokens of text. whisper.cpp names the others itself."""
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    byte_of = {character: byte for byte, character in bytes_to_unicode().items()}
    _write_numbers(file, count)
    for number in range(count):
        spelling = bytes(byte_of[character] for character in tokenizer.id_to_token(number) or "")
        _write_numbers(file, len(spelling))
        file.write(spelling)


def _write_tensor(file: BinaryIO, name: str, tensor: Tensor, dtype: str) -> None:
    """Only matrices have the file's type. whisper.cpp fixes that of the others."""
    if tensor.ndim == 1 or name.endswith("positional_embedding"):
        dtype = "float32"
    elif tensor.ndim == 3 and dtype == "bfloat16":
        dtype = "float16"
    tensor = tensor.to(getattr(torch, dtype))
    if re.fullmatch(r"encoder\.conv\d\.bias", name):
        tensor = tensor[:, None]
    _write_numbers(file, tensor.ndim, len(name), _TENSOR_TYPES[tensor.dtype], *reversed(tensor.shape))
    file.write(name.encode())
    _write_values(file, tensor)


def _write_numbers(file: BinaryIO, *numbers: int) -> None:
    file.write(struct.pack(f"<{len(numbers)}i", *numbers))


def _write_values(file: BinaryIO, tensor: Tensor) -> None:
    file.write(tensor.detach().contiguous().flatten().view(torch.uint8).numpy().data)


def _usage(options: Mapping[str, Any]) -> str:
    flags = f"--language {options['language']} --no-fallback{' --no-timestamps' * ('no_timestamps' in options)}"
    arguments = ", ".join(f"{name}={value!r}" for name, value in options.items())
    return (
        "from pywhispercpp.model import Model\n\n"
        f'segments = Model(f"{{FOLDER}}/{WEIGHTS}", {arguments}).transcribe("clip.wav")\n'
        'print(" ".join(segment.text for segment in segments))\n'
        f"# Or in a shell: whisper-cli --model {WEIGHTS} {flags} clip.wav"
    )


class WhisperCpp(WhisperProgram):
    """With the defaults of its binding (greedy, timestamps, previous text, a GPU if it is built for one)."""

    def __init__(self, folder: Path, options: Mapping[str, Any]) -> None:
        from pywhispercpp.model import Model

        self._language = options["language"]
        with _logged_errors_raised():
            self._model = Model(
                str(folder / WEIGHTS), **options, n_threads=torch.get_num_threads(), print_progress=False
            )

    def recording(self, samples: Samples, language: str) -> str:
        with _logged_errors_raised():
            segments = self._model.transcribe(samples, language=language or self._language)
        return " ".join(segment.text for segment in segments)


@contextmanager
def _logged_errors_raised() -> Iterator[None]:
    """The binding would go on without a model, and crash."""
    from _pywhispercpp import whisper_log_set

    logged: list[tuple[int, str]] = []
    whisper_log_set(lambda level, text: logged.append((level, text)))
    try:
        yield
    finally:
        whisper_log_set(None)
    if errors := [text for level, text in logged if level == _LOG_ERROR]:
        raise RuntimeError(errors[0])
