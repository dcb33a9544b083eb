# python recipes/translation/train.py
defaults:
  - translation_schema
  - launch
  - _self_
  - model: transformer_small
  - data: ding_en_de
  - groups: none
  - optim: adamw
  - schedule: linear
  - average: none
  - keymap: none
  - adapter: none
  - freeze: []
  - experiment: []
  - launcher: []

schedule:
  warmup: 100

hydra:
  help:
    template: |
      Train or fine-tune a translation model, and score it before and after.

      Usage: python recipes/translation/train.py [KEY=VALUE ...]      (installed: frostline train translation ...)

        +experiment=translation/adapt        fine-tune T5-small on a program's messages, a few minutes
        (no argument)                        a small transformer from scratch, on English-German sentences
        +experiment=translation/smoke        a tiny model on generated text: offline, seconds
        model=t5_small +freeze=encoder       fine-tune T5
        'data.train=[a.en,a.de]'             your own data: two line-aligned files, or one table
        init=RUN +freeze=decoder             start from other weights, at step 0
        resume=RUN +freeze=none              continue a run, with any change
        -m optim.lr=1e-3,2e-3 seed=1,2       a sweep, with a table at the end

      Presets (GROUP=NAME; those for other tasks do not apply):

      $APP_CONFIG_GROUPS
      Keys and their values (set one with KEY=VALUE, as in optim.lr=3e-5):

      $CONFIG
      docs/configuration.md describes each key. --hydra-help lists Hydra's own flags.
