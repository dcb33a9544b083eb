"""Published models that differ from the usual ones."""

import json
from pathlib import Path

import pytest
import torch
import transformers

from frostline.core import read_weights

from clips import write
from encoders import t5_folder


def test_a_t5_with_its_own_output_layer_keeps_it_however_it_was_saved(script):
    t5_folder("base", tie_word_embeddings=False)
    model = transformers.T5ForConditionalGeneration.from_pretrained("base")
    model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight))
    model.save_pretrained("base")
    assert json.loads(Path("base/config.json").read_text())["tie_word_embeddings"]
    settings = [
        "model=t5_small",
        "model.name=base",
        "data=smoke",
        "model.max_length=16",
        "trainer.max_steps=1",
        "optim.lr=0",
    ]
    script("translation/train", *settings, "hydra.run.dir=run")
    assert torch.equal(read_weights("run")["lm_head.weight"], model.lm_head.weight)
    script("export", "run", "--out", "out")
    given = {"input_ids": torch.tensor([[3, 2, 1]]), "decoder_input_ids": torch.tensor([[0, 3]])}
    exported = transformers.T5ForConditionalGeneration.from_pretrained("out")
    torch.testing.assert_close(exported(**given).logits, model(**given).logits)


@pytest.mark.parametrize(
    ("task", "preset", "files", "message"),
    [
        ("translation", "t5_small", {"config.json": {"model_type": "t5"}}, "no tokenizer.json"),
        ("translation", "t5_small", {"config.json": {"model_type": "bert"}}, "needs an encoder and a decoder"),
        ("asr", "wav2vec2_base", {"config.json": {"model_type": "wav2vec2"}, "vocab.json": {"eng": {"a": 0}}}, "MMS"),
    ],
)
def test_what_is_not_supported_is_named(script, task, preset, files, message):
    for name, content in files.items():
        write(f"base/{name}", json.dumps(content))
    assert message in script(f"{task}/train", f"model={preset}", "model.name=base", "data=smoke", status=1).err


def test_attention_masks_have_a_last_stride_of_one(monkeypatch):
    from whispers import make_task

    from frostline.core import Shard

    task, masks, attend = make_task(batch_size=24), [], torch.nn.functional.scaled_dot_product_attention
    monkeypatch.setattr(
        "torch.nn.functional.scaled_dot_product_attention", lambda *a, **k: masks.append(a[3]) or attend(*a, **k)
    )
    task.network.predict(next(iter(task.batches("train", Shard(), 0, 0))))
    assert {mask.stride(-1) for mask in masks if mask is not None} == {1}
