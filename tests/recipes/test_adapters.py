"""+adapter=lora and the cache of a partial prefix, with peft as the reference."""

import json
import re
from pathlib import Path

import peft
import pytest
import torch
import transformers
from whispers import timestamped_folder

from frostline.core import read_weights

from commands import SMALL_CONFORMER, checkpoint, lines, results
from encoders import t5_folder
from toy import changed


def losses(run):
    return [row["train/loss"] for row in lines(f"{run}/metrics.jsonl")]


@pytest.mark.parametrize("task", ["asr", "translation"])
def test_adapters_go_to_peft_and_come_from_it(script, task):
    is_speech = task == "asr"
    base = str(Path((timestamped_folder if is_speech else t5_folder)("base")).resolve())
    kind = transformers.WhisperForConditionalGeneration if is_speech else transformers.T5ForConditionalGeneration
    given = {"input_features": torch.randn(1, 80, 3000)} if is_speech else {"input_ids": torch.tensor([[3, 2, 1]])}
    settings = [
        "data=smoke",
        "trainer.max_steps=2",
        "schedule=linear",
        "schedule.warmup=0",
        *([] if is_speech else ["model.max_length=16"]),
    ]

    def logits(model):
        return model.eval()(**given, decoder_input_ids=torch.tensor([[0, 3, 2]])).logits

    def exported(run, layout):
        script("export", run, "--out", f"{run}-{layout}", "--format", layout, "--clips", "0")
        if layout == "peft":
            return logits(peft.PeftModel.from_pretrained(kind.from_pretrained(base), f"{run}-peft"))
        return logits(kind.from_pretrained(f"{run}-{layout}"))

    targets = ["q_proj", "v_proj", "fc1"] if is_speech else ["q", "v", "wo"]
    config = peft.LoraConfig(r=2, lora_alpha=3, target_modules=targets, init_lora_weights=False, use_rslora=is_speech)
    theirs = peft.get_peft_model(kind.from_pretrained(base), config)
    theirs.save_pretrained("theirs")
    script(f"{task}/train", *settings, "init=theirs", "optim.lr=0", "hydra.run.dir=merged")
    torch.testing.assert_close(exported("merged", "transformers"), logits(theirs), atol=1e-5, rtol=0)

    script(f"{task}/train", *settings, "init=theirs", "+adapter=lora", "trainer.save_every=1", "hydra.run.dir=run")
    script(f"{task}/average", "run=run", "merge.k=2", "hydra.run.dir=mean")
    for run in ("run", "mean"):
        torch.testing.assert_close(exported(run, "peft"), exported(run, "transformers"), atol=1e-5, rtol=0)
    assert "has no adapter" in script("export", "merged", "--out", "no", "--format", "peft", status=1).err
    stored = Path("theirs/adapter_config.json")
    stored.write_text(json.dumps(json.loads(stored.read_text()) | {"use_dora": True}))
    assert "use_dora" in script(f"{task}/train", *settings, "init=theirs", status=1).err


def test_our_whisper_with_adapters_gives_pefts_logits():
    from frostline.core import add_lora
    from frostline.recipes.asr.whisper.files import transformers_model
    from frostline.recipes.asr.whisper.modules import EncoderInput, Whisper

    sizes = {
        "d_model": 16,
        "vocab_size": 9,
        "pad_token_id": 0,
        "encoder_attention_heads": 2,
        "decoder_attention_heads": 2,
    }
    stock = transformers_model(sizes | {"encoder_layers": 1, "decoder_layers": 1, "init_std": 0.2})
    ours = Whisper(type(stock)(stock.config))
    ours.load_state_dict(stock.state_dict())
    layers = add_lora(ours, "**.*attn.*_proj", rank=2, alpha=3).layers
    theirs = peft.get_peft_model(
        stock, peft.LoraConfig(r=2, lora_alpha=3, target_modules=list(layers), init_lora_weights=False)
    )
    for path in layers:
        for side in ("lora_A", "lora_B"):
            getattr(ours.get_submodule(path), side).data = getattr(stock.get_submodule(path), side).default.weight.data
    features, tokens = torch.randn(1, 80, 3000), torch.tensor([[1, 2, 3]])
    found = ours.eval()(EncoderInput(features.mT, [3000]), tokens, torch.arange(3))
    torch.testing.assert_close(
        found, theirs.eval()(input_features=features, decoder_input_ids=tokens).logits[0], atol=1e-5, rtol=0
    )


def test_a_run_moves_between_adapters_and_whole_layers(smoke, train, average):
    smoke("trainer.max_steps=2", "hydra.run.dir=base")
    out = smoke(
        "init=base",
        "+freeze=encoder",
        "+adapter=lora",
        "average=ema",
        "trainer.max_steps=4",
        "trainer.save_every=2",
        "hydra.run.dir=run",
    ).out
    assert "Cache: on while" in out
    moved = changed(*(read_weights(checkpoint("run", step)) for step in (2, 4)))
    assert len(moved) == 32
    assert all(re.search(r"decoder.*attn\.\w+_proj\.lora_[AB]", name) for name in moved)
    average("run=run", "merge=wise")
    adapted = read_weights(checkpoint("run", 4))
    train("resume=run", "+adapter=none", "average=none", "optim.lr=0", "trainer.max_steps=5")
    layer = "model.decoder.layers.0.self_attn.q_proj"
    wanted = adapted[f"{layer}.weight"] + 2 * adapted[f"{layer}.lora_B"] @ adapted[f"{layer}.lora_A"]
    torch.testing.assert_close(read_weights("run")[f"{layer}.weight"], wanted)
    train("resume=run", "+adapter=lora", "trainer.max_steps=6")
    assert lines("run/metrics.jsonl")[-1]["lr/default"] > 0
    assert results("run")["steps"] == 6
    assert "no linear layer" in smoke("+adapter=lora", "adapter.match=[**.conv1]", status=1).err


CUTS = {
    "whisper": (
        [
            "+experiment=asr/smoke",
            "model.dropout=0",
            "model.long_audio=false",
            "+freeze=encoder",
            "freeze.keep=[encoder.layers.-1]",
        ],
        "encoder.layers.0",
    ),
    "conformer": (
        ["model=conformer_small", *SMALL_CONFORMER, "+adapter=lora", "adapter.match=[encoder.layers.1]"],
        "encoder.layers.0",
    ),
    "wav2vec2": (
        ["model=wav2vec2_base", "model.name=base", "model.pretrained=false", "+adapter=lora", "data.augment=true"],
        "the feature encoder",
    ),
}


@pytest.mark.parametrize("family", CUTS)
def test_the_cache_serves_the_frozen_front_of_an_encoder(train, family):
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
    transformers.Wav2Vec2Config(**sizes, conv_dim=[8] * 7, num_conv_pos_embedding_groups=2).save_pretrained("base")
    settings, last = CUTS[family]
    settings = [*settings, "data=smoke", "freeze.allow_random=true", "trainer.epochs=2", "optim=sgd", "optim.lr=1e-3"]
    done = train(*settings, "cache.dir=cache", "hydra.run.dir=on")
    assert f"Cache: on up to the end of {last}," in done.out
    assert not re.search(r"cache: 0 outputs read", done.err)
    train(*settings, "cache.enabled=false", "hydra.run.dir=off")
    assert losses("on") == pytest.approx(losses("off"), abs=1e-5)
