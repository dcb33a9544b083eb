# python recipes/asr/train.py groups=layer_decay
preset:
  - {match: encoder, layer_decay: 0.8}
