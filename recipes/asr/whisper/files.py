"""A Whisper's small files (config, generation settings, tokenizer), and the text side that they define."""

import copy
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import langcodes
from tokenizers import Tokenizer

from ....core.errors import InputError, did_you_mean, some
from ...common.config.saved import SourceRun
from ...common.models import hub
from ...common.text.spacing import join_text
from ..demos import smoke
from ..formats.language_tags import language_of
from ..publishing import PREPROCESSOR
from ..schema import TRAINED_LANGUAGES

CONFIG = "config.json"
GENERATION = "generation_config.json"
TOKENIZER = "tokenizer.json"
_PROCESSOR = "processor_config.json"
_OLDER_TOKENIZER = ["vocab.json", "merges.txt", "added_tokens.json", "special_tokens_map.json", "tokenizer_config.json"]
TIMESTAMPS_A_SECOND = 50
_MULTILINGUAL_VOCABULARY = 51865
#: As langcodes measures it, Bokmål is 1 from Norwegian, and Egyptian Arabic 10 from Arabic.
_SAME_LANGUAGE = 1
_KINDRED_LANGUAGE = 20
_TIMESTAMP = re.compile(r"<\|\d+\.\d+\|>")
_SUPPRESSED = ("suppress_tokens", "begin_suppress_tokens")
#: The settings of transformers' generate that our search follows, besides the prompt and the length.
_DECODING = (*_SUPPRESSED, "num_beams", "repetition_penalty", "no_repeat_ngram_size")
#: Those that it does not, each with the value at which it has no effect.
UNSUPPORTED_DECODING: dict[str, object] = {
    **dict.fromkeys(["bad_words_ids", "sequence_bias", "force_words_ids", "stop_strings", "watermarking_config"]),
    **dict.fromkeys(["forced_bos_token_id", "forced_eos_token_id", "exponential_decay_length_penalty", "dola_layers"]),
    **dict.fromkeys(["no_speech_threshold", "logprob_threshold", "compression_ratio_threshold"]),
    **dict.fromkeys(["min_length", "min_new_tokens", "encoder_no_repeat_ngram_size", "penalty_alpha"], 0),
    **dict.fromkeys(["encoder_repetition_penalty", "guidance_scale", "num_beam_groups"], 1),
    "renormalize_logits": False,
}


def transformers_model(config: Mapping[str, Any], dropout: float | None = None, layerdrop: float | None = None) -> Any:
    """transformers' model, with random weights, in fp32."""
    from transformers import WhisperConfig, WhisperForConditionalGeneration

    try:
        chosen = {"dropout": dropout, "encoder_layerdrop": layerdrop, "decoder_layerdrop": layerdrop}
        settings = WhisperConfig.from_dict({**config, **{key: p for key, p in chosen.items() if p is not None}})
        return WhisperForConditionalGeneration(settings)
    except Exception as error:  # transformers' checks of a config have no common base
        raise InputError(f"model.name: its config.json does not describe a Whisper: {error}") from None


def find_files(name: str, inherited: SourceRun | None) -> Mapping[str, bytes]:
    """From the checkpoint where it is of this model, so that a resume needs neither hub nor folder."""
    if inherited is not None and inherited.config["model"]["name"] == name:
        return {file: inherited.checkpoint.read(file) for file in (CONFIG, GENERATION, TOKENIZER)}
    if name == "smoke":
        return smoke.model_files()
    settings = hub.read_settings(name, "whisper", [GENERATION])
    config = settings[CONFIG]
    if GENERATION in settings:  # transformers then ignores the lists in config.json
        generation = settings[GENERATION]
        generation |= {key: [] for key in _SUPPRESSED if config.get(key) and generation.get(key) is None}
    else:
        settings[GENERATION] = {key: config[key] for key in (*_DECODING, *UNSUPPORTED_DECODING) if key in config}
    files = {file: json.dumps(content).encode() for file, content in settings.items()}
    return files | {TOKENIZER: _tokenizer_file(name)}


