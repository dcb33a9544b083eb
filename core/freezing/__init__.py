"""Freezing tensors, at once or in stages."""
