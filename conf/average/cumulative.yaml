# python recipes/asr/train.py average=cumulative
name: cumulative
