# python recipes/asr/train.py schedule=inverse_sqrt
name: inverse_sqrt
