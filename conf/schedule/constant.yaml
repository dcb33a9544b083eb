# python recipes/asr/train.py schedule=constant
name: constant
