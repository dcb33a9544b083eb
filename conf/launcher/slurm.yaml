# @package _global_
# python recipes/asr/train.py launcher=slurm optim.lr=1e-4,3e-5 hydra.launcher.partition=NAME
# One Slurm job for each. Near its time limit a job saves, is requeued, and resumes.
defaults:
  - override /hydra/launcher: submitit_slurm

resume: auto
hydra:
  launcher:
    timeout_min: 240
    gpus_per_node: 1
    cpus_per_task: 8
    mem_gb: 32
    signal_delay_s: 180
    max_num_timeout: 20
