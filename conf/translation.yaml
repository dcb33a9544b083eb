# python recipes/translation/train.py
defaults:
  - translation_schema
  - _self_
  - model: t5_small
  - data: git_en_de
  - schedule: linear
  - optional demo: ${model}/${data}
  - train

schedule:
  warmup: 100

hydra:
  help:
    app_name: translation
    header: |
      Train or fine-tune a translation model, and score it before and after.

      Usage: python recipes/translation/train.py [KEY=VALUE ...]      (installed: frostline train translation ...)

        (no argument)                        T5-small learns to translate a program's messages, a few minutes
        'data.train=[a.en,a.de]'             your own data: two line-aligned files, or one table
        model.name=HUB_ID_OR_FOLDER          another pretrained model
        +experiment=translation/smoke        a tiny model on generated text: offline, seconds
        +experiment=translation/pretrain     a small transformer from scratch
