# python recipes/asr/train.py +freeze=embeddings
rules:
  embeddings: {match: [embeddings], tied: freeze}
