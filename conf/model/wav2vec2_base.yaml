# python recipes/asr/train.py model=wav2vec2_base +freeze=feature_encoder
family: wav2vec2
name: facebook/wav2vec2-base-960h
