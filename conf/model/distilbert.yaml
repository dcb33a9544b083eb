# python recipes/classification/train.py model=distilbert
name: distilbert/distilbert-base-uncased
lr: 5e-5
