"""Train, average, evaluate, infer and export."""
