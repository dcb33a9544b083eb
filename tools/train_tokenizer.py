"""Train a tokenizer: python tools/train_tokenizer.py FILE... --model bpe --vocab-size 500 --out tokenizer.json"""

import argparse
import json
import sys
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from frostline.core.errors import InputError
from frostline.core.storage.atomic import replacing
from frostline.core.storage.store import check_outside, expanded
from frostline.recipes.common.data.formats.json_rows import parse_object
from frostline.recipes.common.data.tables import find_column
from frostline.recipes.common.data.text_files import TextFile, check_text
from frostline.recipes.common.text.tokenizer import OPTIONS, load_tokenizer, train_tokenizer
from frostline.tools.flags import refuse_existing, run_tool

_TEXT_OPTIONS = ("unk_token", "continuing_subword_prefix", "end_of_word_suffix")


def command(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description="Train a tokenizer, or an existing one anew.")
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="plain text, or a JSON Lines manifest")
    parser.add_argument("--model", help=f"{', '.join(OPTIONS)}; default: bpe, or the kind of --from")
    parser.add_argument("--vocab-size", type=int, metavar="N")
    parser.add_argument("--special-tokens", action="extend", nargs="+", default=[], metavar="TOKEN")
    parser.add_argument(
        "--options",
        "--option",
        action="extend",
        nargs="+",
        default=[],
        metavar="NAME=VALUE",
        help="such as dropout=0.1",
    )
    parser.add_argument("--from", dest="base", type=Path, metavar="TOKENIZER", help="keep this one's settings")
    parser.add_argument("--out", required=True, type=Path, metavar="tokenizer.json")
    parser.add_argument("--force", action="store_true", help="replace an existing output file")
    return run_tool(_train, parser.parse_args(argv))


def _train(flags: argparse.Namespace) -> None:
    out: Path = expanded(flags.out)
    if out.is_dir():
        raise InputError(f"--out names a folder. Give a file, such as {out / 'tokenizer.json'}")
    base = None if flags.base is None else load_tokenizer(expanded(flags.base))
    in_place = base is not None and out.exists() and out.samefile(expanded(flags.base))
    refuse_existing(out, flags.force or in_place)
    texts = [text for file in flags.files for text in _texts(expanded(file))]
    kind = flags.model or (None if base else "bpe")
    options = dict(map(_option, flags.options))
    tokenizer = train_tokenizer(texts, kind, flags.vocab_size, flags.special_tokens, options, base)
    check_outside(out)
    with replacing(out) as draft:
        draft.write_text(tokenizer.to_str(pretty=True), "utf-8")
    print(f"{out}: {tokenizer.get_vocab_size()} tokens from {len(texts)} lines")


def _option(text: str) -> tuple[str, object]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--options takes NAME=VALUE, not {text!r}.")
    try:
        return name, value if name in _TEXT_OPTIONS else json.loads(value)
    except ValueError:
        return name, list(value) if name == "initial_alphabet" else value


def _texts(file: Path) -> list[str]:
    lines = list(TextFile(file).lines())
    if not lines:
        raise InputError(f"{file} is empty. A tokenizer needs at least one line of text.")
    is_manifest = file.suffix.lower() in (".jsonl", ".json") or isinstance(parse_object(lines[0][1]), dict)
    texts = []
    for number, line in lines:
        row = parse_object(line) if is_manifest else {"text": line}
        if isinstance(row, str) or not isinstance(text := row.get(find_column(row, ["text"]) or ""), str):
            raise InputError(f"{file}:{number}: {row if isinstance(row, str) else 'the row has no text'}.")
        check_text(text, f"{file}:{number}: the text")
        texts.append(" ".join(text.split()))
    return texts


if __name__ == "__main__":
    sys.exit(command())
