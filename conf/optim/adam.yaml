# python recipes/asr/train.py optim=adam
name: Adam
lr: null
