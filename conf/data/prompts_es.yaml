# python recipes/asr/train.py data=prompts_es
demo: prompts_es
