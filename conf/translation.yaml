# python recipes/translation/train.py
defaults:
  - translation_schema
  - _self_
  - model: transformer_small
  - data: ding_en_de
  - train

schedule:
  warmup: 100

hydra:
  help:
    app_name: translation
    header: |
      Train or fine-tune a translation model, and score it before and after.

      Usage: python recipes/translation/train.py [KEY=VALUE ...]      (installed: frostline train translation ...)

        +experiment=translation/adapt        fine-tune T5-small on a program's messages, a few minutes
        (no argument)                        a small transformer from scratch, on English-German sentences
        +experiment=translation/smoke        a tiny model on generated text: offline, seconds
        model=t5_small +freeze=encoder       fine-tune T5
        'data.train=[a.en,a.de]'             your own data: two line-aligned files, or one table
