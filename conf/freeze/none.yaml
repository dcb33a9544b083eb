# python recipes/asr/train.py +freeze=none
rules: {}
