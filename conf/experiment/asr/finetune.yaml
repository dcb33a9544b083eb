# @package _global_
# python recipes/asr/train.py +experiment=asr/finetune init=RUN
# The model, its learning rate and its tokenizer are those of the run in init.
defaults:
  - override /model: conformer_small

data:
  augment: true
trainer:
  epochs: 10
