# @package _global_
# python recipes/asr/train.py +experiment=asr/pretrain data.train=train.jsonl
# A Conformer-CTC from scratch, over the characters of the training set.
defaults:
  - override /model: conformer_small
  - override /optim: adamw_scratch
  - override /schedule: linear

data:
  batch_size: 16
  augment: true
schedule:
  warmup: 200
trainer:
  epochs: 15
