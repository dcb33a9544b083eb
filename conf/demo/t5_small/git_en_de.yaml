# @package _global_
# python recipes/translation/train.py demo=t5_small/git_en_de
# It comes by itself with model=t5_small data=git_en_de. Of each two values, the first suits that small corpus.
# The second is the general default, and counts as soon as data.train is given.
model:
  lr: ${frostline.if_null:${data.train},1e-3,3e-4}
data:
  batch_tokens: ${frostline.if_null:${data.train},512,1024}
schedule:
  warmup: ${frostline.if_null:${data.train},10,100}
trainer:
  epochs: ${frostline.if_null:${data.train},1,3}
