# python recipes/asr/train.py data=prompts_en
demo: prompts_en
