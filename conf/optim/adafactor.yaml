# python recipes/asr/train.py optim=adafactor
name: Adafactor
lr: 1e-3
