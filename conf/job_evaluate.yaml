# python recipes/asr/evaluate.py run=RUN data.test=PATH
# With run=, that run's config is the base. Only what the command line names is taken from here.
defaults:
  - _self_
  - experiment: []

hydra:
  help:
    template: |
      Score a model, with a bootstrap interval.

      Usage: python recipes/${hydra.help.app_name}/evaluate.py [KEY=VALUE ...]      (installed: frostline evaluate ${hydra.help.app_name} ...)

        run=RUN data.test=PATH               a run, a checkpoint, an average or an export, on your data
        run=RUN                              on the run's own valid and test sets
        run=RUN baseline=true                beside the model that the run started from
        model=PRESET data.test=PATH          a published model; model.name= takes any hub id or folder

      Also: the other data keys, trainer.device, trainer.precision, wandb.mode, hydra.run.dir, ${hydra.help.footer}.
      See docs/using-a-model.md.
