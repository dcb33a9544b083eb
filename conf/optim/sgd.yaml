# python recipes/asr/train.py optim=sgd
name: SGD
lr: 1e-2
momentum: 0.9
