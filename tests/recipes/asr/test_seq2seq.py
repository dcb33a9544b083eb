"""The generic speech encoder-decoder, against transformers' own forward and generate."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from frostline.core import InputError, Shard, load_weights, read_weights
from frostline.recipes.asr import audio
from frostline.recipes.asr.demos import smoke
from frostline.recipes.asr.recipe import RECIPE
from frostline.recipes.asr.schema import AsrConfig, AsrDataConfig, AsrModelConfig
from frostline.recipes.common.config.values import changed as with_keys

from commands import hypotheses, lines
from simulated_device import simulated
from toy import changed

WORDS = ["<unk>", "<s>", "</s>", "do", "re", "mi", "fa", "so", "la"]
TOKENS = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 2, "decoder_start_token_id": 1}


def tokenizer(words=WORDS):
    """Like Moonshine's, it adds a start token and no end token."""
    plain = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, "<unk>"))
    plain.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    plain.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return transformers.TokenizersBackend(tokenizer_object=plain, unk_token="<unk>", bos_token="<s>", eos_token="</s>")


def moonshine(folder, words=WORDS):
    sizes = {
        f"{side}_num_{part}": 2 for side in ("encoder", "decoder") for part in ("hidden_layers", "attention_heads")
    }
    sizes |= {"hidden_size": 16, "intermediate_size": 16, "max_position_embeddings": 8, "initializer_range": 0.5}
    config = transformers.MoonshineConfig(vocab_size=len(words), attention_dropout=0.1, **sizes, **TOKENS)
    model = transformers.MoonshineForConditionalGeneration(config)
    model.model.decoder.norm.weight.data.normal_()  # or, with its tied head, it would only repeat its input
    model.save_pretrained(folder)
    extractor = transformers.Wav2Vec2FeatureExtractor(do_normalize=False, return_attention_mask=True)
    transformers.Wav2Vec2Processor(extractor, tokenizer(words)).save_pretrained(folder)
    return str(folder)


def build(folder, family="moonshine", **keys):
    config = AsrConfig(model=AsrModelConfig(folder, family=family), data=AsrDataConfig(demo="smoke", batch_size=7))
    return RECIPE.build(with_keys(config, keys), None)


def in_transformers(folder):
    """The model, and a function from a file to its inputs."""
    processor = transformers.AutoProcessor.from_pretrained(folder)

    def inputs(file):
        return processor(audio=soundfile.read(file)[0], sampling_rate=audio.RATE, return_tensors="pt")

    return transformers.AutoModelForSpeechSeq2Seq.from_pretrained(folder), processor, inputs


@pytest.mark.parametrize(("beams", "is_cached"), [(None, False), (3, True)])
@torch.no_grad()
def test_a_batch_gets_the_loss_and_the_text_of_each_clip_alone(tmp_path, beams, is_cached):
    folder = moonshine(tmp_path)
    task = build(folder, **{"decode.beams": beams})
    load_weights(task.model, folder)
    task.model.eval().requires_grad_(not is_cached)
    (batch,) = task.batches("test", Shard(), 0, 0)
    model, processor, inputs = in_transformers(folder)
    expected, count, texts = 0, 0, []
    for example in batch.examples:
        labels = [*map(WORDS.index, example.text.split()), 2]
        expected += model(**inputs(example.clip.path), labels=torch.tensor([labels])).loss * len(labels)
        count += len(labels)
        tokens = model.generate(**inputs(example.clip.path), max_length=8, num_beams=beams or 1)
        texts += processor.batch_decode(tokens, skip_special_tokens=True)
    torch.testing.assert_close(task.loss(batch), (expected, count))
    assert task.network.predict(batch) == texts
    assert len(set(texts)) > 1
    assert bool(task.network.prefix.hits) == is_cached


