# python recipes/asr/train.py model=whisper_small
name: openai/whisper-small
full_share: 0.06
