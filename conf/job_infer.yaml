# python recipes/asr/transcribe.py run=RUN audio=FILE_OR_FOLDER
# With run=, that run's config is the base. Only what the command line names is taken from here.
defaults:
  - _self_
  - experiment: []

hydra:
  help:
    template: |
      ${hydra.help.header}
      Also: data.batch_size, trainer.device, trainer.precision, ${hydra.help.footer}. See docs/using-a-model.md.
