# python recipes/asr/train.py +experiment=asr/pretrain model=conformer_small
family: conformer
name: conformer
pretrained: false
lr: 1e-3
mels: 40
dim: 112
layers: 4
heads: 4
kernel: 15
dropout: 0.1
