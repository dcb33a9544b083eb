# python recipes/classification/train.py data.train=train.csv data.test=test.csv
defaults:
  - classification_schema
  - _self_
  - model: minilm
  - schedule: constant
  - train

data: {demo: generated, batch_size: 32}
model: {head_lr: 3e-3}

hydra:
  help:
    app_name: classification
    header: |
      Fine-tune a text classifier with part of it frozen, and score it before and after.

      Usage: python recipes/classification/train.py [KEY=VALUE ...]      (installed: frostline train classification ...)

        (no argument)                        MiniLM on a generated demo
        data.train=a.csv data.test=b.csv     your own tables, with the columns text and label
        'data.columns={text:A,label:B}'      columns of other names
        model.name=HUB_ID_OR_FOLDER          another pretrained encoder
