# python recipes/asr/train.py model=whisper_tiny
name: openai/whisper-tiny
lr: 4e-5
window: merged
long_audio: true
row_languages: true
embedding_rows: corpus
# Only with window=trim.
full_share: 0.06
