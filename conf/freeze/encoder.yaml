# python recipes/asr/train.py +freeze=encoder
rules:
  encoder: {match: [encoder], tied: freeze}
