# python recipes/translation/evaluate.py run=RUN 'data.test=[test.en,test.de]'
# With run=, that run's config is the base. Only what the command line names is taken from here.
defaults:
  - translation_evaluate_schema
  - launch
  - _self_
  - model: t5_small
  - data: ding_en_de
  - experiment: []

hydra:
  help:
    template: |
      Score a translation model with BLEU and chrF, and a bootstrap interval.

      Usage: python recipes/translation/evaluate.py [KEY=VALUE ...]      (installed: frostline evaluate translation ...)

        run=RUN 'data.test=[a.en,a.de]'      a run, a checkpoint, an average or an export, on your data
        run=RUN decode.beams=4               on the run's own valid and test sets, with beam search
        model=t5_small data.test=a.tsv       a published model; model.name= takes any T5

      Also: data.source_language=, data.target_language=, data.columns=, decode.length_penalty=, trainer.device=,
      trainer.precision=, wandb.mode=, hydra.run.dir=. See docs/using-a-model.md.
