# python recipes/asr/train.py model=whisper_tiny
name: openai/whisper-tiny
