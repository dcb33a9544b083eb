"""The CTC models: our Conformer, and any that transformers' AutoModelForCTC builds."""

from typing import Any


def model_class(family: str) -> Any:
    """The class for a model.family. It is imported only now, so that ``--help`` answers at once."""
    from .auto import AutoCtcModel
    from .conformer import ConformerModel

    return ConformerModel if family == "conformer" else AutoCtcModel
