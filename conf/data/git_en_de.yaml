# python recipes/translation/train.py model=t5_small data=git_en_de
demo: git_en_de
