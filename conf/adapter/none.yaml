# python recipes/asr/train.py resume=RUN +adapter=none
name: none
