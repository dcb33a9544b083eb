# python recipes/asr/train.py optim=adafactor
name: Adafactor
lr: null
