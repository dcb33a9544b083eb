# python recipes/asr/train.py model=whisper_tiny
name: openai/whisper-tiny
full_share: 0.06
