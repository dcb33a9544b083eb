# python recipes/asr/transcribe.py run=RUN audio=FILE_OR_FOLDER
# With run=, that run's config is the base. Only what the command line names is taken from here.
defaults:
  - asr_transcribe_schema
  - launch
  - _self_
  - model: whisper_tiny
  - data: prompts_fr
  - experiment: []

hydra:
  help:
    template: |
      Transcribe recordings of any length. Each gives one line: its path, a tab, and the text.

      Usage: python recipes/asr/transcribe.py [KEY=VALUE ...]      (installed: frostline transcribe ...)

        run=RUN audio=FILE_OR_FOLDER         with a run, a checkpoint, an average or an export
        model=whisper_base audio=FILE        with a published model

      Also: data.language=, data.batch_size=, model.window=, trainer.device=, trainer.precision=.
      See docs/using-a-model.md.
