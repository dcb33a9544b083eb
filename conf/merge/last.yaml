# python recipes/asr/average.py run=RUN merge=last
name: last
