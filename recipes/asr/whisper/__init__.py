"""Whisper: its modules, its window, its text and its task."""
