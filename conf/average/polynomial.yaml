# python recipes/asr/train.py average=polynomial
name: polynomial
