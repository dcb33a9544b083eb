# python recipes/translation/train.py data=git_en_de
demo: git_en_de
