# python recipes/asr/train.py model=whisper_small
name: openai/whisper-small
lr: 4e-5
