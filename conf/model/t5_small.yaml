# python recipes/translation/train.py model=t5_small +freeze=encoder
family: t5
name: google-t5/t5-small
lr: 3e-4
