# Hydra's own settings, for every primary config.
defaults:
  - _self_
  - override /hydra/job_logging: none
  - override /hydra/hydra_logging: none

hydra:
  # Microseconds keep apart two runs that start together.
  run:
    dir: outputs/${hydra.job.config_name}/${now:%Y-%m-%d_%H-%M-%S_%f}
  sweep:
    dir: multirun/${hydra.job.config_name}/${now:%Y-%m-%d_%H-%M-%S_%f}
  # Hydra must write nothing into a folder before the recipe has locked it.
  output_subdir: null
  callbacks:
    sweep:
      _target_: frostline.recipes.common.run.sweep.SweepStart
