"""What a transcript holds that nobody says: tags, notes on sounds, and speakers' names."""

import html
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from ...common.text.spacing import join_text
from .sounds import is_sound

#: Stands where something was taken out, until the sides are joined. No checked text holds it.
_GAP = "\0"
#: Most transcripts are only this, and all markup needs some other character.
_PLAIN = re.compile(r"""[\w\s.,;!?'"’-]*""")
_ENTITY = re.compile(r"&(?:amp;)*(#?\w+;)")
_ATTRIBUTES = r"""(?:\s+[\w:-]+=(?:"[^"<>]*"|'[^'<>]*'|[^\s<>]+))*\s*/?"""
#: May stand inside a word, so it leaves no gap.
_FORMATTING = re.compile(
    rf"""<r[tp](?:[.\s][^<>]*)?>.*?(?:</r[tp]>|(?=</ruby>|<r[btp]>)|$)  # a reading above a character
    | </?(?:[biusc]|em|strong|font|span|ruby|rb|su[bp]|lang)(?:\.[^\s<>]+)?{_ATTRIBUTES}>
    | <(?:v|lang)[.\s][^<>]*>  # WebVTT's voice and language
    | <\d+:[\d:.]+>  # a word's own time
    | \{{(?:\\|[Yy]:)[^{{}}]*\}}  # SubStation's and MicroDVD's styles
    | [\u00ad\u200e\u200f\u202a-\u202e\u2066-\u2069\ufeff]  # soft hyphens and marks of direction""",
    re.VERBOSE | re.IGNORECASE,
)
_TAG = re.compile(rf"<\|[^<>|]*\|>|</?[A-Za-z][\w-]*{_ATTRIBUTES}>|[♩♪♫♬🎵🎶]\ufe0f?|\(\(\s*\)\)")
#: GigaSpeech writes its punctuation as tags.
_PUNCTUATION = {"<COMMA>": ",", "<PERIOD>": ".", "<QUESTIONMARK>": "?", "<EXCLAMATIONPOINT>": "!"}
_BRACKETED = re.compile(
    r"\[[^\[\]]*\]|\{[^{}]*\}|\([^()]*\)|（[^（）]*）|【[^【】]*】|<[^<>]*>|\*{1,2}[^*]+\*{1,2}|\+\+\w+\+\+"
)
#: As corpora mark noises of their own: [spk], {LG}, [vocalized-noise].
_CODE = re.compile(r"[\[{]/?[^\W\d][\w-]+/?[\]}]")
_NUMBERED_SPEAKER = re.compile(r"^\s*(?:speaker[ _]?\w{1,2}\s*:|\[speaker[ _]?\w{1,2}\]:?)\s", re.IGNORECASE)
_TURN_DASH = re.compile(r"(?:[-–—‐]|>>+)\s*(?=[^\W\d]|[¿¡\[(♪\"“'‘])")
_LABEL = re.compile(r"([^\W\d][\w.'’-]*(?: [\w.'’#-]+){0,2})\s*(?:\([^()]*\)|\[[^\[\]]*\])?\s*(?::(?:\s+|$)|：)")
_SENTENCE_ENDS = tuple(".!?…。！？♪])")
_LEAST_LABELLED_CUES = 3


def spoken(text: str) -> str:
    """Without its markup. A text that has none is returned as it is."""
    if _PLAIN.fullmatch(text):
        return text
    marked = _NUMBERED_SPEAKER.sub(_GAP, _without_tags(text))
    marked = _without_notes(marked)
    return text if marked == text else _closed(marked)


def plain_lines(line: str) -> list[str]:
    """A subtitle file's line without tags, as the lines that a player shows."""
    shown = re.split(r"\\[Nn]|<br\s*/?>", line.replace("\\h", " "), flags=re.IGNORECASE)
    return [plain for part in shown if (plain := _closed(_without_tags(part)))]


def spoken_cues(cues: Sequence[Sequence[str]]) -> list[str]:
    """The speech in each cue of one file, from its plain lines. Subtitles mark more than other transcripts do."""
    speakers = _speakers(cues)
    return [spoken(_closed(_GAP.join(_spoken_turn(turn, speakers) for turn in _turns(cue, speakers)))) for cue in cues]


