# python recipes/translation/train.py data=ding_en_de
demo: ding_en_de
