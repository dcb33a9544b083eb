import math
import multiprocessing
import os
import shutil
import time
from pathlib import Path

import pytest
import torch
from transformers import Wav2Vec2Config, Wav2Vec2ForCTC
from whispers import make_task

from frostline.core import Shard, freeze
from frostline.recipes.asr.demos import smoke as smoke_data
from frostline.recipes.asr.recipe import RECIPE
from frostline.recipes.asr.schema import AsrConfig, AsrDataConfig, AsrModelConfig
from frostline.recipes.asr.whisper import modules as whisper
from frostline.recipes.asr.whisper.window import Window
from frostline.recipes.common.config.values import changed
from frostline.recipes.common.models.disk_cache import DiskCache
from frostline.recipes.common.models.prefix import Store

from clips import tone
from commands import SMALL_CONFORMER, lines, results

pytestmark = pytest.mark.usefixtures("short_window")

FROZEN = ["+freeze=encoder", "trainer.epochs=1", "cache.dir=cache"]


def key(number):
    return f"{number:064x}"[::-1]


def content(number):
    return bytes([number]) * 8000


def entries(folder="cache"):
    return sorted(Path(folder).glob("entries/*/*"))


def computed(done):
    return [int(line.split()[-2]) for line in done.err.splitlines() if line.startswith("Encoder cache:")]


def fill_forever(folder):
    while True:
        cache = DiskCache(folder, 200_000)
        for number in range(40):
            cache.write(key(number), content(number))


def test_writers_that_race_and_are_killed_leave_only_whole_entries(tmp_path):
    context, seen = multiprocessing.get_context("fork"), 0
    for _ in range(5):
        writers = [context.Process(target=fill_forever, args=[tmp_path]) for _ in range(2)]
        for writer in writers:
            writer.start()
        time.sleep(0.1)
        for writer in writers:
            writer.kill()
            writer.join()
        for file in entries(tmp_path):
            if not file.suffix:
                seen += 1
                assert DiskCache(tmp_path, 1).read(file.name) == content(int(file.name[::-1], 16))
        assert sum(file.stat().st_size for file in entries(tmp_path)) <= 200_000 + 2 * 8004
    assert seen


def test_a_full_cache_drops_older_jobs_entries_and_keeps_its_own(tmp_path, caplog):
    limit = 10 * 8192
    first = DiskCache(tmp_path, limit)
    for number in range(15):
        first.write(key(number), content(number))
    assert [first.read(key(number)) is not None for number in range(15)] == [True] * 10 + [False] * 5
    assert caplog.text.count("cache.max_gb") == 1
    for file in entries(tmp_path):
        os.utime(file, (1, 1))
    second = DiskCache(tmp_path, limit)
    second.read(key(3))
    for number in range(20, 29):
        second.write(key(number), content(number))
    assert all(second.read(key(number)) for number in (3, *range(20, 29)))
    assert len(entries(tmp_path)) == 10


def test_the_key_follows_weights_content_and_window_but_not_paths_or_batches(smoke):
    shutil.copytree(smoke_data.corpus(), "data")
    own = [*FROZEN, "data.train=data/train.jsonl", "data.valid=data/valid.jsonl", "data.language=en"]
    smoke(*FROZEN)
    stored = {file: file.read_bytes() for file in entries()}
    shutil.rmtree("cache")
    smoke(*FROZEN, "data.batch_size=7")
    assert {file: file.read_bytes() for file in entries()} == stored
    assert computed(smoke(*own)) == [0]
    tone("data/train-0.wav")
    assert computed(smoke(*own)) == [1]
    assert computed(smoke(*FROZEN, "seed=1")) == computed(smoke(*FROZEN, "seed=1", "cache.dir=cold"))
    before = set(entries())
    assert computed(smoke(*FROZEN, "model.window=full"))[0] == len(set(entries()) - before) > 0
    assert "off, since data.augment" in smoke(*FROZEN, "data.augment=true", "dry_run=true").out


