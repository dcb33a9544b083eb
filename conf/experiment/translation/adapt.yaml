# @package _global_
# python recipes/translation/train.py +experiment=translation/adapt
# T5-small learns to translate the messages of a program, in a few minutes on a CPU. It is also the default.
defaults:
  - override /model: t5_small
  - override /data: git_en_de
