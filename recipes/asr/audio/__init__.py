"""Audio files, their samples and their features."""

from .clips import RATE, SUFFIXES, Clip, Samples, read
from .probing import Prober

__all__ = ["RATE", "SUFFIXES", "Clip", "Prober", "Samples", "read"]
