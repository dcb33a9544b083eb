"""label.py: a teacher transcribes the audio, and its words are compared with whatever text there is."""
