"""Training a tokenizer of any kind, or an existing one anew, on the ``tokenizers`` library."""

import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from ....core.errors import InputError, did_you_mean, require_choice, require_int
from ....core.storage import store

log = logging.getLogger(__name__)

DEFAULT_SIZE = 1000
MAX_SIZE = 1_000_000
_MERGING = ["min_frequency", "limit_alphabet", "initial_alphabet", "continuing_subword_prefix"]
_PRUNING = ["shrinking_factor", "max_piece_length", "n_sub_iterations"]
#: Kind -> its options. Those in ``_OF_THE_MODEL`` go to its model, the others to its trainer.
OPTIONS = {
    "bpe": ["unk_token", "dropout", "fuse_unk", "byte_fallback", "end_of_word_suffix", "max_token_length", *_MERGING],
    "wordpiece": ["unk_token", "max_input_chars_per_word", *_MERGING],
    "unigram": ["unk_token", "byte_fallback", "initial_alphabet", *_PRUNING],
    "wordlevel": ["unk_token", "min_frequency"],
    "char": ["unk_token", "fuse_unk", "limit_alphabet", "initial_alphabet"],
}
_AFFIXES = ["continuing_subword_prefix", "end_of_word_suffix"]
_FLAGS = ["fuse_unk", "byte_fallback"]
_OF_THE_MODEL = ["unk_token", "dropout", "ignore_merges", "max_input_chars_per_word", *_FLAGS, *_AFFIXES]
_CLASSES = {"bpe": "BPE", "char": "BPE", "wordpiece": "WordPiece", "unigram": "Unigram", "wordlevel": "WordLevel"}
_BYTES = [f"<0x{value:02X}>" for value in range(256)]


@dataclass(frozen=True)
class Defaults:
    """What a task's new tokenizer is where the user says nothing."""

    kind: str = "char"
    size: int = DEFAULT_SIZE
    special_tokens: tuple[str, ...] = ()
    #: Keep punctuation out of words' tokens.
    split_punctuation: bool = False


