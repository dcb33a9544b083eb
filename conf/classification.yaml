# python recipes/classification/train.py data.train=train.csv data.test=test.csv
defaults:
  - classification_schema
  - launch
  - _self_
  - model: minilm
  - groups: none
  - optim: adamw
  - schedule: linear
  - average: none
  - keymap: none
  - adapter: none
  - freeze: []
  - experiment: []
  - launcher: []

data: {demo: generated, batch_size: 32}
model: {head_lr: 3e-3}
hydra:
  help:
    header: "Train a text classifier on data.train=TABLE, with the columns text and label. See recipes/classification/README.md."
