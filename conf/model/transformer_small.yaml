# python recipes/translation/train.py model=transformer_small
family: transformer
name: transformer
pretrained: false
lr: 1.5e-3
dim: 256
layers: 3
heads: 4
ffn: 512
dropout: 0.1
label_smoothing: 0.1
