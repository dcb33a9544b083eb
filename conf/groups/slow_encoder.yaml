# python recipes/asr/train.py groups=slow_encoder
preset:
  - {match: encoder, lr_scale: 0.1}
