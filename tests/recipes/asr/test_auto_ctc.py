"""The generic CTC model, against transformers' own forward pass and processors."""

import json
from pathlib import Path

import pytest
import soundfile
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from frostline.core import Shard, freeze, read_weights
from frostline.recipes.asr import audio
from frostline.recipes.asr.recipe import RECIPE
from frostline.recipes.asr.schema import AsrConfig, AsrDataConfig, AsrModelConfig
from frostline.recipes.common.run.starting_weights import load_into
from frostline.recipes.common.schema import CacheConfig

from clips import manifest, write
from commands import checkpoint, hypotheses, results
from simulated_device import simulated
from toy import assert_same, changed

SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
RAW = SIZES | {"conv_dim": [8] * 7, "num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
SETTINGS = {
    "wav2vec2": RAW,
    "hubert": RAW,
    "wav2vec2-bert": SIZES | {"output_hidden_size": 16, "add_adapter": True},
    "parakeet_ctc": {"encoder_config": SIZES | {"subsampling_conv_channels": 4}},
}
NEW_FAMILIES = list(SETTINGS)[1:]
DATA = [f"data.{split}={split}.jsonl" for split in ("train", "valid", "test")]


def save_model(family, folder="base", **more):
    """Parakeet has subwords, its blank last, and bf16 weights."""
    if family == "parakeet_ctc":
        pieces = ["<unk>", *"▁doremi", "▁d", "▁do"]
        subwords = Tokenizer(
            models.BPE({p: n for n, p in enumerate(pieces)}, [("▁", "d"), ("▁d", "o")], unk_token="<unk>")
        )
        subwords.pre_tokenizer = pre_tokenizers.Metaspace()
        subwords.decoder = decoders.Metaspace()
        tokenizer = transformers.ParakeetTokenizer(tokenizer_object=subwords, unk_token="<unk>", pad_token="<pad>")
        processor = transformers.ParakeetProcessor(transformers.ParakeetFeatureExtractor(), tokenizer)
    else:
        letters = write("letters.json", json.dumps({t: n for n, t in enumerate(["[PAD]", "[UNK]", *"|DOREMI"])}))
        tokenizer = transformers.Wav2Vec2CTCTokenizer(str(letters), unk_token="[UNK]", pad_token="[PAD]")
        if family == "wav2vec2-bert":
            processor = transformers.Wav2Vec2BertProcessor(transformers.SeamlessM4TFeatureExtractor(), tokenizer)
        else:
            processor = transformers.Wav2Vec2Processor(transformers.Wav2Vec2FeatureExtractor(), tokenizer)
    head = {"vocab_size": 11 if family == "parakeet_ctc" else 9, "pad_token_id": tokenizer.pad_token_id}
    settings = head | {"ctc_loss_reduction": "sum", "initializer_range": 0.3} | SETTINGS[family] | more
    model = transformers.AutoModelForCTC.from_config(transformers.AutoConfig.for_model(family, **settings))
    with torch.no_grad():  # transformers writes an unknown token out, and we do not
        list(model.children())[-1].bias[tokenizer.unk_token_id] = -100
    model.to(torch.bfloat16 if family == "parakeet_ctc" else torch.float32).save_pretrained(folder)
    processor.save_pretrained(folder)


def write_corpus(text="do re"):
    """Of these lengths, some leave a feature extractor a last frame of padding."""
    for split in ("train", "valid", "test"):
        rows = [(f"{split}-{samples}.wav", text) for samples in (10300, 11000, 12900, 14150)]
        for file, _ in rows:
            soundfile.write(file, torch.randn(int(file[-9:-4])).numpy() / 9, audio.RATE)
        manifest(f"{split}.jsonl", *rows)


def task_for(folder, family, cache=True):
    data = AsrDataConfig(train="train.jsonl", valid="valid.jsonl", test="test.jsonl")
    config = AsrConfig(model=AsrModelConfig(folder, family=family), data=data, cache=CacheConfig(enabled=cache))
    task = RECIPE.build(config, None)
    load_into(task.network, Path(folder), {}, [])
    task.model.eval()
    return task


def load_in_transformers(folder):
    model = transformers.AutoModelForCTC.from_pretrained(folder, dtype=torch.float32)
    return model, transformers.AutoProcessor.from_pretrained(folder)


def in_transformers(model, processor, file, text=""):
    """The transcript of one clip, and the loss of ``text``."""
    inputs = processor(audio=soundfile.read(file, dtype="float32")[0], sampling_rate=audio.RATE, return_tensors="pt")
    text = text.upper() if "D" in processor.tokenizer.get_vocab() else text
    output = model(**inputs, labels=torch.tensor([processor.tokenizer(text).input_ids]) if text else None)
    path = model.generate(**inputs) if model.can_generate() else output.logits.argmax(-1)
    return " ".join(processor.batch_decode(path)[0].split()), output.loss


def assert_as_in_transformers(task, folder):
    (batch,) = task.batches("test", Shard(), 0, 0)
    loaded = load_in_transformers(folder)
    with torch.no_grad():
        texts, losses = zip(*(in_transformers(*loaded, e.clip.path, e.text) for e in batch.examples), strict=True)
        torch.testing.assert_close(task.loss(batch)[0], sum(losses), rtol=1e-5, atol=0)
        assert task.network.predict(batch) == list(texts)
    return texts


def assert_export_gives(run, folder):
    loaded = load_in_transformers(folder)
    theirs = [in_transformers(*loaded, file)[0] for file in sorted(Path().glob("test-*.wav"))]
    assert sorted(theirs) == sorted(hypotheses(run).values())
    assert any(theirs)


@pytest.mark.parametrize("family", SETTINGS)
def test_a_batch_gets_the_loss_and_the_text_of_each_clip_alone_in_transformers(train, family):
    save_model(family)
    write_corpus()
    task = task_for("base", family)
    assert any(assert_as_in_transformers(task, "base"))
    for part in ("feature_encoder", "encoder"):
        if part in task.model.parts:
            freeze(task.model, part)
            hits = task.network.prefix.hits
            for _ in range(2):
                assert_as_in_transformers(task, "base")
            assert task.network.prefix.hits > hits


@pytest.mark.parametrize("family", ["wav2vec2", "parakeet_ctc"])
def test_padding_is_masked_in_training(train, family):
    save_model(family)
    write_corpus()
    task = task_for("base", family, cache=False)
    (batch,) = task.batches("test", Shard(), 0, 0)
    alone, frames = task.network.logits(batch)
    task.network.encoder.training = True  # batched, and still without dropout
    vars(task.network.encoder).update(dropout=0.0, layerdrop=0.0)
    together, lengths = task.network.logits(batch)
    assert lengths == frames
    for one, other, length in zip(alone, together, frames, strict=True):
        torch.testing.assert_close(one[:length], other[:length], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("family", NEW_FAMILIES)
def test_a_family_freezes_adapts_resumes_averages_and_exports(train, average, script, family):
    save_model(family)
    write_corpus()
    base = ["model.name=base", *DATA, "data.batch_size=2", "trainer.epochs=1"]
    train(*base, "+freeze=encoder", "hydra.run.dir=frozen")
    start = load_in_transformers("base")[0].state_dict()
    assert {name.partition("_")[2] for name in changed(start, read_weights("frozen"))} == {"head.weight", "head.bias"}

    train(*base, "+adapter=lora", "data.augment=true", "optim.lr=1e-2", "trainer.save_every=1", "hydra.run.dir=whole")
    train(f"resume={checkpoint('whole', 1)}", "hydra.run.dir=resumed")
    assert_same(read_weights(checkpoint("resumed", 2)), read_weights(checkpoint("whole", 2)))
    average("run=whole", "merge.k=2", "hydra.run.dir=mean")
    script("export", "mean", "--out", "export", "--dtype", "float32")
    assert_export_gives("mean", "export")


@pytest.mark.parametrize("family", ["wav2vec2", "parakeet_ctc"])
def test_the_head_grows_for_letters_that_the_model_lacks(train, average, script, family):
    save_model(family)
    write_corpus("ré жo")
    done = train("model.name=base", *DATA, "trainer.epochs=1", "optim.lr=1e-12", "hydra.run.dir=run")
    assert "cannot spell" not in done.err
    (name,) = (name for name in read_weights("base") if name.endswith("head.weight"))
    old, new = (read_weights(folder)[name].float() for folder in ("base", "run"))
    assert len(new) == len(old) + 2
    torch.testing.assert_close(new[: len(old)], old)
    assert_export_gives("run", "base")  # no text has changed yet

    average("run=run", "merge=wise", "hydra.run.dir=blend")
    script("export", "blend", "--out", "export", "--dtype", "float32")
    assert_as_in_transformers(task_for("export", family), "export")
    tokenizer = transformers.AutoTokenizer.from_pretrained("export")
    assert {"é", "ж"} < {token.lower() for token in tokenizer.get_vocab()}


@pytest.mark.parametrize("family", ["wav2vec2", "parakeet_ctc"])
def test_a_grown_head_trains_beside_an_adapter_and_is_exported_with_it(train, script, family):
    save_model(family)
    write_corpus("ré жo")
    base = ["model.name=base", *DATA, "data.batch_size=2", "trainer.epochs=1"]
    assert "new tokens" in train(*base, "freeze.patterns=[head]", status=1).err
    train(*base, "+adapter=lora", "trainer.save_every=1", "hydra.run.dir=run")
    moved = changed(read_weights(checkpoint("run", 1)), read_weights(checkpoint("run", 2)))
    assert any(name.endswith("head.weight") for name in moved)
    train(f"resume={checkpoint('run', 1)}", "hydra.run.dir=resumed")
    assert_same(read_weights(checkpoint("resumed", 2)), read_weights(checkpoint("run", 2)))
    script("export", "run", "--out", "adapter", "--format", "peft", "--dtype", "float32")
    train("init=adapter", *base, "optim.lr=1e-12", "hydra.run.dir=again")
    assert hypotheses("again") == hypotheses("run")


@pytest.mark.parametrize("kind", ["Wav2Vec2ForPreTraining", "HubertModel"])
def test_a_model_without_a_head_needs_no_flag(train, average, kind):
    model_class = getattr(transformers, kind)
    model = model_class(model_class.config_class(**RAW))
    model.save_pretrained("base")
    write_corpus()
    train("model.name=base", *DATA, "+freeze=encoder", "trainer.epochs=1", "hydra.run.dir=run")
    prefix = f"{model.base_model_prefix}."
    body = {name.removeprefix(prefix): t for name, t in read_weights("run").items() if name.startswith(prefix)}
    assert_same(body, model.base_model.state_dict())
    average("run=run", "merge=wise", "hydra.run.dir=blend")
    assert results("blend")["after"] == results("run")["after"]


def test_a_head_is_not_used_under_another_tokenizer_or_without_its_own(train):
    save_model("wav2vec2")
    write_corpus()
    base = ["model.name=base", *DATA, "trainer.epochs=1"]
    assert "keymap.skip=[head]" in train(*base, "tokenizer.model=char", status=1).err
    Path("base/vocab.json").unlink()
    assert "keymap.skip=[head]" in train(*base, status=1).err
    train(*base, "keymap.skip=[head]", "+freeze=feature_encoder", "hydra.run.dir=run")
    train("resume=run", "trainer.epochs=2")


@pytest.mark.hub
def test_wav2vec2_base_gives_the_loss_and_text_of_transformers(train, hub):
    folder = str(hub("facebook/wav2vec2-base-960h"))
    write_corpus()
    assert_as_in_transformers(task_for(folder, "wav2vec2"), folder)


@pytest.mark.parametrize(
    ("family", "settings", "batched"),
    [
        ("wav2vec2", {}, [False, True]),
        ("wav2vec2", {"feat_extract_norm": "layer"}, [True, True]),
        ("wav2vec2-bert", {}, [False]),  # its adapter's convolution sees the padding
    ],
)
@torch.no_grad()
def test_a_gpu_encodes_in_batches_only_what_stays_exact(train, family, settings, batched):
    save_model(family, **settings)
    write_corpus()
    task = task_for("base", family, cache=False)
    (batch,) = task.batches("test", Shard(), 0, 0)
    expected = task.loss(batch)[0], task.network.predict(batch)
    sizes = {}
    encoder = task.network.encoder
    for part in filter(None, [getattr(encoder, "feature_extractor", None), encoder.encoder]):
        part.register_forward_pre_hook(lambda part, given: sizes.update({part: len(given[0])}))
    with simulated("mps"):
        task.model.to("mps")
        torch.testing.assert_close(task.loss(batch)[0].cpu(), expected[0])
        assert task.network.predict(batch) == expected[1]
    assert [size > 1 for size in sizes.values()] == batched
