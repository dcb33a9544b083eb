import logging
from pathlib import Path

import pytest
import torch
from torch import nn

from frostline.core import InputError, accept_legacy_keys, load_weights, read_weights

from toy import Net, assert_same, changed, weights


def modules(*names):
    return nn.ModuleDict({name: nn.Linear(2, 2) for name in names})


def renamed(tensors, old, new):
    return {name.replace(old, new): tensor for name, tensor in tensors.items()}


def test_each_rename_is_logged_once_with_its_rule(caplog):
    source = weights(modules("multihead_attn"))
    model = modules("multihead_attn")
    with caplog.at_level(logging.INFO):
        load_weights(model, renamed(source, "multi", "module._orig_mod.muti"))
    assert_same(weights(model), source)
    assert [record.levelname for record in caplog.records] == ["INFO", "INFO"]
    for part in (
        "module._orig_mod.mutihead_attn.weight -> multihead_attn.weight",
        "'mutihead_attn' -> 'multihead_attn'",
    ):
        assert part in caplog.messages[0]


def test_built_in_rules_leave_real_names_alone():
    model = modules("module", "mutihead_attn")
    model.gamma = nn.Parameter(torch.ones(1))
    assert load_weights(model, weights(model)).renamed == {}


@pytest.mark.parametrize(
    ("saved", "present", "rename", "origins"),
    [
        (["fc", "fc2"], ["dense", "fc2"], {"fc": "dense"}, ["fc", "fc2"]),
        (["a", "b"], ["a", "b"], {"a": "b", "b": "a"}, ["b", "a"]),
        (["0", "1"], ["1", "2"], {"0": "1", "1": "2"}, ["0", "1"]),
        (["a"], ["c"], {"a": "b", "b": "c"}, ["a"]),
    ],
)
def test_whole_segments_swaps_shifts_and_chains(saved, present, rename, origins):
    source, model = modules(*saved), modules(*present)
    load_weights(model, weights(source), rename=rename)
    assert_same([model[name].weight for name in present], [source[name].weight for name in origins])


def test_a_swap_from_the_models_own_state_dict():
    model = modules("a", "b")
    before = weights(model)
    load_weights(model, model.state_dict(), rename={"a": "b", "b": "a"})
    assert_same([model.a.weight, model.b.weight], [before["b.weight"], before["a.weight"]])


def test_two_keys_on_one_name():
    with pytest.raises(InputError, match=r"a.weight and b.weight both land on b.weight"):
        load_weights(modules("b"), weights(modules("a", "b")), rename={"a": "b"})


@pytest.mark.parametrize(
    ("old", "new", "proposal"),
    [("encoder.", "enc.", {"enc": "encoder"}), ("decoder.", "top.dec.", {"top.dec": "decoder"}), ("", "", {"net": ""})],
)
def test_a_failed_load_changes_nothing_and_proposes_a_rename_that_works(old, new, proposal):
    source, model = weights(Net()), Net()
    legacy = renamed(source, old, new) if old else {f"net.{name}": tensor for name, tensor in source.items()}
    before = weights(model)
    with pytest.raises(InputError) as error:
        load_weights(model, legacy)
    assert f"rename={proposal}" in str(error.value)
    assert_same(weights(model), before)
    load_weights(model, legacy, rename=proposal)
    assert_same(weights(model), source)


@pytest.mark.parametrize(
    ("spoil", "message", "skip"),
    [
        (lambda d: d.pop("decoder.bias"), r"Missing \(1\): decoder.bias", "decoder.bias"),
        (lambda d: d.update({"extra.w": torch.ones(1)}), r"Unexpected \(1\): extra.w", "extra"),
        (lambda d: d.update({"decoder.bias": torch.ones(1)}), r"\[1\] in the source and \[4\]", "decoder.bias"),
        (lambda d: d.update({"decoder.bias": torch.ones(4, dtype=torch.int8)}), "torch.int8", "decoder.bias"),
    ],
)
def test_loading_is_strict_unless_skipped(spoil, message, skip):
    source, model = weights(Net()), Net()
    spoil(source)
    bias = model.decoder.bias.clone()
    with pytest.raises(InputError, match=rf"(?s){message}.*skip=\['{skip}'\]"):
        load_weights(model, source)
    load_weights(model, source, skip=[skip])
    assert torch.equal(model.decoder.weight, source["decoder.weight"])
    assert torch.equal(model.decoder.bias, source["decoder.bias"] if skip == "extra" else bias)


def test_a_skip_or_a_rule_that_does_nothing_is_refused():
    model = Net()
    before = weights(model)
    with pytest.raises(InputError, match="Did you mean 'head'"):
        load_weights(model, weights(Net()), skip=["haed"])
    for rename in ({"old": "new"}, {"decoder": "decodr"}):
        with pytest.raises(InputError, match=next(iter(rename))):
            load_weights(model, weights(Net()), rename=rename)
    assert not changed(before, weights(model))


@pytest.mark.parametrize("rename", [{"fc": "decoder"}, {"wrapper": ""}, {"model.proj_out": "proj_out"}])
def test_a_key_map_also_loads_weights_that_have_their_new_names(rename):
    load_weights(model := Net(), source := weights(Net()), rename=rename)
    assert not changed(source, weights(model))


def test_skipping_an_output_layer_does_not_cost_the_embedding_unasked():
    source, model = weights(Net()), Net()
    with pytest.raises(InputError, match=r"skip=\['head', 'embed.weight'\]"):
        load_weights(model, source, skip=["head"])
    assert load_weights(model, source, skip=["head", "embed.weight"]).skipped == ("embed.weight", "head.weight")
    assert changed(source, weights(model)) == {"embed.weight", "head.weight"}


def test_a_tie_needs_one_alias_and_refuses_two_values():
    source, model = weights(Net()), Net()
    with pytest.raises(InputError, match="ties them"):
        load_weights(model, source | {"head.weight": source["head.weight"] + 1})
    del source["embed.weight"]
    load_weights(model, source)
    assert torch.equal(model.embed.weight, source["head.weight"])


def test_the_hook_is_opt_in_and_works_from_a_parent():
    source, model = weights(modules("multihead_attn", "out")), modules("multihead_attn", "out")
    legacy = renamed(renamed(source, "multi", "muti"), "out", "fc")
    handle = accept_legacy_keys(model, {"fc": "out"})
    nn.ModuleDict({"inner": model}).load_state_dict({f"inner.{key}": value for key, value in legacy.items()})
    model.load_state_dict(legacy)
    assert_same(weights(model), source)
    handle.remove()
    with pytest.raises(RuntimeError, match="mutihead_attn"):
        model.load_state_dict(legacy)


@pytest.mark.hub
@pytest.mark.parametrize(
    ("name", "class_name", "skip", "legacy_keys"),
    [
        ("google-bert/bert-base-uncased", "BertForPreTraining", [], 52),
        ("facebook/wav2vec2-base-960h", "Wav2Vec2ForCTC", ["wav2vec2.masked_spec_embed"], 2),
    ],
)
def test_hub_files_with_legacy_keys_equal_from_pretrained(hub, name, class_name, skip, legacy_keys):
    import transformers

    folder, cls = hub(name), getattr(transformers, class_name)
    reference = cls.from_pretrained(folder)
    model = cls(reference.config)
    report = load_weights(model, folder, skip=skip)
    assert len(report.renamed) == legacy_keys
    assert set(report.renamed) <= set(read_weights(Path(folder, "model.safetensors")))
    assert_same(*({k: v for k, v in m.state_dict().items() if k not in skip} for m in (model, reference)))
