import json
import random
import re
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from frostline.core import InputError, load_checkpoint, merge, read_weights, save_checkpoint
from frostline.core.storage import blocks

from toy import Net, assert_same, weights


def files(folder, *contents):
    paths = [folder / f"{place}.safetensors" for place in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        save_file(content, path)
    return paths


@pytest.mark.parametrize("seed", range(8))
def test_equals_a_float64_reference_within_the_rounding_of_the_output(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(blocks, "BLOCK", 7)
    dtypes = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
    layout = {f"t{n}": ([rng.randint(0, 5) for _ in range(rng.randint(0, 3))], rng.choice(dtypes)) for n in range(12)}
    inputs = [{name: (torch.randn(shape) * 100).to(dtype) for name, (shape, dtype) in layout.items()} for _ in range(4)]
    shares = [rng.uniform(0.1, 5) for _ in inputs]
    paths = files(tmp_path, *inputs)
    torch.save({"model": inputs[1]}, paths[1])
    contents = [path.read_bytes() for path in paths]
    found = read_weights(merge(paths, tmp_path / ("out" if seed % 2 else "out.safetensors"), shares))
    for name, (_, dtype) in layout.items():
        exact = sum(tensors[name].double() * share for tensors, share in zip(inputs, shares, strict=True)) / sum(shares)
        assert found[name].dtype == dtype
        torch.testing.assert_close(found[name].double(), exact, rtol=torch.finfo(dtype).eps * 0.51, atol=1e-12)
    assert [path.read_bytes() for path in paths] == contents


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_a_merge_needs_far_less_memory_than_one_of_its_tensors(tmp_path):
    def resident(kind):
        return 1024 * int(re.search(rf"{kind}:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    merge(files(tmp_path, *[{"w": torch.ones(9)}] * 2), tmp_path / "first.safetensors")  # loads the code
    size = 2**26
    paths = files(tmp_path, *({"w": torch.full((size // 4,), value)} for value in (1.0, 3.0)))
    try:
        Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here
    except OSError:
        pytest.skip("the peak memory cannot be reset here")
    before = resident("VmRSS")
    out = merge(paths, tmp_path / "out.safetensors")
    assert resident("VmHWM") - before < size / 2
    assert (load_file(out)["w"] == 2).all()


def test_counters_and_masks_come_from_the_newest_and_constants_stay_exact(tmp_path):
    constant, inputs = torch.cat([torch.randn(99, dtype=torch.float64), torch.tensor([-torch.inf, -0.0])]), []
    for step in (1, 2, 2**60 + 1):
        inputs.append({"n": torch.tensor(step), "mask": torch.tensor([step == 1, step > 1]), "c": constant})
    assert_same(load_file(merge(files(tmp_path, *inputs), tmp_path / "out.safetensors", [0.3, 0.1, 0.7])), inputs[-1])


@pytest.mark.parametrize("out", ["out", "out.safetensors"])
def test_ties_count_once_and_the_newest_checkpoint_is_found_by_its_step(tmp_path, out):
    model, paths = Net(), []
    for value in (3, 1, 2):
        nn.init.constant_(model.embed.weight, value)
        model.encoder[0][1].num_batches_tracked.fill_(value)
        paths.append(save_checkpoint(tmp_path / str(value), model, step=value, files={"note.txt": b"%d" % value}))
    model.load_state_dict(read_weights(merge(paths, tmp_path / out)))
    assert_same(model.head.weight.data, torch.full((11, 4), 2.0))
    assert model.encoder[0][1].num_batches_tracked == 3
    if out == "out":
        meta = json.loads((tmp_path / "out/meta.json").read_text())
        assert meta["inputs"] == [{"path": str(path), "weight": 1 / 3} for path in paths]
        assert (meta["aliases"], (tmp_path / "out/note.txt").read_text()) == ({"head.weight": "embed.weight"}, "3")
        assert load_checkpoint(tmp_path / "out", model).step == 3


def test_a_hub_file_that_leaves_out_an_alias(tmp_path):
    one, other = Net(), Net()
    (hub,) = files(tmp_path, {name: tensor for name, tensor in weights(other).items() if name != "head.weight"})
    found = read_weights(merge([save_checkpoint(tmp_path / "ours", one), hub], tmp_path / "out"))
    torch.testing.assert_close(found["head.weight"], (one.head.weight + other.head.weight) / 2)


@pytest.mark.parametrize("order", [1, -1])
def test_legacy_and_current_names_mix(tmp_path, caplog, order):
    names = {"module.mutihead_attn.w": "multihead_attn.w", "module.bn.gamma": "bn.weight", "module.fc.w": "head.w"}
    paths = files(
        tmp_path, {old: torch.ones(2) for old in names}, {new: torch.full((2,), 3.0) for new in names.values()}
    )
    with caplog.at_level("INFO"):
        merge(paths[::order], tmp_path / "out", rename={"fc": "head"})
    assert_same(read_weights(tmp_path / "out"), {new: torch.full((2,), 2.0) for new in names.values()})
    assert len(caplog.messages) == 3


def test_names_that_all_inputs_share_are_kept(tmp_path):
    content = {"norm.gamma": torch.ones(1), "conv.weight_g": torch.ones(1)}
    assert_same(read_weights(merge(files(tmp_path, content, content), tmp_path / "out")), content)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"a.w": torch.ones(2), "extra": torch.ones(1)}, "extra"),
        ({"b.w": torch.ones(2)}, "rename={'"),
        ({"a.w": torch.ones(3)}, r"Another shape: a.w \[\d\] against \[\d\]"),
        ({"a.w": torch.ones(2, dtype=torch.int8)}, "Another type"),
        ({"a.w": torch.tensor([1, torch.nan])}, "a.w is not finite"),
    ],
)
def test_inputs_that_differ_are_refused_and_nothing_is_written(tmp_path, other, message):
    with pytest.raises(InputError, match=message):
        merge(files(tmp_path, {"a.w": torch.ones(2)}, other), tmp_path / "out")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0.safetensors", "1.safetensors"]


def test_bad_arguments_and_outputs_that_would_cost_something(tmp_path):
    (file,), checkpoint = files(tmp_path, weights(Net())), save_checkpoint(tmp_path / "trained", Net())
    for arguments, message in [
        (([], tmp_path / "out"), "one or more"),
        (([file, tmp_path / "absent"], tmp_path / "out"), "absent"),
        (([file], tmp_path / "out", [1, 2]), "one weight for each"),
        (([file, file], tmp_path / "out", [1, -1]), "sum above 0"),
        (([file], file), "also an input"),
        (([checkpoint], checkpoint), "also an input"),
        (([file], checkpoint), "would be lost"),
        (([file], checkpoint / "x.safetensors"), "lies inside"),
    ]:
        with pytest.raises(InputError, match=message):
            merge(*arguments)


def test_a_rule_that_renames_nothing_is_refused(tmp_path):
    paths = files(tmp_path, *({"fc.weight": torch.ones(1)} for _ in range(2)))
    with pytest.raises(InputError, match="'fcc'"):
        merge(paths, tmp_path / "out.safetensors", rename={"fcc": "head"})
    assert not (tmp_path / "out.safetensors").exists()
