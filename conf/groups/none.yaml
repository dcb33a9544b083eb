# python recipes/asr/train.py groups=none
preset: []
