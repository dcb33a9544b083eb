# python recipes/asr/train.py model=wav2vec2_base +freeze=feature_encoder
rules:
  feature_encoder: {match: [feature_encoder]}
