# python recipes/asr/average.py run=RUN merge=last merge.k=5
# With run=, that run's config is the base. Only what the command line names is taken from here.
defaults:
  - _self_
  - merge: last
  - keymap: none
  - experiment: []

hydra:
  help:
    template: |
      Average checkpoints of a run, and score the result. Nothing is trained.

      Usage: python recipes/${hydra.help.app_name}/average.py run=RUN [KEY=VALUE ...]      (installed: frostline average ${hydra.help.app_name} ...)

        +experiment=average/sweep            try the merges that the run allows, and name the winner
        merge=last merge.k=5                 the last k checkpoints
        merge=best merge.k=5                 the k best on valid
        merge=interval merge.k=5             every step of the last k saves; needs a run with average=cumulative
        merge=interval merge.first=100 merge.last=400
        merge=soup run=SWEEP                 a greedy choice among the runs of a sweep
        merge=wise merge.alpha=0.5           a blend of the starting (0) and the fine-tuned (1) weights
        -m merge=last,best merge.k=1,2,3,5   a sweep of your own

      Also: data.valid, data.test, data.batch_size, keymap.rename, trainer.device, trainer.precision, wandb.mode,
      dry_run, hydra.run.dir, ${hydra.help.footer}. See docs/using-a-model.md.
