# python recipes/asr/train.py optim=adam
name: Adam
lr: 1e-4
