# @package _global_
# python recipes/asr/train.py launcher=joblib optim.lr=1e-4,3e-5 hydra.launcher.n_jobs=2
# Jobs side by side on this machine. joblib gives each its share of the cores.
defaults:
  - override /hydra/launcher: joblib

hydra:
  launcher:
    n_jobs: 2
