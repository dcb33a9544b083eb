# python recipes/asr/train.py average=window
name: window
