# python recipes/asr/train.py model=whisper_smoke data=smoke
# python recipes/translation/train.py data=smoke
# Generated clips in which each word is a tone.
demo: smoke
batch_size: 4
