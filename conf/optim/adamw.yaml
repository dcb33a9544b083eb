# python recipes/asr/train.py optim=adamw
name: AdamW
lr: 1e-4