def _without_tags(text: str) -> str:
    text = _FORMATTING.sub("", _ENTITY.sub(_character, text))
    return _TAG.sub(lambda tag: _GAP + _PUNCTUATION.get(tag[0], ""), text)


def _character(entity: re.Match[str]) -> str:
    """html.unescape alone would also take the beginning of a name, as in "this&nothing;"."""
    character = html.unescape(f"&{entity[1]}")
    return character if len(character) == 1 else html.unescape(entity[0]) if "&amp;" in entity[0] else entity[0]


def _without_notes(text: str) -> str:
    """Also those inside brackets that are said."""

    def kept(found: re.Match[str]) -> str:
        whole = found[0]
        return _GAP if _is_note(found) else whole[0] + _without_notes(whole[1:-1]) + whole[-1]

    return _BRACKETED.sub(kept, text)


def _is_note(found: re.Match[str]) -> bool:
    inside = re.sub(r"\[.*\]", "", found[0][1:-1])  # a note within is judged on its own
    is_attached = found.string[: found.start()][-1:].isalnum()
    return is_sound(inside) or bool(_CODE.fullmatch(found[0]) and not (inside.istitle() or is_attached))


def _closed(text: str) -> str:
    """Punctuation after a gap goes with the word before it, unless that has some already."""
    pieces: list[str] = []
    for index, piece in enumerate(" ".join(part.split()) for part in text.split(_GAP)):
        if index and (mark := re.match(r"[,.!?;:](?=\s|$)", piece)):
            piece = piece[1:].lstrip()
            if pieces and pieces[-1][-1] not in ".!?…":
                pieces[-1] = pieces[-1].rstrip(",;:") + mark[0]
        if piece:
            pieces.append(piece)
    return join_text(pieces)


def _without_dash(line: str) -> str:
    return line[dash.end() :] if (dash := _TURN_DASH.match(line)) else line


def _speakers(cues: Sequence[Sequence[str]]) -> set[str]:
    """The names that stand before a colon in this file, and are not said."""
    lines = [_without_dash(line) for cue in cues for line in cue]
    labels = [found[1] for line in lines if (found := _LABEL.match(line))]
    counts = Counter(label for label in labels if not label.islower() and label not in ("OK", "O.K.", "I"))
    has_case = any(line != line.upper() for line in lines)
    in_capitals = {name for name, count in counts.items() if name.isupper() and (has_case or count > 1)}
    # Meeting programs name the speaker of nearly every cue, in any case.
    names = {name for name in counts if name.istitle() or name == name.lower()}
    is_habit = sum(counts[name] for name in names) >= max(_LEAST_LABELLED_CUES, len(cues) / 2)
    return in_capitals | (names if is_habit else set())


def _turns(lines: Iterable[str], speakers: set[str]) -> list[str]:
    """A cue's lines, joined wherever a sentence is only wrapped."""
    turns: list[str] = []
    for line in lines:
        label = _LABEL.match(line)
        is_named = label and label[1] in speakers and not line[label.end() :][:1].islower()
        if not turns or is_named or _TURN_DASH.match(line) or turns[-1].endswith(_SENTENCE_ENDS):
            turns.append(_without_dash(line))
        else:
            turns[-1] = join_text([turns[-1], line])
    return turns


def _spoken_turn(turn: str, speakers: set[str]) -> str:
    if (label := _LABEL.match(turn)) and label[1] in speakers:
        turn = turn[label.end() :]

    def without_note(found: re.Match[str]) -> str:
        before = turn[: found.start()]
        is_square = found[0][0] in "[【" and not re.search(r"[A-Za-z\d]$", before)
        is_outside_sentence = not before.strip() or before.rstrip().endswith(_SENTENCE_ENDS)
        is_sentence = found[0][:-1].endswith((".", "!", "?"))
        is_aside = found[0][0] in "(（" and is_outside_sentence and not is_sentence
        return _GAP if is_square or is_aside else found[0]

    return _BRACKETED.sub(without_note, turn)
