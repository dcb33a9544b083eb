"""What the T5 runs of earlier releases did not store."""

from collections.abc import Callable, Sequence

from .saved import Inherited


def stored_prefix(
    run: Inherited | None, pair: Sequence[str | None], code_of: Callable[[str], str | None]
) -> str | None:
    """The prefix that such a run has learned, whose language names came from Whisper. None for any other model."""
    if run is None or "generation_config.json" in run.checkpoint.files:
        return None
    from transformers.models.whisper.tokenization_whisper import LANGUAGES

    stored = run.checkpoint.record("languages.json")
    if [code_of(name) or name for name in stored] != list(pair):
        return None
    return "translate {} to {}: ".format(*(LANGUAGES.get(name, name).title() for name in stored))
