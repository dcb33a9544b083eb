"""A tiny random Whisper that has what the smoke model lacks: timestamps, previous text and forbidden tokens."""

import json
from pathlib import Path

from tokenizers import Tokenizer

from frostline.recipes.asr.demos import smoke
from frostline.recipes.asr.recipe import RECIPE
from frostline.recipes.asr.schema import AsrConfig, AsrDataConfig, AsrModelConfig
from frostline.recipes.asr.whisper.files import WhisperFiles, transformers_model


def timestamped_files(max_length=10, **config):
    files = smoke.model_files()
    spec = json.loads(files["tokenizer.json"])
    names = [token["content"] for token in spec["added_tokens"]]
    tokenizer = Tokenizer.from_str(json.dumps(spec | {"added_tokens": []}))
    tokenizer.add_special_tokens(
        [*names[:-1], "<|translate|>", "<|startoflm|>", "<|startofprev|>", "<|nospeech|>", names[-1]]
    )
    tokenizer.add_tokens([f"<|{step / 50:.2f}|>" for step in range(1501)])
    forbidden = {"suppress_tokens": [tokenizer.token_to_id(symbol) for symbol in '#/("']}
    config = json.loads(files["config.json"]) | {"vocab_size": tokenizer.get_vocab_size(), "dropout": 0.0} | config
    generation = json.loads(files["generation_config.json"]) | forbidden | {"max_length": max_length}
    return {
        "config.json": json.dumps({"encoder_layers": 1} | config).encode(),
        "generation_config.json": json.dumps(generation).encode(),
        "tokenizer.json": tokenizer.to_str().encode(),
    }


def timestamped_text(**options):
    return WhisperFiles(timestamped_files(**options), "marked")


def timestamped_folder(folder, **options):
    files = timestamped_files(**options)
    model = transformers_model(json.loads(files["config.json"]))
    model.proj_out.weight.data[model.config.eos_token_id + 1 :] *= 0.1  # so that it writes text, not only timestamps
    model.save_pretrained(folder)
    for name, content in files.items():
        Path(folder, name).write_bytes(content)
    return str(folder)


def make_task(name="smoke", window="merged", batch_size=4, data=None, **model):
    data = AsrDataConfig(**(data or {"demo": "smoke"}), batch_size=batch_size, language="fr")
    task = RECIPE.build(AsrConfig(model=AsrModelConfig(name, window=window, **model), data=data), None)
    task.model.eval()
    return task
