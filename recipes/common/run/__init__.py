"""A run: where it starts from, its folder, and its W&B mirror."""