def extractor_settings(name: str) -> Mapping[str, Any]:
    """Those of the model's feature extractor, which a processor saves in one file and an extractor in another."""
    settings = hub.read_settings(name, "whisper", [PREPROCESSOR])
    if PREPROCESSOR in settings:
        return dict(settings[PREPROCESSOR])
    return dict(hub.read_settings(name, "whisper", [_PROCESSOR]).get(_PROCESSOR, {}).get("feature_extractor", {}))


def _tokenizer_file(name: str) -> bytes:
    if file := hub.fetch(name, TOKENIZER):
        return file.read_bytes()
    vocabulary, merges, *_ = (hub.fetch(name, file) for file in _OLDER_TOKENIZER)
    if not (vocabulary and merges):
        raise InputError(f"model.name: {name} has no {TOKENIZER}. Copy in that of the Whisper it was trained from.")
    from transformers import WhisperTokenizer

    return str(WhisperTokenizer.from_pretrained(vocabulary.parent).backend_tokenizer.to_str()).encode()


def _nearest_language(tag: str, known: Sequence[str]) -> str | None:
    """A close relative, or else the main language of the country where it is spoken."""
    country = langcodes.get(tag).maximize().territory
    main = langcodes.Language.make(territory=country).maximize().language or tag
    matches = (langcodes.closest_supported_match(code, known, _KINDRED_LANGUAGE) for code in (tag, main))
    return next(filter(None, matches), None)


