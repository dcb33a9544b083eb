# python recipes/translation/translate.py run=RUN input=FILE
# With run=, that run's config is the base. Only what the command line names is taken from here.
defaults:
  - translation_translate_schema
  - launch
  - _self_
  - model: t5_small
  - data: ding_en_de
  - experiment: []

hydra:
  help:
    template: |
      Translate a file. Each line of it gives one line.

      Usage: python recipes/translation/translate.py [KEY=VALUE ...]      (installed: frostline translate ...)

        run=RUN input=FILE decode.beams=4    with a run, a checkpoint, an average or an export; input=- is stdin
        model=t5_small input=FILE data.source_language=en data.target_language=fr

      Also: decode.length_penalty=, data.batch_tokens=, trainer.device=, trainer.precision=. See docs/using-a-model.md.
