# @package _global_
# python recipes/asr/train.py +experiment=asr/pretrain data.train=train.jsonl
# A Conformer-CTC from scratch, over the characters of the training set.
defaults:
  - override /model: conformer_small

data:
  batch_size: 16
  augment: true
optim:
  lr: 2e-3
  betas: [0.9, 0.98]
schedule:
  warmup: 200
trainer:
  epochs: 15
