"""Pretraining the Conformer's encoder on audio without text."""
