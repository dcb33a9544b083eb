# @package _global_
# python recipes/asr/average.py run=RUN +experiment=average/sweep
# In every task: a job for each merge that the run's checkpoints allow. The plain run competes with them.
hydra:
  mode: MULTIRUN
  callbacks:
    merges:
      _target_: frostline.recipes.common.jobs.merge_choice.MergeSweep
      k: [2, 3, 5]
      alpha: [0.5, 0.75]
