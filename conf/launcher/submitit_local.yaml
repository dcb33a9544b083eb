# @package _global_
# python recipes/asr/train.py launcher=submitit_local optim.lr=1e-4,3e-5
# What launcher=slurm does, on this machine. All jobs start at once, so each gets one thread.
defaults:
  - override /hydra/launcher: submitit_local

resume: auto
hydra:
  job:
    env_set:
      OMP_NUM_THREADS: "1"
  launcher:
    timeout_min: 240
