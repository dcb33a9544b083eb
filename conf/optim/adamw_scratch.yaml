# python recipes/asr/train.py optim=adamw_scratch
# For training from random weights.
name: AdamW
lr: 2e-3
betas: [0.9, 0.98]