def load_tokenizer(file: Path) -> Tokenizer:
    file = (store.find_final(file) or file) / store.TOKENIZER if file.is_dir() else file
    try:
        return Tokenizer.from_str(file.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the tokenizer {file}: {error.strerror}.") from None
    except Exception as error:  # tokenizers raises nothing more specific
        raise InputError(f"{file} is not a tokenizer.json ({error}).") from None


def without_dropout(tokenizer: Tokenizer) -> Tokenizer:
    """A copy that always gives the same tokens, and never pads or truncates."""
    content = json.loads(tokenizer.to_str()) | {"padding": None, "truncation": None}
    content["model"].pop("dropout", None)
    return Tokenizer.from_str(json.dumps(content))


def with_dropout(tokenizer: Tokenizer, dropout: object) -> Tokenizer:
    content = json.loads(tokenizer.to_str())
    _check_options(_kind(None, content), {"dropout": dropout})
    content["model"]["dropout"] = dropout or None
    return Tokenizer.from_str(json.dumps(content))


def atoms_of(tokenizer: Tokenizer, texts: Iterable[str]) -> set[str]:
    """The smallest tokens that would spell these texts: letters with any affix, or a word-level tokenizer's words."""
    words: set[str] = set()
    for text in texts:
        normal = tokenizer.normalizer.normalize_str(text) if tokenizer.normalizer else text
        splitter = tokenizer.pre_tokenizer
        words.update([word for word, _ in splitter.pre_tokenize_str(normal)] if splitter else [normal])
    if isinstance(tokenizer.model, models.WordLevel):
        return words
    prefix, suffix = (getattr(tokenizer.model, name, None) or "" for name in _AFFIXES)
    return {
        prefix * (index > 0) + letter + suffix * (index == len(word) - 1)
        for word in words
        for index, letter in enumerate(word)
    }


def extended(tokenizer: Tokenizer, special: Mapping[int, str], new: Sequence[str]) -> Tokenizer:
    """A copy with ``special`` tokens at the ids that it leaves free, and then the ``new`` ones. No id changes."""
    content = json.loads(tokenizer.to_str())
    by_id = {number: token for token, number in tokenizer.get_vocab().items()} | dict(special)
    tokens = [*(by_id[number] for number in range(len(by_id))), *new]
    model = content["model"]
    if model["type"] == "Unigram":
        rarest = min(score for _, score in model["vocab"])
        model["vocab"] += [[token, rarest] for token in tokens[len(model["vocab"]) :]]
    else:
        model["vocab"] = {token: number for number, token in enumerate(tokens)}
    longer = Tokenizer.from_str(json.dumps(content))
    longer.add_special_tokens(list(special.values()))
    return longer


def train_tokenizer(
    texts: Sequence[str],
    kind: str | None,
    size: int | None,
    special_tokens: Sequence[str] = (),
    options: Mapping[str, Any] | None = None,
    base: Tokenizer | None = None,
    defaults: Defaults = Defaults(),
) -> Tokenizer:
    """With ``base``, only the vocabulary and what is given here change; its kind and size are the defaults."""
    content = None if base is None else json.loads(base.to_str())
    kind = _kind(kind or (None if base or size else defaults.kind), content)
    options = dict(options or {})
    _check_options(kind, options)
    if size is not None:
        require_int("The vocabulary size", size, 1)
        if size > MAX_SIZE:
            raise InputError(f"The vocabulary size may be at most {MAX_SIZE:,}, not {size}.")
    if not all(isinstance(token, str) and token.strip() for token in special_tokens):
        raise InputError(f"A special token must be text that is not blank: {list(special_tokens)}.")
    if not any(text.strip() for text in texts):
        raise InputError("There is no text to train a tokenizer on. It needs at least one line.")
    settings = _settings(kind, content)
    for name in (*_AFFIXES, "byte_fallback"):
        if content and name in options and (options[name] or None) != (settings.get(name) or None):
            raise InputError(f"The option {name} does not fit that tokenizer's decoder. Train a new tokenizer with it.")
    settings |= options
    content = content or _pipeline(kind, settings, defaults.split_punctuation)
    kept = [token["content"] for token in content["added_tokens"]]
    unknown = [settings["unk_token"]] if settings.get("unk_token") else []
    special = list(dict.fromkeys([*kept, *special_tokens, *defaults.special_tokens, *unknown]))
    reserved = [*special, *(_BYTES if settings.get("byte_fallback") else [])]

    wanted = size or (defaults.size if base is None else base.get_vocab_size())
    alphabet = None if kind == "wordlevel" else _train("char", content, settings, reserved, texts, 0)
    least = len(reserved) + 1 if alphabet is None else alphabet.get_vocab_size()
    least += kind == "unigram"  # with no room for one longer piece, its trainer ignores the size
    if wanted < least and (size or kind != "char"):
        fault = f"A vocabulary of {wanted} is too small for this text and its special tokens."
        raise InputError(f"{fault} Use at least {least}.")
    trained = alphabet if alphabet and kind == "char" else _train(kind, content, settings, reserved, texts, wanted)
    if (reached := trained.get_vocab_size()) != wanted and (size or kind != "char"):
        level = logging.WARNING if size or base else logging.INFO
        log.log(
            level, "This text gives a %s vocabulary of %d tokens, not %d. That size is used.", kind, reached, wanted
        )
    return _finish(json.loads(trained.to_str()), content, settings, special)


def _kind(kind: str | None, base: Mapping[str, Any] | None) -> str:
    if kind is not None:
        require_choice("The tokenizer's model", kind := kind.lower(), OPTIONS)
    if base is None:
        return kind or "bpe"
    own = base["model"]["type"]
    if kind is not None and _CLASSES[kind] != own:
        raise InputError(f"That tokenizer is {own}, so it cannot be retrained as {kind}. Leave one of them out.")
    return kind or ("char" if own == "BPE" and not base["model"]["merges"] else str(own).lower())


def _check_options(kind: str, options: Mapping[str, Any]) -> None:
    for name, value in options.items():
        if name not in OPTIONS[kind]:
            near = did_you_mean(name, OPTIONS[kind])
            raise InputError(
                f"A {kind} tokenizer has no option {name!r}.{near}\nIts options: {', '.join(OPTIONS[kind])}."
            )
        if name in ("dropout", "shrinking_factor"):
            fits = isinstance(value, int | float) and 0 <= value < 1 and (value > 0 or name == "dropout")
            wanted = "a number between 0 and 1"
        elif name in _FLAGS:
            fits = isinstance(value, bool)
            wanted = "true or false"
        elif name in ("unk_token", *_AFFIXES):
            fits = isinstance(value, str) and bool(value.strip())
            wanted = "text"
        elif name == "initial_alphabet":
            fits = isinstance(value, list) and all(len(str(item)) == 1 for item in value)
            wanted = "a list of characters"
        else:
            least = {"min_frequency": 0, "max_piece_length": 2}.get(name, 1)
            fits = type(value) is int and least <= value < 2**31
            wanted = f"a whole number, {least} or more"
        if not fits:
            raise InputError(f"The option {name} must be {wanted}, not {value!r}.")


def _settings(kind: str, base: Mapping[str, Any] | None) -> dict[str, Any]:
    if base is None:
        return {"unk_token": "<unk>", **({"continuing_subword_prefix": "##"} if kind == "wordpiece" else {})}
    model = base["model"]
    settings = {name: model[name] for name in _OF_THE_MODEL if model.get(name) is not None}
    if model.get("unk_id") is not None:
        settings["unk_token"] = model["vocab"][model["unk_id"]][0]
    if "ByteLevel" in json.dumps(base["pre_tokenizer"]) and kind != "wordlevel":
        settings["initial_alphabet"] = pre_tokenizers.ByteLevel.alphabet()
    return settings


def _pipeline(kind: str, settings: Mapping[str, Any], split_punctuation: bool) -> dict[str, Any]:
    """A new tokenizer's steps around its model, chosen so that decoding gives the spaces back."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.NFC()
    prefix, suffix = (settings.get(name) for name in _AFFIXES)
    steps: list[Any] = [decoders.ByteFallback()] if settings.get("byte_fallback") else []
    if kind == "wordlevel" or prefix or suffix:
        tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        if suffix:
            steps += [*([decoders.Replace(prefix, "")] if prefix else []), decoders.BPEDecoder(suffix)]
        elif prefix:
            steps.append(decoders.WordPiece(prefix, cleanup=False))
    else:
        scheme = "never" if kind == "char" else "always"
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme)
        if split_punctuation:
            tokenizer.pre_tokenizer = pre_tokenizers.Sequence([tokenizer.pre_tokenizer, pre_tokenizers.Punctuation()])
        steps.append(decoders.Metaspace(prepend_scheme=scheme))
    if steps:
        tokenizer.decoder = decoders.Sequence(steps)
    return dict(json.loads(tokenizer.to_str()))


def _train(
    kind: str,
    pipeline: Mapping[str, Any],
    settings: Mapping[str, Any],
    special: list[str],
    texts: Sequence[str],
    size: int,
) -> Tokenizer:
    empty = json.loads(Tokenizer(getattr(models, _CLASSES[kind])()).to_str())
    tokenizer = Tokenizer.from_str(json.dumps(empty | {key: pipeline[key] for key in ("normalizer", "pre_tokenizer")}))
    accepted = {*OPTIONS[kind]} - {*_OF_THE_MODEL} | ({"unk_token"} if kind == "unigram" else {*_AFFIXES})
    options = {name: value for name, value in settings.items() if name in accepted}
    if "initial_alphabet" in options:
        options["initial_alphabet"] = [str(item) for item in options["initial_alphabet"]]
    trainer = getattr(trainers, f"{_CLASSES[kind].replace('BPE', 'Bpe')}Trainer")
    tokenizer.train_from_iterator(
        texts, trainer(vocab_size=size, special_tokens=special, show_progress=False, **options)
    )
    return tokenizer


def _finish(
    trained: dict[str, Any], pipeline: Mapping[str, Any], settings: Mapping[str, Any], special: list[str]
) -> Tokenizer:
    """Put back what training resets, and give every mention of a special token its new id."""
    model = trained["model"] | {
        name: settings[name] for name in _OF_THE_MODEL if name in settings and name in trained["model"]
    }
    earlier = {token["content"]: token for token in pipeline["added_tokens"]}
    added = [earlier.get(t["content"], t) | {"id": t["id"]} for t in trained["added_tokens"] if t["content"] in special]
    ids = {token["content"]: token["id"] for token in added}
    rest = {key: _renumbered(pipeline[key], ids) for key in ("post_processor", "padding")}
    return Tokenizer.from_str(json.dumps({**pipeline, **rest, "model": model, "added_tokens": added}))


def _renumbered(node: Any, ids: Mapping[str, int]) -> Any:
    if isinstance(node, list):
        is_pair = len(node) == 2 and isinstance(node[0], str) and isinstance(node[1], int)
        return [node[0], ids.get(node[0], node[1])] if is_pair else [_renumbered(item, ids) for item in node]
    if not isinstance(node, dict):
        return node
    changed = {key: _renumbered(value, ids) for key, value in node.items()}
    if "tokens" in node and "ids" in node:
        changed["ids"] = [ids.get(token, old) for token, old in zip(node["tokens"], node["ids"], strict=True)]
    if "pad_token" in node:
        changed["pad_id"] = ids.get(node["pad_token"], node["pad_id"])
    return changed
