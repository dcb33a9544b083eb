# @package _global_
# python recipes/asr/train.py +experiment=asr/smoke
# A tiny random Whisper on generated audio: offline, seconds.
defaults:
  - override /model: whisper_smoke
  - override /data: smoke
  - override /schedule: linear

freeze:
  allow_random: true
optim:
  lr: 1e-2
schedule:
  warmup: 2
trainer:
  epochs: 5
