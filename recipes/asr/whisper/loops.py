"""Finding where a hypothesis has begun to repeat itself without end."""

from collections.abc import Sequence

#: People do repeat digits and refrains. So a search is stopped only by this many repeats, of this many tokens in all.
_REPEATS = 8
_TOKENS = 64
#: A hypothesis that reaches the model's limit has no end, so fewer are proof enough.
_REPEATS_AT_THE_LIMIT = 3


def loop_free_length(words: Sequence[int], at_limit: bool) -> int | None:
    """How many tokens stay if they end in a loop, which keeps its first round. None if they do not."""
    repeats = _REPEATS_AT_THE_LIMIT if at_limit else _REPEATS
    for period in range(1, len(words) // repeats + 1):
        start = len(words) - period
        while start and words[start - 1] == words[start - 1 + period]:
            start -= 1
        if len(words) - start >= max(repeats * period, 0 if at_limit else _TOKENS):
            return start + period
    return None
