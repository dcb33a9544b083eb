# python recipes/asr/train.py +freeze=decoder
rules:
  decoder: {match: [decoder], tied: freeze}
