"""The peer's side of a training job, as in transformers' guide to fine-tuning Whisper."""

import hashlib
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutput

from ..recipes.asr import audio, scoring
from . import inputs
from .jobs import ALPHA, BATCH, CLIP, RANK, TURBO, WARMUP, WEIGHT_DECAY, Spec

TIMED_STEPS = 10


def train(spec: Spec) -> dict[str, float]:
    """Features are extracted once, for all epochs and rates."""
    job = spec.job
    processor: Any = transformers.WhisperProcessor.from_pretrained(spec.model)
    has_defaults = job.window is None
    rates = [job.rates[spec.repeat % len(job.rates)]] if has_defaults else job.rates
    valid = _examples(spec, processor, "valid")
    test = (valid if has_defaults else []) + _examples(spec, processor, "test")
    started = time.perf_counter()
    data = _examples(spec, processor, "train")
    seconds = time.perf_counter() - started
    scores = []
    shortcut = None
    for rate in rates:
        trainer = _trainer(spec, rate, data)
        model = trainer.model
        if job.model == TURBO and spec.device == "cpu":
            trainer.add_callback(shortcut := _Shortcut(model.get_encoder()))
        with torch.no_grad():  # untimed, like our scoring before the first step: a device's first use is slow
            model(**{key: value.to(model.device) for key, value in _collate(valid[:1]).items()})
        if has_defaults:  # our command scores the starting model too
            _wer(model, processor, test)
        started = time.perf_counter()
        trainer.train()
        seconds += time.perf_counter() - started
        scores.append((_wer(model, processor, valid) if rates[1:] else 0.0, _wer(model, processor, test)))
    figures = {"seconds": seconds, "wer": min(scores, key=lambda pair: pair[0])[1]}
    if shortcut and shortcut.is_taken:
        return figures | {"rate": rates[0], "seconds": seconds + shortcut.spared_seconds(), "timed_steps": TIMED_STEPS}
    return figures | ({"rate": rates[0], "command_seconds": time.time() - spec.started} if has_defaults else {})


class _Shortcut(transformers.TrainerCallback):  # type: ignore[misc]
    """On a CPU a step of turbo takes minutes. After the timed ones the frozen encoder's outputs are reused.

    That is the same maths. They are kept on disk, so as not to add to the peak of memory.
    """

    def __init__(self, encoder: Any) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self._seconds: list[float] = []
        self._started = 0.0
        self._encode = encoder.forward
        encoder.forward = self._forward

    @property
    def is_taken(self) -> bool:
        return len(self._seconds) >= TIMED_STEPS

    def spared_seconds(self) -> float:
        """What the later steps would have taken more, at the median of the timed ones."""
        usual = statistics.median(self._seconds[:TIMED_STEPS])
        return sum(usual - seconds for seconds in self._seconds[TIMED_STEPS:])

    def on_step_begin(self, *arguments: Any, **options: Any) -> None:
        self._started = time.perf_counter()

    def on_step_end(self, *arguments: Any, **options: Any) -> None:
        self._seconds.append(time.perf_counter() - self._started)

    def _forward(self, input_features: Tensor, *arguments: Any, **options: Any) -> Any:
        files = [Path(self._folder.name, hashlib.sha256(clip.numpy().tobytes()).hexdigest()) for clip in input_features]
        if self.is_taken and all(map(Path.exists, files)):
            return BaseModelOutput(last_hidden_state=torch.stack([torch.load(file) for file in files]))
        output = self._encode(input_features, *arguments, **options)
        for file, states in zip(files, output.last_hidden_state, strict=True):
            torch.save(states.clone(), file)
        return output


def _trainer(spec: Spec, rate: float, data: list[dict[str, Any]]) -> Any:
    transformers.set_seed(0)
    # turbo is published in fp16, which transformers would otherwise keep, and in which it cannot train.
    model: Any = transformers.WhisperForConditionalGeneration.from_pretrained(spec.model, dtype=torch.float32)
    if spec.job.has_adapters:
        from peft import LoraConfig, get_peft_model

        layers = rf"model\.{'decoder' if spec.job.freeze == 'encoder' else ''}.*\.(q|k|v|out)_proj"
        model = get_peft_model(model, LoraConfig(r=RANK, lora_alpha=ALPHA, target_modules=layers))
    else:
        model.freeze_encoder()
    arguments = transformers.Seq2SeqTrainingArguments(
        output_dir=str(Path(spec.out, str(rate))),
        per_device_train_batch_size=BATCH,
        num_train_epochs=spec.job.epochs,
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
    return transformers.Seq2SeqTrainer(model=model, args=arguments, train_dataset=data, data_collator=_collate)


def _examples(spec: Spec, processor: Any, split: str) -> list[dict[str, Any]]:
    names = [spec.job.language, "transcribe", "notimestamps", "endoftext"]
    *prompt, end = processor.tokenizer.convert_tokens_to_ids([f"<|{name}|>" for name in names])
    rows = []
    for samples, text in inputs.examples(spec, split):
        features = processor.feature_extractor(samples, sampling_rate=audio.RATE, return_tensors="pt").input_features
        labels = [*prompt, *processor.tokenizer.encode(f" {text}", add_special_tokens=False), end]
        rows.append({"text": text, "input_features": features[0], "labels": labels})
    return rows


def _collate(rows: list[dict[str, Any]]) -> dict[str, Tensor]:
    labels = torch.nn.utils.rnn.pad_sequence([torch.tensor(row["labels"]) for row in rows], True, -100)
    return {"input_features": torch.stack([row["input_features"] for row in rows]), "labels": labels}


def _wer(model: Any, processor: Any, rows: list[dict[str, Any]]) -> float:
    hypotheses = []
    for start in range(0, len(rows), BATCH):
        features = _collate(rows[start : start + BATCH])["input_features"].to(model.device)
        hypotheses += processor.batch_decode(model.eval().generate(input_features=features), skip_special_tokens=True)
    return scoring.error_rates(scoring.error_totals([row["text"] for row in rows], hypotheses))["wer"]
