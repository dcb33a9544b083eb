# @package _global_
# python recipes/translation/train.py +experiment=translation/smoke
# A tiny transformer on generated text: offline, seconds.
defaults:
  - override /model: transformer_small
  - override /data: smoke

model:
  dim: 32
  layers: 2
  heads: 2
  ffn: 64
data:
  batch_size: 16
freeze:
  allow_random: true
optim:
  lr: 1e-2
schedule:
  warmup: 2
trainer:
  epochs: 5
