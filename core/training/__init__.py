"""The loop, its step and its options, on any number of ranks."""
