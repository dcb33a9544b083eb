# python recipes/translation/train.py model=transformer_small data=ding_en_de
demo: ding_en_de
