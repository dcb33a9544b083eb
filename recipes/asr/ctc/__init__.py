"""The CTC models: our Conformer, and wav2vec2."""
