# python recipes/asr/train.py +freeze=encoder +adapter=lora
name: lora
