# python recipes/asr/train.py model=whisper_large +freeze=encoder
name: openai/whisper-large-v3
lr: 1e-5
