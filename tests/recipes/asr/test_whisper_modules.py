"""Whatever is attached to one of Whisper's layers acts, on every path, as it does in transformers."""

import json

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize

from frostline.core import Shard, freeze
from frostline.recipes.asr.demos import smoke
from frostline.recipes.asr.recipe import RECIPE
from frostline.recipes.asr.schema import AsrConfig, AsrDataConfig, AsrModelConfig
from frostline.recipes.asr.whisper.attention import CrossAttention
from frostline.recipes.asr.whisper.files import transformers_model
from frostline.recipes.asr.whisper.modules import EncoderInput, Whisper
from frostline.recipes.asr.whisper.search import Decoding

CONFIG = json.loads(smoke.model_files()["config.json"]) | {"max_source_positions": 50, "init_std": 0.3}
CONFIG |= {"encoder_layers": 1, "decoder_layers": 2}
LINEAR = [name for name, module in transformers_model(CONFIG).named_modules() if isinstance(module, nn.Linear)]


class Rolled(nn.Module):
    def forward(self, weight):
        return weight + weight.roll(1, 0)


class Wrapped(nn.Linear):
    def forward(self, states):
        return super().forward(states).tanh()


ATTACH = {
    "parametrization": lambda layer: parametrize.register_parametrization(layer, "weight", Rolled()),
    "hook": lambda layer: layer.register_forward_hook(lambda module, given, output: output.tanh()),
    "pre-hook": lambda layer: layer.register_forward_pre_hook(lambda module, given: given[0].tanh()),
    "subclass": lambda layer: setattr(layer, "__class__", Wrapped),
}


@pytest.mark.parametrize("way", ATTACH)
def test_it_acts_on_each_linear_layer_in_training_and_decoding(way):
    features, tokens = torch.randn(1, 100, 80), torch.tensor([[5, 9, 2]])
    encoder_input = EncoderInput(features, [100])
    for name in LINEAR:
        original = transformers_model(CONFIG).eval()
        ours = Whisper(original).eval()  # the two share their layers
        plain = original(features.mT, decoder_input_ids=tokens).logits[0]
        ATTACH[way](ours.get_submodule(name))
        expected = original(features.mT, decoder_input_ids=tokens).logits[0]
        assert not torch.allclose(expected, plain, atol=1e-3), name
        torch.testing.assert_close(
            ours(encoder_input, tokens, torch.arange(3)), expected, atol=1e-4, rtol=1e-4, msg=name
        )
        decoding = Decoding(ours, encoder_input)
        stepwise = torch.cat([decoding.advance([[5, 9]])[0], decoding.advance([[2]])[0]])
        torch.testing.assert_close(stepwise, expected, atol=1e-4, rtol=1e-4, msg=name)


@pytest.mark.parametrize(("way", "folds"), [("parametrization", True), ("hook", False)])
def test_the_folded_attention_steps_aside_only_for_what_must_be_called(monkeypatch, way, folds):
    calls, folded = [], CrossAttention._attend_folded
    monkeypatch.setattr(CrossAttention, "_attend_folded", lambda *given: calls.append(1) or folded(*given))
    model = Whisper(transformers_model(CONFIG))
    for layer in model.model.decoder.layers:
        ATTACH[way](layer.encoder_attn.v_proj)
    model(EncoderInput(torch.randn(1, 100, 80), [100]), torch.tensor([[5]]), torch.arange(1))
    assert bool(calls) == folds


def test_every_module_is_called():
    model, called = Whisper(transformers_model(CONFIG)), set()
    modules = {module for module in model.modules() if not isinstance(module, nn.ModuleList)}
    for module in modules:
        module.register_forward_pre_hook(lambda module, given: called.add(module))
    model(EncoderInput(torch.randn(1, 100, 80), [100]), torch.tensor([[5]]), torch.arange(1))
    assert called == modules


@pytest.mark.parametrize("way", ATTACH)
def test_the_cache_never_hides_it(way):
    task = RECIPE.build(AsrConfig(model=AsrModelConfig("smoke"), data=AsrDataConfig("smoke")), None)
    freeze(task.model.eval(), "encoder")

    def loss():
        return task.loss(next(iter(task.batches("valid", Shard(), 0, 0))))[0]

    plain = loss()
    assert task.network.prefix.latest is not None
    ATTACH[way](task.model.model.encoder.layers[0].fc2)
    adapted = loss()
    task.model.model.encoder.conv1.weight.requires_grad_(True)
    assert adapted != plain
    torch.testing.assert_close(adapted, loss())
