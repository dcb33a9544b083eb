# python recipes/asr/train.py model=whisper_tiny
name: openai/whisper-tiny
lr: 4e-5
