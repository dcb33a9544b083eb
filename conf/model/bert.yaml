# python recipes/classification/train.py model=bert
name: google-bert/bert-base-uncased
lr: 5e-5
