# python recipes/asr/evaluate.py run=RUN data.test=PATH
# With run=, that run's config is the base. Only what the command line names is taken from here.
defaults:
  - asr_evaluate_schema
  - launch
  - _self_
  - model: whisper_tiny
  - data: prompts_fr
  - experiment: []

hydra:
  help:
    template: |
      Score a speech recogniser, with its kinds of errors and a bootstrap interval.

      Usage: python recipes/asr/evaluate.py [KEY=VALUE ...]      (installed: frostline evaluate asr ...)

        run=RUN data.test=PATH               a run, a checkpoint, an average or an export, on your data
        run=RUN                              on the run's own valid and test sets
        run=RUN model.window=full            Whisper at 30 s, as other programs run it
        model=whisper_base data.test=PATH    a published model; model.name= takes any hub id or folder

      Also: data.language=, data.columns=, data.root=, data.skip_bad=, data.batch_size=, trainer.device=,
      trainer.precision=, wandb.mode=, hydra.run.dir=. See docs/using-a-model.md.
