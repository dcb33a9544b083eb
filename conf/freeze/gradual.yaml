# python recipes/asr/train.py +freeze=gradual
# The encoder thaws from its top layer down, and is free at freeze.until (default: halfway).
rules:
  gradual: {match: [encoder], gradual: true, tied: freeze}
