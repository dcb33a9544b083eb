"""Loading without a second copy, remembered digests, and weights held in 16 bits."""

import hashlib
import os
import weakref

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from frostline.core import add_lora, freeze, load_checkpoint, load_weights, read_weights, save_checkpoint
from frostline.core.freezing.half_precision import move_in_half
from frostline.core.names import Names
from frostline.core.storage import blocks, digests, stored, writing
from frostline.core.storage.digests import content_digest

from toy import Net, assert_same, weights


def stack():
    return nn.Sequential(*(nn.Linear(64, 64) for _ in range(8)))


def plain_digest(tensors):
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}\n".encode() + tensor.detach().numpy().tobytes())
    return digest.hexdigest()


@pytest.mark.parametrize("source", ["file", "checkpoint", "resume", "adapters"])
def test_a_load_holds_few_tensors_at_a_time(tmp_path, monkeypatch, source):
    saved, model = stack(), stack()
    adapters = add_lora(saved, "**") if source == "adapters" else None
    for parameter in saved.parameters():
        nn.init.normal_(parameter)
    save_file(saved.state_dict(), tmp_path / "model.safetensors")
    save_checkpoint(tmp_path / "saved", saved)
    whole, alive, most = blocks.Entry.whole, weakref.WeakSet(), []

    def watched(entry):
        alive.add(tensor := whole(entry))
        most.append(sum(other.numel() for other in alive))
        return tensor

    monkeypatch.setattr(blocks.Entry, "whole", watched)
    load = load_checkpoint if source == "resume" else lambda path, model: load_weights(model, path)
    load(tmp_path / ("model.safetensors" if source == "file" else "saved"), model)
    assert 0 < max(most) < 2 * 64 * 64
    if adapters:
        adapters.merge()
    assert_same(weights(model), weights(saved))


def test_the_library_reads_what_is_written_and_the_other_way_round(tmp_path):
    kinds = [torch.bool, torch.int64, torch.bfloat16, torch.float8_e4m3fn, torch.complex64, torch.float64]
    tensors = {f"é{kind}": torch.rand(3, 5).to(kind) for kind in kinds}
    tensors |= {"empty": torch.ones(0, 2), "scalar": torch.tensor(2.0), "column": torch.rand(1, 4)[:, 1]}
    views = {"turned": torch.rand(2, 3).T, "conjugate": torch.rand(2, dtype=torch.complex64).conj()}
    writing.write_safetensors(tmp_path / "ours", tensors | views)
    save_file(tensors, tmp_path / "theirs")
    assert_same(load_file(tmp_path / "ours"), tensors | views)
    assert_same(read_weights(tmp_path / "theirs"), tensors)


@pytest.mark.parametrize("write", ["fused", "negate", "swap", "last"])
def test_a_remembered_digest_follows_any_write(write):
    model = nn.Linear(100, 50)
    tensors = dict(model.named_parameters())
    before = content_digest(tensors)
    assert before == plain_digest(tensors)
    if write == "fused":
        model(torch.ones(100)).sum().backward()
        torch.optim.AdamW(model.parameters(), fused=True).step()
    elif write == "negate":
        model.weight.data.neg_()
    elif write == "swap":
        model.weight.detach()[[0, 1]] = model.weight.detach()[[1, 0]]
    else:
        model.weight.data[-1, -1] = 7
    assert before != content_digest(tensors) == plain_digest(tensors)


def test_a_later_save_neither_hashes_nor_reads_what_is_frozen_and_still_sees_damage(tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "_ALWAYS_HASHED_BYTES", 0)
    model = stack()
    freeze(model, "**", keep="7")
    first = save_checkpoint(tmp_path / "a", model) / "frozen.safetensors"
    hashed, bytes_of = [], digests.bytes_of
    with monkeypatch.context() as patch:
        for module in (digests, writing):
            patch.setattr(module, "bytes_of", lambda tensor: hashed.append(tensor.nbytes) or bytes_of(tensor))
        patch.setattr(stored, "file_digest", None)
        assert first.samefile(save_checkpoint(tmp_path / "b", model) / first.name)
    assert sum(hashed) < first.stat().st_size / 4
    first.write_bytes(first.read_bytes()[:-1] + b"!")
    os.utime(first, (0, 0))
    assert_same(read_weights(save_checkpoint(tmp_path / "c", model)), weights(model))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_weights_in_16_bits_change_no_output_digest_or_checkpoint(tmp_path, dtype):
    plain, model, tokens = Net(noisy=False), Net(noisy=False), torch.arange(8)
    move_in_half(model, torch.device("cpu"), dtype, Names(model).parameters)
    load_weights(model, weights(plain))
    assert (model.decoder.weight.dtype, model.head.weight.dtype) == (dtype, torch.float32)
    for mixed in (True, False):
        with torch.autocast("cpu", dtype, enabled=mixed):
            assert_same(model(tokens), plain(tokens))
    assert content_digest(Names(model).unique()) == plain_digest(Names(plain).unique())
    freeze(model, "encoder")
    assert_same(read_weights(save_checkpoint(tmp_path, model)), weights(plain))
