# python recipes/asr/train.py model=whisper_base
name: openai/whisper-base
full_share: 0.06
