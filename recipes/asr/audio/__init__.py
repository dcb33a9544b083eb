"""Audio files, their samples and their features."""

from .clips import RATE, SUFFIXES, Clip, Prober, Samples, read

__all__ = ["RATE", "SUFFIXES", "Clip", "Prober", "Samples", "read"]
