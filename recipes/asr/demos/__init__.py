"""The demo corpora."""
