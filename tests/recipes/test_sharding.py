"""trainer.shard on two CPU ranks, against DDP."""

import os

import pytest
import torch
from safetensors.torch import load_file

from frostline.core import read_weights

from commands import checkpoint, lines, run_in_process, shorten_the_window
from ranks import on_two_ranks

COMMON = [
    "+experiment=asr/smoke",
    "wandb.mode=disabled",
    "trainer.device=cpu",
    "data.batch_size=5",
    "trainer.max_steps=4",
]
COMMON += ["optim.eps=1e-3", "trainer.clip=0.5", "schedule=constant"]
OFFLOADED_WINDOW = ["average=window", "average.window=2", "average.offload=true"]
CASES = {
    "staged": [
        "+freeze=gradual",
        "freeze.until=3",
        "groups=slow_encoder",
        "model.embedding_rows=corpus",
        "trainer.accumulate=2",
    ],
    "lora": ["+freeze=encoder", "+adapter=lora", "trainer.activation_checkpointing=true", *OFFLOADED_WINDOW],
}


def all_runs(folder):
    os.chdir(folder)
    shorten_the_window(pytest.MonkeyPatch())
    os.environ["WORLD_SIZE"], os.environ["RANK"] = "2", str(torch.distributed.get_rank())
    for name, settings in CASES.items():
        run_in_process(*COMMON, *settings, f"hydra.run.dir={name}")
        run_in_process(*COMMON, *settings, "trainer.stop_at=1", f"hydra.run.dir={name}-mixed")
        run_in_process(f"resume={name}-mixed", "trainer.shard=true", "trainer.stop_at=3")
        run_in_process(f"resume={name}-mixed", "trainer.shard=false")
    run_in_process(*COMMON, *CASES["staged"], "trainer.shard=true", "hydra.run.dir=staged-sharded")
    for key, named in {
        "optim=adafactor": "Adafactor",
        "model.layerdrop=0.1": "layerdrop",
    }.items():
        assert named in run_in_process(*COMMON[:5], "trainer.shard=true", key, status=1).err


def test_shards_end_as_ddp_does_and_each_resumes_the_other(tmp_path, train):
    on_two_ranks(all_runs, tmp_path)
    for run in ("staged-sharded", "staged-mixed", "lora-mixed"):
        plain = run.partition("-")[0]
        torch.testing.assert_close(read_weights(run), read_weights(plain), atol=1e-5, rtol=0)
        torch.testing.assert_close(lines(f"{run}/metrics.jsonl"), lines(f"{plain}/metrics.jsonl"), atol=1e-4, rtol=1e-4)
        for file in ("weights.safetensors", "average.safetensors"):
            ours, theirs = (load_file(checkpoint(name, 4) / file) for name in (run, plain))
            torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=0)
    assert "no effect in one process" in train("resume=staged-sharded", "trainer.max_steps=5").err
