# python recipes/asr/average.py run=SWEEP merge=soup
name: soup
k: null
