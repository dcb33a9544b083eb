# python recipes/asr/average.py run=RUN merge=interval
name: interval
