"""The model and the clips that both sides read."""

import json
import random
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import torch

from ..recipes.asr import audio
from ..recipes.asr.audio import RATE, Samples
from ..recipes.asr.demos import prompts, smoke
from ..recipes.asr.whisper.files import CONFIG, WhisperFiles, find_files
from ..recipes.asr.whisper.publishing import whisper as published
from ..recipes.common.data.text_files import TextFile
from ..recipes.common.models import hub
from ..recipes.common.schema import SPLITS
from .jobs import BATCH, TINY, TURBO, Spec

#: What generated inputs take from the real ones: each model's shape and stored type, and the French prompts' sizes.
SHAPES: dict[str, dict[str, Any]] = {
    TINY: {"d_model": 384, "vocab_size": 51865, "num_mel_bins": 80, "dtype": "float32"}
    | {"encoder_layers": 4, "encoder_attention_heads": 6, "encoder_ffn_dim": 1536}
    | {"decoder_layers": 4, "decoder_attention_heads": 6, "decoder_ffn_dim": 1536},
    TURBO: {"d_model": 1280, "vocab_size": 51866, "num_mel_bins": 128, "dtype": "float16"}
    | {"encoder_layers": 32, "encoder_attention_heads": 20, "encoder_ffn_dim": 5120}
    | {"decoder_layers": 4, "decoder_attention_heads": 20, "decoder_ffn_dim": 5120},
}
CLIPS = {"train": 398, "valid": BATCH, "test": 41}
#: Random weights never end a hypothesis, so it is cut at so many tokens, with its prompt.
_MAX_LENGTH = 10


def prepare(spec: Spec) -> None:
    job = spec.job
    if not spec.model.exists():
        _save_model(spec)
    if not job.epochs:
        return
    source = _corpus(spec)
    for split in SPLITS:
        rows = _rows(source / f"{split}.jsonl")
        most = {"train": job.clips, "valid": BATCH if job.window else None}.get(split)
        if most and most < len(rows):
            rows = rows[:most] if job.corpus == "an4" else random.Random(0).sample(rows, most)
        rows = [row | {"audio_filepath": str(source / row["audio_filepath"])} for row in rows]
        _write_rows(spec.manifest(split), rows[:BATCH] if spec.inputs == "smoke" else rows)


def examples(spec: Spec, *splits: str) -> list[tuple[Samples, str]]:
    rows = [row for split in splits for row in _rows(spec.manifest(split))]
    return [(audio.read(audio.Prober().clip(row["audio_filepath"])), row["text"]) for row in rows]


def _corpus(spec: Spec) -> Path:
    if spec.inputs != "real":
        return smoke.corpus() if spec.inputs == "smoke" else _noise(Path(spec.shared, "audio"))
    return Path(spec.an4) if spec.job.corpus == "an4" else prompts.corpus(spec.job.corpus)


def _save_model(spec: Spec) -> None:
    name = spec.job.model
    if spec.inputs == "real":
        text = WhisperFiles(find_files(name, None), name)
        spec.model.mkdir()
        shutil.copyfile(hub.fetch_weights(name) / "model.safetensors", spec.model / "model.safetensors")
    else:
        from transformers import WhisperConfig, WhisperForConditionalGeneration

        files = smoke.model_files()
        shape = {key: value for key, value in SHAPES[name].items() if spec.inputs == "generated" or key == "dtype"}
        config = json.loads(files[CONFIG]) | shape | {"dropout": 0.0, "init_std": 0.02}
        text = WhisperFiles(files | {CONFIG: json.dumps(config).encode()}, spec.inputs)
        text.max_length = _MAX_LENGTH
        torch.manual_seed(0)
        model: Any = WhisperForConditionalGeneration(WhisperConfig.from_dict(config))
        model.to(getattr(torch, config["dtype"])).save_pretrained(spec.model)
    for file, content in published(text, spec.job.language, text.mels).files.items():
        (spec.model / file).write_bytes(content)


def _noise(folder: Path) -> Path:
    rng = np.random.default_rng(0)
    folder.mkdir(exist_ok=True)
    for split, size in CLIPS.items():
        rows = []
        for number in range(size):
            seconds = float(np.clip(rng.lognormal(0.6, 0.7), 0.4, 15))
            name = f"{split}-{number}.wav"
            soundfile.write(folder / name, rng.uniform(-0.1, 0.1, int(seconds * RATE)), RATE)
            text = " ".join(rng.choice(["do", "re", "mi", "fa"], int(4 * seconds) + 1))
            rows.append({"audio_filepath": name, "text": text})
        _write_rows(folder / f"{split}.jsonl", rows)
    return folder


def _rows(file: Path) -> list[Any]:
    return [json.loads(line) for _, line in TextFile(file).lines()]


def _write_rows(file: Path, rows: list[Any]) -> None:
    file.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
