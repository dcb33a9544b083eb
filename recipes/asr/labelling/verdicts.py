"""Each segment's text, and why it is rejected if it is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ...common.data.text_files import one_line
from ..audio import Clip
from ..formats import markup
from .mismatch import Mismatch, compare, spelled_words
from .placing import place
from .schema import LabelKeys
from .untimed import UntimedText

WRONG_TEXT = "wrong text for this recording"
_DIFFERS = "text differs from the speech"
_UNSAID = "text that nobody says"
_UNWRITTEN = "speech that the text leaves out"
_NO_SPEECH = 0.6
#: The language of a shorter segment cannot be told.
_SECONDS_FOR_LANGUAGE = 2.0
#: A segment may hold so many seconds besides its speech, which has at least so many letters a second.
_IDLE_SECONDS = 5.0
_LETTERS_A_SECOND = 2.0
#: So many letters in a row are a phrase: they neither agree by chance, nor are they a slip of the teacher.
_PHRASE = 12
#: A recording's own text agrees with it in at least this share of the shorter of the two.
_OWN_TEXT = 1 / 3


@dataclass(frozen=True, slots=True)
class Decoded:
    """A hypothesis. Only a Whisper gives the probabilities."""

    text: str
    #: It repeats itself, or fills the decoder.
    loops: bool = False
    #: The geometric mean of its tokens' probabilities.
    confidence: float = 1.0
    no_speech: float = 0.0
    #: The likeliest language, and the probability of the one that was decoded.
    language: str = ""
    language_prob: float = 1.0

    @property
    def spoken(self) -> str:
        """Without notes such as [Music]."""
        return markup.spoken(one_line(self.text))


@dataclass(frozen=True)
class Verdict:
    clip: Clip
    text: str
    #: Empty for a segment that is kept.
    reason: str
    #: The higher, the more doubtful; from 0 to 1.
    doubt: float = 1.0
    #: Where ``text`` is the user's.
    teacher_text: str | None = None


def judge_hypothesis(clip: Clip, decoded: Decoded, keys: LabelKeys) -> Verdict:
    letters = _letters(spelled_words(decoded.spoken))
    faults = {
        "no speech": not letters or decoded.no_speech > _NO_SPEECH,
        f"another language ({decoded.language})": (
            clip.seconds >= _SECONDS_FOR_LANGUAGE and decoded.language_prob < keys.min_language_prob
        ),
        "loop": decoded.loops,
        "too little text for its length": letters < _LETTERS_A_SECOND * (clip.seconds - _IDLE_SECONDS),
        "low confidence": decoded.confidence < keys.min_confidence,
    }
    return Verdict(clip, decoded.spoken, next(filter(faults.get, faults), ""), 1 - decoded.confidence)


def judge_text(clip: Clip, text: str, decoded: Decoded, keys: LabelKeys) -> Verdict:
    mismatch = compare(text, decoded.spoken)
    return Verdict(clip, text, _fault(mismatch, keys), mismatch.share, decoded.text)


def _fault(mismatch: Mismatch, keys: LabelKeys) -> str:
    if mismatch.share > keys.max_mismatch:
        return _DIFFERS
    if max(mismatch.unsaid, mismatch.unwritten) >= _PHRASE:
        return _UNSAID if mismatch.unsaid > mismatch.unwritten else _UNWRITTEN
    return ""


def judge_untimed(text: str, segments: Sequence[tuple[Clip, Decoded]], keys: LabelKeys) -> list[Verdict]:
    """One verdict for each segment, and then one without any length for each stretch of text that none has."""
    said = [spelled_words(decoded.spoken) for _, decoded in segments]
    untimed = UntimedText(text, (word for words in said for word in words))
    spans = place(untimed.words, untimed.bonds, said)
    # The text before each segment that none has, and last that after the final one.
    stops, starts = [0, *(span.stop for span in spans)], [*(span.start for span in spans), len(untimed.words)]
    skipped = list(map(range, stops, starts))
    verdicts = []
    for index, ((clip, decoded), span) in enumerate(zip(segments, spans, strict=True)):
        verdict = judge_text(clip, untimed[span], decoded, keys)
        if not span:
            verdict = replace(verdict, reason=judge_hypothesis(clip, decoded, keys).reason or _UNWRITTEN, doubt=1)
        elif not (verdict.reason or _has_clean_edges(untimed, span, said[index], skipped[index : index + 2])):
            verdict = replace(verdict, reason=f"beside {_UNSAID}")
        verdicts.append(verdict)
    agreeing = sum(_letters(words) for words, verdict in zip(said, verdicts, strict=True) if not verdict.reason)
    if agreeing < _OWN_TEXT * min(_letters(untimed.words), sum(map(_letters, said))) or not agreeing:
        return [replace(verdict, text="", reason=WRONG_TEXT, doubt=1) for verdict in verdicts]
    for index in list(_misheard(verdicts, skipped)):
        verdicts[index] = replace(verdicts[index], reason="")
    clips = [clip for clip, _ in segments]
    places = [*clips, replace(clips[-1], start=clips[-1].start + clips[-1].frames)]
    unsaid = zip(places, skipped, strict=True)
    return verdicts + [Verdict(replace(clip, frames=0), untimed[span], _UNSAID) for clip, span in unsaid if span]


def _has_clean_edges(untimed: UntimedText, span: range, said: Sequence[str], beside: Sequence[range]) -> bool:
    """Next to text that is left out, a segment must end where a sentence does, or else in a phrase that was heard."""
    written = untimed.words[span.start : span.stop]
    edges = zip(beside, (span.start, span.stop), (slice(1), slice(-1, None)), strict=True)
    return all(
        not (skipped and untimed.bonds[border]) or (_letters(written) >= _PHRASE and written[edge] == said[edge])
        for skipped, border, edge in edges
    )


def _misheard(verdicts: Sequence[Verdict], skipped: Sequence[range]) -> Iterator[int]:
    """The short segments whose text is simply what lies between two kept ones. From these a model learns most."""
    for index in range(1, len(verdicts) - 1):
        before, own, after = verdicts[index - 1 : index + 2]
        is_enclosed = not (before.reason or after.reason or skipped[index] or skipped[index + 1])
        lengths = (_letters(spelled_words(text or "")) for text in (own.text, own.teacher_text))
        if own.reason == _DIFFERS and is_enclosed and all(0 < length < 2 * _PHRASE for length in lengths):
            yield index


def _letters(words: Sequence[str]) -> int:
    return sum(map(len, words))