def test_it_trains_resumes_averages_exports_and_transcribes(train, average, script):
    settings = [f"model.name={moonshine('base')}", "data=smoke", "+freeze=encoder", "+adapter=lora", "optim.lr=1e-2"]
    settings += ["trainer.max_steps=4", "trainer.save_every=2", "schedule.warmup=1"]
    assert "Cache: on" in train(*settings, "hydra.run.dir=whole").out
    train(*settings, "trainer.stop_at=2", "cache.enabled=false", "hydra.run.dir=run")
    base = read_weights("base")
    base = {name: tensor.clone() for name, tensor in base.items()}
    Path("base").rename("gone")
    train("resume=run")
    assert not changed(read_weights("whole"), read_weights("run"))
    average("run=run", "merge=last", "merge.k=2", "hydra.run.dir=mean")
    script("export", "mean", "--out", "export")
    moved = changed(base, read_weights("export"))
    assert moved
    assert not any("model.encoder" in name for name in moved)
    reordered = moonshine("reordered", [*WORDS[:3], *WORDS[:2:-1]])
    assert "tokenizer" in train("init=run", f"model.name={reordered}", "data=smoke", "dry_run=true", status=1).err
    model, processor, inputs = in_transformers("export")
    theirs = {}
    for row in lines(smoke.corpus() / "test.jsonl"):
        tokens = model.generate(**inputs(smoke.corpus() / row["audio_filepath"]))
        theirs[row["id"]] = processor.decode(tokens[0], skip_special_tokens=True)
    assert hypotheses("mean") == theirs

    tones = [soundfile.read(file)[0] for file in sorted(smoke.corpus().glob("train-*.wav"))]
    soundfile.write("long.wav", np.concatenate([np.pad(tone, (0, audio.RATE)) for tone in tones]), audio.RATE)
    soundfile.write("click.wav", tones[0][1000:1500], audio.RATE)
    out = script("asr/transcribe", "run=export", "audio=[long.wav,click.wav]", "format=json").out
    long, _ = map(json.loads, out.splitlines())
    assert len(long["segments"]) > 1
    assert long["segments"][-1]["end"] > 30


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"model.family": "bert"}, "AutoModelForCTC"),
        ({"model.long_audio": False}, "model.long_audio"),
        ({"model.layerdrop": 0.1}, "model.layerdrop"),
        ({"tokenizer.model": "char"}, "tokenizer"),
        ({"data.augment": True}, "data.augment"),
        ({"data.language": "fr"}, "data.language"),
    ],
)
def test_a_key_without_effect_is_refused(tmp_path, keys, named):
    with pytest.raises(InputError, match=named):
        build(moonshine(tmp_path), **keys)


def test_text_that_the_tokenizer_cannot_spell_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"train\.jsonl.*cannot spell .*la"):
        build(moonshine(tmp_path, WORDS[:-1]))


def wav2vec2_with_bert(folder, **settings):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    encoder = transformers.Wav2Vec2Config(conv_dim=[8] * 7, num_conv_pos_embedding_groups=2, **sizes, **settings)
    decoder = transformers.BertConfig(vocab_size=len(WORDS), **sizes)
    config = transformers.SpeechEncoderDecoderConfig.from_encoder_decoder_configs(encoder, decoder, **TOKENS)
    for part in (config, transformers.Wav2Vec2FeatureExtractor(), tokenizer()):
        part.save_pretrained(folder)
    return build(str(folder), "speech-encoder-decoder", **{"model.pretrained": False})


@pytest.mark.parametrize(("norm", "is_batched"), [("group", False), ("layer", True)])
@torch.no_grad()
def test_a_gpu_encodes_in_batches_only_what_stays_exact(tmp_path, norm, is_batched):
    task = wav2vec2_with_bert(tmp_path, feat_extract_norm=norm)
    task.model.eval()
    (batch,) = task.batches("test", Shard(), 0, 0)
    found = []
    task.network.encoder.register_forward_hook(lambda encoder, given, output: found.append(len(output[0])))
    expected = task.loss(batch)[0]
    with simulated("cuda"):
        task.model.to("cuda")
        torch.testing.assert_close(task.loss(batch)[0].cpu(), expected)
    assert (found[-1] > 1) == is_batched


def test_an_encoder_that_masks_spans_trains_on_clips_shorter_than_one(tmp_path):
    task = wav2vec2_with_bert(tmp_path)
    (batch,) = task.batches("test", Shard(), 0, 0)
    assert min(example.clip.seconds for example in batch.examples) <= 0.2
    task.model.train()
    assert task.loss(batch)[0].isfinite()


def test_a_model_without_a_loss_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(transformers.MoonshineForConditionalGeneration, "loss_function", lambda *_, **__: None)
    with pytest.raises(InputError, match="no loss"):
        build(moonshine(tmp_path))
