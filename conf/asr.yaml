# python recipes/asr/train.py +freeze=encoder
defaults:
  - asr_schema
  - launch
  - _self_
  - model: whisper_tiny
  - data: prompts_fr
  - groups: none
  - optim: adamw
  - schedule: linear
  - average: none
  - keymap: none
  - adapter: none
  # An empty list takes "freeze=x", "+freeze=x" and "+freeze=[x,y]" alike.
  - freeze: []
  - experiment: []
  - launcher: []

hydra:
  help:
    template: |
      Fine-tune a speech recogniser with part of it frozen, and score it before and after.

      Usage: python recipes/asr/train.py [KEY=VALUE ...]      (installed: frostline train asr ...)

        +freeze=encoder                      whisper-tiny on French telephone prompts, a few minutes
        +experiment=asr/smoke                a tiny model on generated audio: offline, seconds
        +freeze=encoder dry_run=true         show what would be frozen, and stop
        data.train=a.csv data.test=folder    your own data, in any common format
        model.name=HUB_ID_OR_FOLDER          any Whisper
        +experiment=asr/pretrain             a Conformer-CTC from scratch
        +experiment=asr/selfsup              pretrain its encoder on audio without text
        +adapter=lora                        train LoRA adapters, not whole layers
        init=RUN_OR_FILE                     start from other weights, at step 0
        resume=RUN +freeze=none              continue a run, with any change
        -m +freeze=none,encoder seed=1,2     a sweep, with a table at the end

      Presets (GROUP=NAME; those for other tasks do not apply):

      $APP_CONFIG_GROUPS
      Keys and their values (set one with KEY=VALUE, as in optim.lr=3e-5):

      $CONFIG
      docs/configuration.md describes each key. --hydra-help lists Hydra's own flags.
