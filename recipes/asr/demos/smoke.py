"""A generated corpus and a tiny Whisper: the whole recipe, offline, in seconds."""

import json
import random
from pathlib import Path

import numpy as np
import soundfile
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from ...common.data.cache import cached
from ..audio import RATE

_TONES = {"do": 262, "re": 392, "mi": 587, "fa": 880, "so": 1319, "la": 1976}
_SIZES = {"train": 24, "valid": 7, "test": 7}
_LANGUAGES = ("en", "fr", "es", "de", "ja", "zh", "hi", "th")


def corpus() -> Path:
    return cached("smoke", _write_corpus)


def _write_corpus(folder: Path) -> None:
    rng = random.Random(0)
    time = np.arange(RATE // 5) / RATE
    for split, size in _SIZES.items():
        rows = []
        for number in range(size):
            words = rng.choices(list(_TONES), k=rng.randint(1, 3))
            name = f"{split}-{number}"
            tones = [0.3 * np.sin(2 * np.pi * _TONES[word] * time) * np.hanning(len(time)) for word in words]
            soundfile.write(folder / f"{name}.wav", np.concatenate(tones), RATE)
            rows.append(json.dumps({"id": name, "audio_filepath": f"{name}.wav", "text": " ".join(words)}) + "\n")
        (folder / f"{split}.jsonl").write_text("".join(rows))


def model_files() -> dict[str, bytes]:
    """The files of a Whisper with real limits (30 s, 448 tokens) and a byte vocabulary, so any text fits."""
    merges = [pair for word in _TONES for pair in (("Ġ", word[0]), (f"Ġ{word[0]}", word[1]))]
    pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *("".join(pair) for pair in merges)]
    tokenizer = Tokenizer(models.BPE({piece: number for number, piece in enumerate(pieces)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    marks = ["endoftext", "startoftranscript", *_LANGUAGES, "transcribe", "notimestamps"]
    tokenizer.add_special_tokens([f"<|{mark}|>" for mark in marks])
    end = len(pieces)
    config: dict[str, object] = {"model_type": "whisper", "vocab_size": end + len(marks), "d_model": 32}
    for side in ("encoder", "decoder"):
        config |= {f"{side}_layers": 2, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 64}
    config["encoder_attention_heads"] = 1  # attention over 30 s is most of its time
    config |= {"pad_token_id": end, "bos_token_id": end, "eos_token_id": end, "decoder_start_token_id": end + 1}
    config |= {"dropout": 0.1, "init_std": 0.05, "begin_suppress_tokens": [end]}
    generation = {"is_multilingual": True, "max_length": 10, "begin_suppress_tokens": [end]}
    return {
        "config.json": json.dumps(config).encode(),
        "generation_config.json": json.dumps(generation).encode(),
        "tokenizer.json": tokenizer.to_str().encode(),
    }
