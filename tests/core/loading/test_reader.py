import argparse
import json
import os
import tarfile

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from frostline.core import InputError, read_weights

from toy import Net, assert_same, weights

FORMATS = [{}, {"_use_new_zipfile_serialization": False}, {"pickle_protocol": 4}]


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("options", FORMATS)
def test_a_toolkits_pickle_gives_its_weights_and_runs_nothing(tmp_path, options):
    model, generator, marker = Net(), nn.Linear(4, 3), tmp_path / "ran"
    optimizer = torch.optim.Adagrad(model.parameters())
    content = {
        "model": model.state_dict(),
        "generator": generator.state_dict(),
        "opt": argparse.Namespace(layers=2, paths=[tmp_path], seen={1, 2}),
        "optim": optimizer,
        "optimizer_state": optimizer.state_dict(),
        "vocab": [("src", MakesAFolder(marker))],
        "rng": (np.random.get_state(), torch.get_rng_state()),
        "best": torch.tensor(0.5),
        "version": torch.__version__,
    }
    torch.save(content, tmp_path / "a.pt", **options)
    expected = weights(model) | {f"generator.{name}": tensor for name, tensor in weights(generator).items()}
    assert_same(read_weights(tmp_path / "a.pt"), expected)
    assert not marker.exists()


@pytest.mark.parametrize("options", FORMATS)
@pytest.mark.parametrize(
    "wrap",
    [
        lambda m: m.state_dict(),
        lambda m: {"state_dict": m.state_dict(), "epoch": 1},
        lambda m: {"model": {"module": m.state_dict(keep_vars=True)}},
        lambda m: {"encoder": m.encoder.state_dict(), **{k: v for k, v in m.state_dict().items() if "enc" not in k}},
        lambda m: m,
        lambda m: {"model": m},
    ],
)
def test_usual_layouts(tmp_path, wrap, options):
    model = Net()
    torch.save(wrap(model), tmp_path / "a.ckpt", **options)
    assert_same(read_weights(tmp_path / "a.ckpt"), weights(model))


def test_dtypes_and_views(tmp_path):
    grid = torch.arange(12.0).view(3, 4)
    tensors = {"t": grid.T, "row": grid[1], "bf": grid.bfloat16(), "mask": grid > 3, "u16": grid.to(torch.uint16)}
    tensors |= {"empty": torch.empty(0, 2), "conj": torch.tensor([1 + 2j]).conj()}
    torch.save(tensors, tmp_path / "a.bin")
    assert_same(read_weights(tmp_path / "a.bin"), tensors)


def test_shards_and_folders(tmp_path):
    tensors = {"a": torch.ones(2), "b": torch.zeros(3)}
    for name, tensor in tensors.items():
        save_file({name: tensor}, tmp_path / f"model-{name}.safetensors")
    with pytest.raises(InputError, match="several weight files"):
        read_weights(tmp_path)
    index = {"weight_map": {name: f"model-{name}.safetensors" for name in tensors}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    assert_same(read_weights(tmp_path), tensors)
    (tmp_path / "model-b.safetensors").unlink()
    with pytest.raises(InputError, match=r"model-b\.safetensors"):
        read_weights(tmp_path)


def cut(save):
    def write(path):
        save({"w": torch.ones(500)}, path)
        path.write_bytes(path.read_bytes()[:-700])

    return write


def tar_that_looks_like_a_pickle(path):
    with tarfile.open(path, "w", format=tarfile.GNU_FORMAT, encoding="latin1") as archive:
        archive.addfile(tarfile.TarInfo("\x80"))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.touch(), "is empty"),
        (lambda path: path.mkdir(), "no weight file"),
        (lambda path: path.write_text("<html>Not found</html>"), "neither a safetensors nor"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "git lfs pull"),
        (cut(save_file), "damaged"),
        (cut(torch.save), "damaged"),
        (lambda path: torch.save({"epoch": 3}, path), "no named weights.*epoch"),
        (lambda path: torch.save({"w": torch.eye(2).to_sparse()}, path), "sparse"),
        (lambda path: torch.jit.script(nn.Linear(1, 1)).save(path), "TorchScript"),
        (tar_that_looks_like_a_pickle, "tar archive"),
    ],
)
def test_bad_files_are_named(tmp_path, write, message):
    write(tmp_path / "weights.pt")
    with pytest.raises(InputError, match=rf"weights\.pt.*{message}"):
        read_weights(tmp_path / "weights.pt")


def test_weights_beside_the_model_are_kept_whatever_their_name(tmp_path):
    one = {"w": torch.ones(1)}
    content = {
        "model": one,
        "geometric_head": one,
        "gloss": one,
        "heads": [one],
        "lr_scheduler": one,
        "optimizerG": one,
    }
    torch.save(content, tmp_path / "a.pt")
    assert list(read_weights(tmp_path / "a.pt")) == ["w", "geometric_head.w", "gloss.w", "heads.0.w"]
