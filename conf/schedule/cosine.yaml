# python recipes/asr/train.py schedule=cosine
name: cosine
