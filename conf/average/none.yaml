# python recipes/asr/train.py average=none
name: none
