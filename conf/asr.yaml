# python recipes/asr/train.py +freeze=encoder
defaults:
  - asr_schema
  - _self_
  - model: whisper_tiny
  - data: prompts_fr
  - schedule: constant
  - train

hydra:
  help:
    app_name: asr
    header: |
      Fine-tune a speech recogniser with part of it frozen, and score it before and after.

      Usage: python recipes/asr/train.py [KEY=VALUE ...]      (installed: frostline train asr ...)

        +freeze=encoder                      whisper-tiny on French telephone prompts, a few minutes
        +experiment=asr/smoke                a tiny model on generated audio: offline, seconds
        data.train=a.csv data.test=folder    your own data, in any common format
        model.name=HUB_ID_OR_FOLDER          another pretrained model
        +experiment=asr/pretrain             a Conformer-CTC from scratch
        +experiment=asr/selfsup              pretrain its encoder on audio without text
