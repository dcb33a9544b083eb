# @package _global_
# python recipes/translation/train.py +experiment=translation/adapt
# T5-small learns to translate the messages of a program, in a few minutes on a CPU.
defaults:
  - override /model: t5_small
  - override /data: git_en_de

model:
  lr: 1e-3
  max_length: 64
data:
  batch_tokens: 512
schedule:
  warmup: 10
trainer:
  epochs: 1
