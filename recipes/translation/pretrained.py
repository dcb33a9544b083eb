"""Any AutoModelForSeq2SeqLM, with its own tokenizer and generation config."""

import json
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from tokenizers.processors import TemplateProcessing
from transformers import AutoConfig, AutoModelForSeq2SeqLM, GenerationConfig

from ...core.errors import InputError
from ...core.training.precision import overflows_in_fp16
from ..common.data.corpus import Corpus
from ..common.models.auto import AutoModel
from ..common.models.base import Published
from ..common.models.prefix import FrozenPrefix, Stage, code_digest
from ..common.models.pretrained_tokenizer import PretrainedVocabulary, load_pretrained_tokenizer
from ..common.models.source import CONFIG, Source
from ..common.schema import TokenizerConfig
from . import prompts
from .batches import PairBatcher
from .data.languages import known_code
from .data.pairs import Languages, Pair
from .exported import TransformersTranslator
from .model import Translator
from .pair_record import as_task, job_languages, stored_languages, task_prefixes
from .schema import TranslationConfig
from .search import with_decode_keys

_GENERATION = "generation_config.json"
_OTHER_MODEL = "Set model.name to a model for these languages, or train from scratch with model=transformer_small."
_USAGE = """from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

tokenizer, model = AutoTokenizer.from_pretrained(FOLDER), AutoModelForSeq2SeqLM.from_pretrained(FOLDER)
inputs = tokenizer({text!r}, return_tensors="pt")
print(tokenizer.decode(model.generate(**inputs)[0], skip_special_tokens=True))"""


class PretrainedTranslator(AutoModel[Pair], Translator):
    config: TranslationConfig

    def __init__(self, config: TranslationConfig, source: Source, corpus: Corpus[Pair]) -> None:
        if config.tokenizer != TokenizerConfig():
            raise InputError("This model keeps its own tokenizer. The tokenizer keys are for model=transformer_small.")
        settings = source.load(AutoConfig)
        if not settings.is_encoder_decoder:
            fault = f"model.name: {source.name} is a {settings.model_type} model"
            raise InputError(f"{fault}, and translation needs an encoder and a decoder.")
        self._tokenizer = tokenizer = _load_tokenizer(source, settings)
        self.source_vocabulary = PretrainedVocabulary(tokenizer)
        self.target_vocabulary = PretrainedVocabulary(tokenizer, is_target=True)
        self._own_generation = _load_generation(source, settings)
        super().__init__(AutoModelForSeq2SeqLM, config, source, _changes(config, settings, self._own_generation))
        if config.trainer.precision == "fp16" and overflows_in_fp16(self.module):
            raise InputError("This model overflows in fp16. Pass trainer.precision=auto, which takes bf16 or fp32.")
        paths = {module: path for path, module in reversed(list(self.module.named_modules(remove_duplicate=False)))}
        self.module.parts["embeddings"] = paths[self.module.get_input_embeddings()]
        if source.run and not source.is_stored:
            earlier = load_pretrained_tokenizer(Source(source.run.config["model"]["name"], source.run), settings)
            self.mismatched_layers = ["embeddings"] if earlier.get_vocab() != tokenizer.get_vocab() else []
        if getattr(settings, "encoder_layerdrop", 0) or getattr(settings, "decoder_layerdrop", 0):
            self.why_unshardable = "it drops layers at random"

        self.languages = job_languages(config, source, corpus)
        self._tell_languages(source, corpus)
        obstacle = self._try_forward()
        stage = Stage("the encoder", [self.encoder], lambda: obstacle)
        self.prefix = FrozenPrefix(config.cache, self.encoder, [stage], (code_digest("translation"), self.shaping()))
        positions = getattr(settings, "max_position_embeddings", None)
        self.generation = with_decode_keys(self._own_generation, config, positions)
        self.check_alphabet(source, corpus, _OTHER_MODEL)
        self.batcher = PairBatcher(config, corpus, self, min(config.model.max_length, positions or 1 << 30))

    def files(self) -> dict[str, bytes]:
        return super().files() | self.saved_files(self._tokenizer) | _generation_file(self._own_generation)

    def publish(self) -> Published:
        files = self.saved_files(self._tokenizer) | _generation_file(self.generation)
        settings = json.loads(files[CONFIG]) | {"task_specific_params": as_task(self.languages, self.prompt) or None}
        files[CONFIG] = json.dumps(settings, indent=2).encode()
        card = {"language": list(filter(None, self.languages)), "tags": ["translation"]}
        program = partial(TransformersTranslator, prefix=self.prompt)
        return Published(files, card, _USAGE.format(text=f"{self.prompt}A sentence."), program)

    def _tell_languages(self, source: Source, corpus: Corpus[Pair]) -> None:
        """By the tokenizer's language tags and a forced first token, or else by a prefix, if the model needs one."""
        tokenizer, settings = self._tokenizer, self.module.config
        if hasattr(tokenizer, "src_lang"):
            tokenizer.src_lang, tokenizer.tgt_lang = prompts.language_tags(tokenizer, self.languages, self.config.data)
            tokenizer.init_kwargs |= {"src_lang": tokenizer.src_lang, "tgt_lang": tokenizer.tgt_lang}
            self._force_target_tag()
            return
        tasks = getattr(settings, "task_specific_params", None) or {}
        known: list[Languages] = list(task_prefixes(tasks))
        own = [known_code(getattr(tokenizer, f"{side}_lang", None) or "") for side in ("source", "target")]
        known += [(own[0], own[1])] if any(own) else []
        self.prompt = prompts.prefix(tokenizer, settings, self.languages, self.config.data)
        notes = source.run.notes if source.run and source.is_stored else {}
        learned = task_prefixes(notes.get("task_specific_params")).get(self.languages)
        if learned and learned != self.prompt:
            self.prompt = learned
            settings.task_specific_params = tasks | as_task(self.languages, self.prompt)
        self.check_languages([stored_languages(source.run), *known] if source.run and known else known, corpus)

    def _force_target_tag(self) -> None:
        """The tag is a target's first label, or its last one, which the model moves to the decoder's start."""
        first, *_, last = self.target_ids("")
        if first != self._tokenizer.eos_token_id:
            self._own_generation.forced_bos_token_id = first
            return
        shift = getattr(self.module, "prepare_decoder_input_ids_from_labels", None)
        if shift is None or shift(torch.tensor([[first, last]]))[0, 0] != last:
            raise InputError(
                "model.name: its tokenizer puts the language tag last, so the model would never be told the target "
                "language. Save the tokenizer with legacy_behaviour=False."
            )
        self._own_generation.decoder_start_token_id = last

    def _try_forward(self) -> str | None:
        """Refuses a model that gives no loss. Returns why its encoder cannot be cached, if it cannot."""
        ids, labels = torch.tensor([self.source_ids("a")]), torch.tensor([self.target_ids("a")])
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        with self.trial("gives no loss for a pair of texts"):
            loss = self.module(**inputs, labels=labels, use_cache=False).loss.item()
            with suppress(Exception):  # any failure means that the decoder needs more
                output = self.encoder(**inputs)
                self.encoder_output = type(output)
                cached = self.encoder_output(last_hidden_state=output[0])
                if self.module(**inputs, encoder_outputs=cached, labels=labels, use_cache=False).loss.item() == loss:
                    return None
        return "the model needs more of its encoder than the last layer's output"


