# python recipes/asr/train.py model=whisper_base
name: openai/whisper-base
lr: 4e-5
