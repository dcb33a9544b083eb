# @package _global_
# python recipes/translation/train.py +experiment=translation/finetune init=RUN +freeze=encoder
# The model and its tokenizer are those of the run in init.
defaults:
  - override /model: transformer_small
  - override /data: ding_en_de

optim:
  lr: 3e-4
schedule:
  warmup: 20
trainer:
  epochs: 3