def _load_tokenizer(source: Source, settings: Any) -> Any:
    """Text that spells out a special token is only text, and each text gets an end token."""
    tokenizer = load_pretrained_tokenizer(source, settings, split_special_tokens=True)
    if tokenizer.is_fast and tokenizer.eos_token and not tokenizer("")["input_ids"]:
        end = [(tokenizer.eos_token, tokenizer.eos_token_id)]
        tokenizer.backend_tokenizer.post_processor = TemplateProcessing(["$A", end[0][0]], special_tokens=end)
    tags = sorted(getattr(tokenizer, "lang_code_to_id", {}).values())
    if not set(tags) <= set(tokenizer.all_special_ids):  # or they would be decoded as text
        extra = {"extra_special_tokens": tokenizer.convert_ids_to_tokens(tags)}
        tokenizer.add_special_tokens(extra, replace_extra_special_tokens=False)
    return tokenizer


def _load_generation(source: Source, settings: Any) -> Any:
    """An older folder has these settings in its config.json."""
    options = {} if source.read(_GENERATION) else {"config_file_name": CONFIG, "_from_model_config": True}
    generation = source.load(GenerationConfig, **options)
    for key in ("pad_token_id", "eos_token_id", "decoder_start_token_id"):
        if getattr(generation, key) is None:
            setattr(generation, key, getattr(settings, key, None))
    if generation.decoder_start_token_id is None:
        start = generation.bos_token_id
        generation.decoder_start_token_id = generation.pad_token_id if start is None else start
    return generation


def _generation_file(generation: Any) -> dict[str, bytes]:
    """``save_pretrained`` would refuse the idle settings that many published models have."""
    settings = {key: value for key, value in generation.to_diff_dict().items() if not key.startswith("_")}
    return {_GENERATION: json.dumps(settings, indent=2).encode()}


def _changes(config: TranslationConfig, settings: Any, generation: Any) -> dict[str, Any]:
    """To the model's config."""
    changes = {}
    if getattr(settings, "decoder_start_token_id", None) is None:
        changes["decoder_start_token_id"] = generation.decoder_start_token_id
    if config.model.dropout is not None:
        if not (keys := [key for key in ("dropout", "dropout_rate") if hasattr(settings, key)]):
            raise InputError(
                f"model.dropout: a {settings.model_type} model has no one dropout. Set it in its {CONFIG}."
            )
        changes[keys[0]] = config.model.dropout
    return changes
