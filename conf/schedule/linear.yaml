# python recipes/asr/train.py schedule=linear
name: linear
