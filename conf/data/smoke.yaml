# python recipes/asr/train.py model=whisper_smoke data=smoke
# Generated clips in which each word is a tone.
demo: smoke
batch_size: 4
