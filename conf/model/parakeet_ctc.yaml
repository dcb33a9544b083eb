# python recipes/asr/train.py model=parakeet_ctc +freeze=encoder 'freeze.keep=[encoder.layers.-4:]'
family: parakeet_ctc
name: nvidia/parakeet-ctc-0.6b
lr: 5e-5
# Its config.json asks for layer drop, which would skip frozen layers too.
layerdrop: 0.0
