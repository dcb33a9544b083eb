# What every task's primary config extends. List the task's own values and its model, data and schedule presets
# before it, so that an experiment counts over them.
defaults:
  - launch
  - groups: none
  - optim: adamw
  - average: auto
  - keymap: none
  - adapter: none
  # An empty list takes "freeze=x" and "freeze=[x,y]" alike.
  - freeze: []
  - experiment: []
  - launcher: []
  - override /hydra/help: train
