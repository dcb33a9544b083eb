# python recipes/asr/train.py groups=no_decay
preset:
  - {name: no_decay, match: ["**.bias", "**.*norm*"], weight_decay: 0.0}
