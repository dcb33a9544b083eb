"""The model, the clips and the weight files that both sides read."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import soundfile
import torch
from safetensors.torch import save_file

from ...recipes.asr import audio
from ...recipes.asr.audio import RATE, Samples
from ...recipes.asr.demos import prompts, smoke
from ...recipes.asr.whisper.files import WhisperFiles, find_files, transformers_model
from ...recipes.common.data.text_files import TextFile
from ...recipes.common.models import hub
from ...recipes.common.schema import SPLITS
from .jobs import BATCH, JOBS, Spec

MODEL = "openai/whisper-tiny"
# whisper-tiny's sizes, and the French prompts'.
_SIZES = {"d_model": 384, "vocab_size": 51865} | {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in {"layers": 4, "attention_heads": 6, "ffn_dim": 1536}.items()
}
_CLIPS = {"train": 398, "valid": BATCH, "test": 41}


def prepare(spec: Spec) -> None:
    folder = Path(spec.shared)
    is_small = spec.inputs == "smoke"
    if spec.job == "merge":
        _weight_files(folder, is_small)
        return
    job = JOBS[spec.job]
    shutil.rmtree(folder / "model", ignore_errors=True)
    _model(folder / "model", spec.inputs, job.language)
    if not job.epochs:
        return
    source = _corpus(spec)
    for split in SPLITS:
        rows = [json.loads(line) for _, line in TextFile(source / f"{split}.jsonl").lines()]
        most = {"train": job.clips, "valid": BATCH if job.window else None}.get(split)
        if most and most < len(rows):
            rows = random.Random(0).sample(rows, most) if job.window else rows[:most]
        rows = [row | {"audio_filepath": str(source / row["audio_filepath"])} for row in rows]
        (folder / f"{split}.jsonl").write_text(
            "".join(json.dumps(row) + "\n" for row in rows[: BATCH if is_small else None])
        )


def examples(spec: Spec, *splits: str) -> list[tuple[Samples, str]]:
    rows = [json.loads(line) for split in splits for _, line in TextFile(Path(spec.shared, f"{split}.jsonl")).lines()]
    return [(audio.read(audio.Prober().clip(row["audio_filepath"])), row["text"]) for row in rows]


def _corpus(spec: Spec) -> Path:
    if spec.inputs != "real":
        return smoke.corpus() if spec.inputs == "smoke" else _audio(Path(spec.shared))
    corpus = JOBS[spec.job].corpus
    return Path(spec.an4) if corpus == "an4" else prompts.corpus(corpus)


def weight_files(folder: Path) -> list[Path]:
    return [folder / f"{number}.safetensors" for number in range(8)]


def _weight_files(folder: Path, is_small: bool) -> None:
    """240 MB each, shaped much as T5-small is."""
    shapes = [(32128, 512), *[(512, 512)] * 70, *[(2048, 512)] * 24, *[(512,)] * 32]
    for file in weight_files(folder):
        save_file(
            {f"layers.{n}": torch.rand(shape) for n, shape in enumerate(shapes[1:4] if is_small else shapes)}, file
        )


def _model(folder: Path, inputs: str, language: str) -> None:
    from ...recipes.asr.whisper.publishing import whisper as published

    if inputs == "real":
        text = WhisperFiles(find_files(MODEL, None), MODEL)
        folder.mkdir()
        shutil.copyfile(hub.fetch_weights(MODEL) / "model.safetensors", folder / "model.safetensors")
    else:
        text = WhisperFiles(smoke.model_files(), "generated")
        text.config |= {"dropout": 0.0} | (_SIZES if inputs == "generated" else {})
        torch.manual_seed(0)
        transformers_model(text.config).save_pretrained(folder)
    for name, content in published(text, language, 80).files.items():
        (folder / name).write_bytes(content)


def _audio(parent: Path) -> Path:
    rng = np.random.default_rng(0)
    folder = parent / "audio"
    folder.mkdir(exist_ok=True)
    for split, size in _CLIPS.items():
        rows = []
        for number in range(size):
            seconds = float(np.clip(rng.lognormal(0.6, 0.7), 0.4, 15))
            name = f"{split}-{number}.wav"
            soundfile.write(folder / name, rng.uniform(-0.1, 0.1, int(seconds * RATE)), RATE)
            text = " ".join(rng.choice(["do", "re", "mi", "fa"], int(4 * seconds) + 1))
            rows.append(json.dumps({"audio_filepath": name, "text": text}) + "\n")
        (folder / f"{split}.jsonl").write_text("".join(rows))
    return folder
