# python recipes/asr/train.py average=ema
name: ema