def test_damage_and_a_small_limit_cost_only_time(smoke):
    smoke(*FROZEN, "hydra.run.dir=a")
    for place, file in enumerate(entries()):
        data = file.read_bytes()
        file.write_bytes([data[:50], data[:99] + bytes([data[99] ^ 1]) + data[100:], b""][place % 3])
    smoke(*FROZEN, "hydra.run.dir=b")
    assert "cache.max_gb" in smoke(*FROZEN, "cache.dir=small", "cache.max_gb=3e-5", "hydra.run.dir=c").err
    assert 0 < sum(file.stat().st_size for file in entries("small")) <= 30_000
    Path("file").touch()
    assert "The run goes on" in smoke(*FROZEN, "cache.dir=file/x", "hydra.run.dir=d").err
    assert lines("a/metrics.jsonl") == lines("b/metrics.jsonl")
    for run in "cd":
        torch.testing.assert_close(lines(f"{run}/metrics.jsonl"), lines("a/metrics.jsonl"), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("model", [["model=whisper_smoke"], ["model=conformer_small", *SMALL_CONFORMER]])
def test_training_has_the_first_claim_on_the_cache(train, monkeypatch, model):
    own = [*model, *FROZEN, "data=smoke", "freeze.allow_random=true"]
    written, write = [], Store.write

    def record(store, content, states):
        if torch.is_grad_enabled():
            written.append((content, math.ceil((states.nbytes + 36) / 4096) * 4096))
        write(store, content, states)

    monkeypatch.setattr(Store, "write", record)
    train(*own, "hydra.run.dir=first")
    in_one_epoch, room = len(written), sum(dict(written).values())
    written.clear()
    # With trained weights, valid and test are scored before the first step.
    train(*own, "init=first", "trainer.epochs=2", "cache.dir=tight", f"cache.max_gb={(room + 1) / 1e9}")
    assert len(written) <= in_one_epoch


def test_with_a_full_cache_the_encoder_runs_in_batches(smoke, monkeypatch):
    sizes, forward = [], whisper.Encoder.forward
    monkeypatch.setattr(
        whisper.Encoder,
        "forward",
        lambda own, encoder_input, *cut: sizes.append(len(encoder_input.lengths)) or forward(own, encoder_input, *cut),
    )
    smoke(*FROZEN, "cache.max_gb=1e-9", "model.long_audio=false", "trainer.stop_at=4")
    assert sizes[-1] > 1


def test_a_sweep_and_its_averages_share_outputs_and_starting_scores(smoke, average, monkeypatch):
    smoke("trainer.epochs=2", "hydra.run.dir=base")
    done = smoke("-m", *FROZEN, "init=base", "trainer.save_every=3", "optim.lr=1e-3,1e-4", "hydra.sweep.dir=sweep")
    assert computed(done)[1] == 0
    assert done.err.count("scores come from the cache") == 2
    assert results("sweep/0")["before"] == results("sweep/1")["before"] == results("base")["after"]
    assert "from the cache" not in smoke(*FROZEN, "init=base", "data.language=fr").err
    assert "from the cache" not in smoke(*FROZEN, "init=sweep/0").err
    monkeypatch.setattr(Store, "write", None)
    monkeypatch.setattr(whisper.Encoder, "forward", None)
    average("-m", "run=sweep/0", "merge.k=1,2")


@pytest.mark.parametrize("family", ["conformer", "wav2vec2"])
def test_a_ctc_head_trains_alike_on_cached_outputs(train, family):
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
    Wav2Vec2ForCTC(Wav2Vec2Config(**sizes, conv_dim=[8] * 7, num_conv_pos_embedding_groups=2)).save_pretrained("base")
    model = {
        "conformer": ["model=conformer_small", *SMALL_CONFORMER],
        "wav2vec2": ["model=wav2vec2_base", "model.name=base", "model.pretrained=false"],
    }[family]
    settings = [*model, *FROZEN, "data=smoke", "freeze.allow_random=true", "trainer.epochs=2"]
    assert computed(train(*settings, "hydra.run.dir=on"))[0] > 0
    train(*settings, "cache.enabled=false", "hydra.run.dir=off")
    on, off = ([row["train/loss"] for row in lines(f"{run}/metrics.jsonl")] for run in ("on", "off"))
    assert on == pytest.approx(off, abs=1e-5)


def test_no_backward_pass_runs_through_a_frozen_front(train):
    Wav2Vec2ForCTC(
        Wav2Vec2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, conv_dim=[8] * 7)
    ).save_pretrained("base")
    task = RECIPE.build(AsrConfig(model=AsrModelConfig("base", family="wav2vec2"), data=AsrDataConfig("smoke")), None)
    freeze(task.model, "feature_encoder")
    outputs = []
    task.model.wav2vec2.feature_extractor.train().training = True
    task.model.wav2vec2.feature_extractor.register_forward_hook(lambda module, given, output: outputs.append(output))
    assert task.loss(next(iter(task.batches("train", Shard(), 0, 0))))[0].requires_grad
    assert not any(output.requires_grad for output in outputs)


@pytest.mark.cuda
def test_a_gpu_stores_its_outputs_in_the_compute_type_and_reads_the_same_back(smoke):
    settings = [*FROZEN, "trainer.device=cuda", "trainer.precision=bf16", "trainer.stop_at=3", "data.workers=0"]
    assert computed(smoke(*settings, "hydra.run.dir=cold")) > [0]
    assert computed(smoke(*settings, "hydra.run.dir=warm")) == [0]
    cold, warm = ([row["train/loss"] for row in lines(f"{run}/metrics.jsonl")] for run in ("cold", "warm"))
    assert warm == pytest.approx(cold, rel=1e-3)
    smoke(*FROZEN, "trainer.device=cpu", "trainer.stop_at=3", "cache.dir=fp32")
    half, whole = (sum(file.stat().st_size for file in entries(folder)) for folder in ("cache", "fp32"))
    assert half == pytest.approx(whole / 2, rel=0.02)
    assert "Cache: off" in smoke("+adapter=lora", "model.dropout=0", "trainer.device=cuda", "dry_run=true").out


def test_workers_make_no_features_for_cached_clips_until_the_encoder_trains(smoke, monkeypatch):
    settings = ["freeze.patterns=[encoder]", "freeze.until=9", "trainer.epochs=2", "cache.dir=cache"]
    smoke(*settings, "trainer.stop_at=11", "hydra.run.dir=alone")
    smoke(*settings, "trainer.stop_at=11", "data.workers=1", "hydra.run.dir=workers")
    assert lines("workers/metrics.jsonl") == lines("alone/metrics.jsonl")
    features = Window.features

    def only_in_the_main_process(*arguments):
        assert torch.utils.data.get_worker_info() is None
        return features(*arguments)

    task = make_task()
    freeze(task.model, "encoder")
    for batch in task.batches("test", Shard(), 0, 0):
        task.score(batch)
    monkeypatch.setattr(Window, "features", only_in_the_main_process)
    task = task.with_config(changed(task.config, {"data.workers": 1}))
    assert len(list(task.batches("test", Shard(), 0, 0))) == task.batch_count("test")
