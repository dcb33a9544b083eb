"""Models large enough for their loaded weights to skip the random initialisation."""

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForSequenceClassification, BertConfig, BertForMaskedLM

from frostline.core.storage.lazy import LazyTensor
from frostline.recipes.common.models import stand_ins
from frostline.recipes.common.models.auto import AutoModel
from frostline.recipes.common.models.source import Source
from frostline.recipes.common.run import starting_weights
from frostline.recipes.common.schema import Config, KeymapConfig, ModelConfig

from toy import assert_same, weights

POOLER, QUERY = "bert.pooler.dense.weight", "bert.encoder.layer.0.attention.self.query.weight"


@pytest.fixture
def folder(tmp_path):
    sizes = {"hidden_size": 384, "intermediate_size": 8, "max_position_embeddings": 8, "vocab_size": 8}
    BertForMaskedLM(BertConfig(num_hidden_layers=1, **sizes)).half().save_pretrained(tmp_path)
    return tmp_path


def built(folder, pretrained=True, skip=()):
    torch.manual_seed(0)
    config = Config(model=ModelConfig(str(folder), pretrained), keymap=KeymapConfig(skip=list(skip)))
    model = AutoModel(AutoModelForSequenceClassification, config, Source(str(folder)), {})
    model.new_layers = ["bert.pooler", "classifier"]
    return model


def is_drawn_in_full(tensor):
    assert tensor.numel() > stand_ins.LARGE
    assert float(tensor.std()) == pytest.approx(0.02, rel=0.05)
    return len(tensor.unique()) > 0.9 * tensor.numel()


@pytest.mark.parametrize("options", [{}, {"skip": [QUERY]}, {"pretrained": False}])
def test_all_that_is_not_loaded_gets_a_whole_seeded_initialisation(folder, options):
    found = []
    for _ in range(2):
        model = built(folder, **options)
        assert is_drawn_in_full(weights(model.module)[QUERY]) == bool(options)
        random = starting_weights.load(model.config, model, None)[1]
        found.append(weights(model.module))
    assert_same(*found)
    assert POOLER in random
    assert (QUERY in random) == bool(options)
    assert all(is_drawn_in_full(found[0][name]) for name in {POOLER, QUERY}.intersection(random))
    if not options:
        assert_same(found[0][QUERY], load_file(folder / "model.safetensors")[QUERY].float())


def test_weights_that_transformers_only_renames_stay_on_disk_and_equal_its_own(folder):
    tensors = built(folder).read_weights(folder)
    theirs = AutoModelForSequenceClassification.from_pretrained(folder).state_dict()
    assert all(isinstance(tensor, LazyTensor) for tensor in tensors.values())
    loaded = {name: tensor for name, tensor in theirs.items() if not name.startswith(("bert.pooler", "classifier"))}
    assert_same({name: tensor.clone() for name, tensor in tensors.items()}, loaded)
