# python recipes/asr/average.py run=RUN merge=best
name: best
