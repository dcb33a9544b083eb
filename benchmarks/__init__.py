"""Frostline beside the usual tools. tools/benchmark.py runs them, and the wheel leaves them out."""
