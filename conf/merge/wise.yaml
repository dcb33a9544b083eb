# python recipes/asr/average.py run=RUN merge=wise
name: wise
