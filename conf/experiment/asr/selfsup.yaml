# @package _global_
# python recipes/asr/train.py +experiment=asr/selfsup data.train=FOLDER_OF_AUDIO
# The Conformer's encoder learns from audio without text, by BEST-RQ. init= takes the run.
defaults:
  - override /model: conformer_small
  - override /optim: adamw_scratch
  - override /schedule: linear

selfsup:
  enabled: true
data:
  batch_size: 16
schedule:
  warmup: 200
trainer:
  epochs: 30
