"""The usual tools, set up as their makers advise."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from ...recipes.asr import audio, scoring
from . import inputs
from .jobs import ALPHA, BATCH, CLIP, JOBS, RANK, WARMUP, WEIGHT_DECAY, Spec


def train(spec: Spec) -> dict[str, float]:
    """As in transformers' guide to fine-tuning Whisper: features are extracted once, for all epochs and rates."""
    import transformers
    from transformers import Seq2SeqTrainer, Seq2SeqTrainingArguments, WhisperForConditionalGeneration, WhisperProcessor

    job = JOBS[spec.job]
    folder = Path(spec.shared)
    processor: Any = WhisperProcessor.from_pretrained(folder / "model")
    marks = ["startoftranscript", job.language, "transcribe", "notimestamps", "endoftext"]
    _, *prompt, end = processor.tokenizer.convert_tokens_to_ids([f"<|{mark}|>" for mark in marks])

    def examples(*splits: str) -> list[dict[str, Any]]:
        rows = []
        for samples, text in inputs.examples(spec, *splits):
            features = processor.feature_extractor(
                samples, sampling_rate=audio.RATE, return_tensors="pt"
            ).input_features
            labels = [*prompt, *processor.tokenizer.encode(f" {text}", add_special_tokens=False), end]
            rows.append({"text": text, "input_features": features[0], "labels": labels})
        return rows

    def collate(rows: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
        labels = torch.nn.utils.rnn.pad_sequence([torch.tensor(row["labels"]) for row in rows], True, -100)
        return {"input_features": torch.stack([row["input_features"] for row in rows]), "labels": labels}

    def wer(model: Any, rows: list[dict[str, Any]]) -> float:
        hypotheses = []
        for start in range(0, len(rows), BATCH):
            features = collate(rows[start : start + BATCH])["input_features"].to(model.device)
            hypotheses += processor.batch_decode(
                model.eval().generate(input_features=features), skip_special_tokens=True
            )
        return scoring.error_rates(scoring.error_totals([row["text"] for row in rows], hypotheses))["wer"]

    is_headline = job.window is None
    rates = [job.rates[spec.repeat % len(job.rates)]] if is_headline else job.rates
    valid = examples("valid")
    test = valid + examples("test") if is_headline else examples("test")
    started = time.perf_counter()
    data = examples("train")
    seconds = time.perf_counter() - started
    scores = []
    for rate in rates:
        transformers.set_seed(0)
        model: Any = WhisperForConditionalGeneration.from_pretrained(folder / "model")
        if job.has_adapters:
            model = _with_adapters(model, job.freeze)
        else:
            model.freeze_encoder()
        arguments = Seq2SeqTrainingArguments(
            output_dir=str(Path(spec.out, str(rate))),
            per_device_train_batch_size=BATCH,
            num_train_epochs=job.epochs,
            learning_rate=rate,
            warmup_steps=WARMUP,
            weight_decay=WEIGHT_DECAY,
            max_grad_norm=CLIP,
            optim="adamw_torch_fused",
            bf16=spec.precision == "bf16",
            fp16=spec.precision == "fp16",
            use_cpu=spec.device == "cpu",
            save_strategy="epoch",
            remove_unused_columns=False,
            report_to="none",
            disable_tqdm=True,
        )
        trainer = Seq2SeqTrainer(model=model, args=arguments, train_dataset=data, data_collator=collate)
        with torch.no_grad():  # untimed, like our scoring before the first step: a device's first use is slow
            model(**{key: value.to(model.device) for key, value in collate(valid[:1]).items()})
        if is_headline:  # our command scores the starting model too
            wer(model, test)
        started = time.perf_counter()
        trainer.train()
        seconds += time.perf_counter() - started
        scores.append((wer(model, valid) if rates[1:] else 0.0, wer(model, test)))
    figures = {"seconds": seconds, "wer": min(scores, key=lambda pair: pair[0])[1]}
    return figures | ({"rate": rates[0], "command_seconds": time.time() - spec.started} if is_headline else {})


def _with_adapters(model: Any, frozen: str) -> Any:
    from peft import LoraConfig, get_peft_model

    layers = rf"model\.{'decoder' if frozen == 'encoder' else ''}.*\.(q|k|v|out)_proj"
    return get_peft_model(model, LoraConfig(r=RANK, lora_alpha=ALPHA, target_modules=layers))


def average_files(files: list[Path], out: Path) -> None:
    total = {name: tensor.clone() for name, tensor in load_file(files[0]).items()}
    for file in files[1:]:
        for name, tensor in load_file(file).items():
            total[name] += tensor
    save_file({name: tensor.div_(len(files)) for name, tensor in total.items()}, out)
    with out.open("rb+") as stream:
        os.fsync(stream.fileno())


def ema_update(model: Any, decay: float) -> Callable[[], None]:
    model.freeze_encoder()
    average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(decay))
    return lambda: average.update_parameters(model)
