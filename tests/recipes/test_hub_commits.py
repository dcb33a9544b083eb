"""A run keeps the commits of its hub model and datasets, though the hub moves on."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pyarrow
import pytest
import torch
from pyarrow import parquet

from frostline.core import read_weights

from clips import write
from commands import checkpoint, lines
from encoders import encoder_folder
from toy import changed

OLD, NEW = "a" * 40, "b" * 40


@pytest.fixture
def publish_model(train, monkeypatch):
    """Puts a new random model into the client's cache, as the head of org/model. Nothing is downloaded."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(Path("hub").resolve()))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

    def publish(commit):
        write(f"hub/models--org--model/.no_exist/{commit}/tokenizer_config.json", "")
        write("hub/models--org--model/refs/main", commit)
        return encoder_folder(f"hub/models--org--model/snapshots/{commit}")

    return publish


def test_the_starting_weights_are_read_again_at_the_runs_commit(script, publish_model):
    first = read_weights(publish_model(OLD))
    script("classification/train", "model.name=org/model", "+adapter=lora", "trainer.max_steps=1", "hydra.run.dir=run")
    publish_model(NEW)
    script("classification/average", "run=run", "merge=wise", "merge.alpha=0", "hydra.run.dir=start")
    name = "embeddings.word_embeddings.weight"
    assert torch.equal(read_weights("start")[f"bert.{name}"], first[name])
    script("export", "run", "--out", "out", "--format", "peft", "--clips", "0")


def test_a_resume_reads_the_rows_that_the_run_began_with_and_a_new_run_the_newest(script, monkeypatch):
    head = SimpleNamespace(sha=OLD)
    for commit, word in [(OLD, "pay"), (NEW, "drop")]:
        rows = {"text": [f"{word} {n}" for n in range(20)], "label": ["a", "b"] * 10}
        parquet.write_table(pyarrow.table(rows), write(f"{commit}/train.parquet", ""))
    api = SimpleNamespace(
        dataset_info=lambda name, revision, expand: SimpleNamespace(sha=revision or head.sha),
        list_repo_files=lambda name, repo_type, revision: ["train.parquet"],
    )
    monkeypatch.setattr(huggingface_hub, "HfApi", lambda: api)
    monkeypatch.setattr(
        huggingface_hub, "hf_hub_download", lambda name, file, repo_type, revision: f"{revision}/{file}"
    )
    settings = [f"model.name={encoder_folder('base')}", "data.train=hf://datasets/org/texts", "trainer.max_steps=2"]
    script("classification/train", *settings, "hydra.run.dir=whole")
    script("classification/train", *settings, "trainer.stop_at=1", "hydra.run.dir=run")
    head.sha = NEW
    script("classification/train", *settings, "resume=auto", "hydra.run.dir=run")
    assert not changed(*(read_weights(checkpoint(run, 2)) for run in ("whole", "run")))
    shutil.rmtree(OLD)
    script("classification/train", *settings, "init=run", "hydra.run.dir=next")
    assert all(row["source"].startswith("drop") for row in lines("next/predictions/valid.jsonl"))
