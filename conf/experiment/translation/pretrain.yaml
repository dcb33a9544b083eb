# @package _global_
# python recipes/translation/train.py +experiment=translation/pretrain 'data.train=[train.en,train.de]'
# A transformer from scratch. The learning rate ends at a third of its peak, and an average takes out the noise that is left.
defaults:
  - override /model: transformer_small
  - override /data: ding_en_de
  - override /optim: adamw_scratch
  - override /average: ema

optim:
  lr: 1.5e-3
schedule:
  warmup: 400
  floor: 0.33
average:
  decay: 0.998
trainer:
  epochs: 6
