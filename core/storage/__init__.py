"""Checkpoints on disk: their type, their writing and their retention."""
