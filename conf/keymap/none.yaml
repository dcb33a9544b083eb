# python recipes/asr/train.py keymap=none
preset: []
