# python recipes/classification/train.py model=minilm
name: sentence-transformers/all-MiniLM-L6-v2
