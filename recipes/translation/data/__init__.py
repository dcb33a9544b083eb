"""Parallel text: its formats, its languages and the demo corpora."""
