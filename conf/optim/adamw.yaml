# python recipes/asr/train.py optim=adamw
name: AdamW
lr: null
