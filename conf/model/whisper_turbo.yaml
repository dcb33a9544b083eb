# python recipes/asr/train.py model=whisper_turbo +freeze=encoder
name: openai/whisper-large-v3-turbo
lr: 2e-5
