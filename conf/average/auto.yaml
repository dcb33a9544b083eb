# python recipes/asr/train.py average=auto
# polynomial with schedule=constant, and otherwise none.
name: auto
