# python recipes/asr/train.py model=whisper_smoke data=smoke
# A Whisper of 0.1M random weights, built in place.
name: smoke
