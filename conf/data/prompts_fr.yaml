# python recipes/asr/train.py data=prompts_fr
demo: prompts_fr
