# python recipes/asr/train.py optim=sgd
name: SGD
lr: null
momentum: 0.9