class WhisperFiles:
    def __init__(self, files: Mapping[str, bytes], name: str) -> None:
        self.name = name
        self._tokenizer_file = files[TOKENIZER]
        self.config = json.loads(files[CONFIG])
        self.generation = json.loads(files.get(GENERATION, b"{}"))
        try:
            self._tokenizer = Tokenizer.from_str(files[TOKENIZER].decode("utf-8-sig"))
        except Exception as error:  # tokenizers raises nothing more specific
            raise InputError(f"model.name: the {TOKENIZER} of {name} is damaged ({error}).") from None
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        # A transcript that spells out a control token is still only text.
        self._tokenizer.encode_special_tokens = True
        self.start = self._special_token("startoftranscript")
        self.end = self._special_token("endoftext")
        added = self._tokenizer.get_added_tokens_decoder()
        #: The tokens that someone gave the tokenizer for words. They lie after the special and the timestamp tokens.
        self.added_words = frozenset(
            number for number, token in added.items() if not (token.special or re.fullmatch(r"<\|.*\|>", token.content))
        )
        self.timestamp_tokens = frozenset(n for n, token in added.items() if _TIMESTAMP.fullmatch(token.content))
        self.vocab_size: int = self.config.get("vocab_size", _MULTILINGUAL_VOCABULARY)
        self.mels: int = self.config.get("num_mel_bins", 80)
        base_size = self._setting("vocab_size", 0) - len(self.added_words)
        self.multilingual = self._setting("is_multilingual", base_size >= _MULTILINGUAL_VOCABULARY)
        self.suppressed: list[int] = self._setting("suppress_tokens", [])
        self.suppressed_first: list[int] = self._setting("begin_suppress_tokens", [])
        self.beams: int = self.generation.get("num_beams") or 1
        self.positions: int = self._setting("max_target_positions", 448)
        new_tokens = self.generation.get("max_new_tokens")
        longest = self.generation.get("max_length") or (new_tokens and new_tokens + (4 if self.multilingual else 2))
        self.max_length: int = min(longest or self.positions, self.positions)
        self.frames: int = self._setting("max_source_positions", 1500)
        self.max_seconds = self.frames / TIMESTAMPS_A_SECOND
        #: The timestamp token of second 0, which the others follow. None where the tokenizer has none.
        self.first_timestamp: int | None = self._tokenizer.token_to_id("<|0.00|>")
        self.previous: int | None = self._tokenizer.token_to_id("<|startofprev|>")
        self.no_speech = self._tokenizer.token_to_id("<|nospeech|>") or self._tokenizer.token_to_id("<|nocaptions|>")
        self.no_timestamps = self._special_token("notimestamps")

    def allowing(self, transcripts: Sequence[Sequence[int]]) -> "WhisperFiles":
        """A copy that suppresses no token of these transcripts. Pretrained Whisper never writes # or (."""
        used = {token for tokens in transcripts for token in tokens}
        first = {tokens[0] for tokens in transcripts}
        other = copy.copy(self)
        other.suppressed = [token for token in self.suppressed if token not in used]
        other.suppressed_first = [token for token in self.suppressed_first if token not in first]
        lists = {"suppress_tokens": other.suppressed, "begin_suppress_tokens": other.suppressed_first}
        other.generation = self.generation | lists
        other.config = self.config | {key: value for key, value in lists.items() if key in self.config}
        return other

    def timestamp_at(self, seconds: float) -> int:
        assert self.first_timestamp is not None
        return self.first_timestamp + min(round(seconds * TIMESTAMPS_A_SECOND), self.frames)

    def vocabulary_files(self) -> dict[str, Any]:
        """The tokenizer as two JSON files, which whisper.cpp's converter opens."""
        added = {token.content: number for number, token in self._tokenizer.get_added_tokens_decoder().items()}
        vocabulary = self._tokenizer.get_vocab(with_added_tokens=False)
        return {
            "vocab.json": dict(sorted(vocabulary.items(), key=lambda item: item[1])),
            "added_tokens.json": {token: number for token, number in added.items() if token not in vocabulary},
        }

    def languages(self) -> dict[str, int]:
        """Code -> token, for a multilingual model."""
        from transformers.models.whisper.tokenization_whisper import LANGUAGES

        tokens = {code: self._tokenizer.token_to_id(f"<|{code}|>") for code in LANGUAGES}
        return {code: token for code, token in tokens.items() if token is not None}

    def find_language(self, written: str) -> str | None:
        """Whisper's own code, from any code, locale or name. None for a language that the model lacks."""
        from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

        tag = language_of(TO_LANGUAGE_CODE.get(written.strip().lower(), written))
        return langcodes.closest_supported_match(tag, self._known_languages(), _SAME_LANGUAGE) if tag else None

    def language_code(self, language: str) -> str:
        """As find_language, for data.language."""
        from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

        if code := self.find_language(language):
            return code
        known = self._known_languages()
        if not self.multilingual:
            way_out = " Choose a multilingual model."
        elif tag := language_of(language):
            near = _nearest_language(tag, known) or "CODE"
            way_out = (
                " To teach it in the place of the nearest language that the model has, and ignore what the rows name, "
                f"pass that one, as in: data.language={near} 'data.columns={{language:null}}'"
            )
        else:
            way_out = did_you_mean(language.lower(), [name for name, own in TO_LANGUAGE_CODE.items() if own in known])
        raise InputError(
            f"data.language: {self.name} has no language {language!r}.{way_out}\nIt has: {some(known, 120)}."
        )

    def _known_languages(self) -> list[str]:
        return list(self.languages()) if self.multilingual else ["en"]

    def stored_prompt(self) -> tuple[str | None, str | None]:
        """The language and the task that transformers' generate takes from the files, if they name them."""
        language, task = self.generation.get("language"), self.generation.get("task")
        if language or task or "language" in self.generation:
            return language and language.strip("<|>"), task
        forced = (self._tokenizer.id_to_token(token) for _, token in self._setting("forced_decoder_ids", []) if token)
        names = [str(name).strip("<|>") for name in forced]
        language = next((name for name in names if name in self.languages()), None)
        return language, "translate" if "translate" in names else None

    def prompt(self, language: str, with_timestamps: bool = False) -> list[int]:
        task = [self._special_token(language), self._special_token("transcribe")] if self.multilingual else []
        return [self.start, *task, *([] if with_timestamps else [self.no_timestamps])]

    def encode(self, text: str) -> list[int]:
        """A transcript's tokens, with the end-of-text token."""
        if not (text := " ".join(join_text(text.splitlines()).split())):
            return [self.end]
        tokens: list[int] = self._tokenizer.encode(f" {text}", add_special_tokens=False).ids
        # Whisper begins with a space, but decoding forbids one that is a token of its own.
        if tokens[0] in self.suppressed_first:
            tokens = self._tokenizer.encode(text, add_special_tokens=False).ids
        if len(tokens) > (most := self.positions - (4 if self.multilingual else 2)):
            raise InputError(f"the transcript has {len(tokens)} tokens, past the model's {most}; split the clip")
        return [*tokens, self.end]

    def check_length(self, text: str) -> None:
        """Raises as ``encode`` does. A token has at least one byte, so most transcripts need not be encoded."""
        if len(text.encode()) + 4 >= self.positions:
            self.encode(text)

    def encode_words(self, texts: Sequence[str]) -> list[list[int]]:
        """Sequences with the tokens and the first tokens of these transcripts, from each distinct word once."""
        if self.added_words or not texts:  # only such a token can span a space
            return list(map(self.encode, texts))
        first_words, later_words = set[str](), set[str]()
        for text in texts:
            first, *later = (text if text.isprintable() else join_text(text.splitlines())).split() or [""]
            first_words.add(first)
            later_words.update(later)
        openings = list(map(self.encode, first_words))
        encodings = self._tokenizer.encode_batch_fast([f" {word}" for word in later_words], add_special_tokens=False)
        return [*openings, [*openings[0], *(token for encoding in encodings for token in encoding.ids)]]

    def is_text(self, token: int) -> bool:
        return token < self.end or token in self.added_words

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(filter(self.is_text, tokens)))).strip()

    def to_files(self, language: str, train_languages: Sequence[str] | None = None) -> dict[str, bytes]:
        """``train_languages`` are its training languages, if the manifest names any. None keeps the stored ones."""
        generation = self.generation | ({"language": language, "task": "transcribe"} if self.multilingual else {})
        if train_languages is not None:
            generation.pop(TRAINED_LANGUAGES, None)
            generation |= {TRAINED_LANGUAGES: list(train_languages)} if train_languages else {}
        settings = {CONFIG: self.config, GENERATION: generation}
        files = {name: json.dumps(content).encode() for name, content in settings.items()}
        return files | {TOKENIZER: self._tokenizer_file}

    def generation_settings(self, language: str) -> dict[str, Any]:
        """All that transformers' generate needs to decode as we do."""
        dropped = ("forced_decoder_ids", "_from_model_config", *UNSUPPORTED_DECODING)
        settings = {key: value for key, value in self.generation.items() if key not in dropped}
        settings |= {"decoder_start_token_id": self.start, "no_timestamps_token_id": self.no_timestamps}
        settings |= {} if self.previous is None else {"prev_sot_token_id": self.previous}
        settings |= {f"{name}_token_id": self.end for name in ("bos", "eos", "pad")}
        settings |= {"suppress_tokens": self.suppressed, "begin_suppress_tokens": self.suppressed_first}
        settings["is_multilingual"] = self.multilingual
        if self.multilingual:
            settings["lang_to_id"] = {f"<|{code}|>": token for code, token in self.languages().items()}
            settings.setdefault("task_to_id", {"transcribe": self._special_token("transcribe")})
            settings |= {"language": language or None, "task": "transcribe"}
        return settings

    def _setting(self, key: str, default: Any) -> Any:
        return next((found[key] for found in (self.generation, self.config) if found.get(key) is not None), default)

    def _special_token(self, name: str) -> int:
        token: int | None = self._tokenizer.token_to_id(f"<|{name}|>")
        if token is None:
            raise InputError(f"model.name: the tokenizer of {self.name} lacks <|{name}|>, so it is not Whisper's.")
        return token
