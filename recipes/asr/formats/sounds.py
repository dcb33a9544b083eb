"""The words with which transcribers note a sound, as in (laughs) or [door slams]."""

import re

_MOST_WORDS = 3
_ENGLISH_VERBS = (
    "laugh|chuckl|giggl|sigh|cough|sneez|sniff|sniffl|gasp|groan|grunt|moan|scoff|sobb?|cry|crie|scream|shout|yell"
    "|whisper|mumbl|mutter|murmur|stammer|stutter|humm?|sing|whistl|breath|inhal|exhal|pant|yawn|snor|snort|clapp?"
    "|cheer|applaud|knock|slamm?|ring|beep|buzz|bark|click|rustl|chatter|paus|speak"
)
_ENGLISH = "laughter|applause|music|noises?|silence|static|throat|inaudible|unintelligible|indistinct|crosstalk"
_OTHERS = (
    "rires?|rit|soupirs?|musique|bruits?|applaudissements"  # French
    "|lacht|lachen|gelächter|seufzt|hustet|musik|geräusche?|applaus|beifall|unverständlich"  # German
    "|risas?|ríe|suspira|música|ruido|aplausos|risos|ruído|inaudível"  # Spanish, Portuguese
    "|ride|risate|musica|rumore|applausi|gelach|muziek|onverstaanbaar"  # Italian, Dutch
    "|śmiech|muzyka|oklaski|smích|hudba|potlesk|смех|смеётся|музыка|шум|аплодисменты|неразборчиво"  # Slavic
    "|笑い?|笑い?声|拍手|音楽|音乐|音樂|掌声|掌聲|噪音|웃음|박수|음악|ضحك|تصفيق|موسيقى"
)
_SOUND = re.compile(rf"(?:{_ENGLISH_VERBS})(?:e|e?s|ing)?|{_ENGLISH}|{_OTHERS}")
#: A note is no clause: "(not the music)" and "(I sing)" are said.
_OF_A_CLAUSE = re.compile("an?|the|i|you|we|it|my|your|our|no|not|or|of|to|for|with|like|is|was|please|so|but|just")


def is_sound(note: str) -> bool:
    words = re.findall(r"[^\W\d_]+", note.casefold())
    is_short = len(words) <= _MOST_WORDS and not any(map(_OF_A_CLAUSE.fullmatch, words))
    return is_short and any(map(_SOUND.fullmatch, words))
