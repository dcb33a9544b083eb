"""Audio and manifests for tests to read."""

import json
from pathlib import Path

import numpy as np
import soundfile


def tone(file, seconds=0.5, rate=16000, channels=1, **options):
    wave = 0.4 * np.sin(2 * np.pi * 440 * np.arange(round(seconds * rate)) / rate)
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(file, wave if channels == 1 else np.stack([2 * wave, 0 * wave], 1), rate, **options)
    return wave


def manifest(file, *rows):
    rows = [row if isinstance(row, dict) else {"audio_filepath": row[0], "text": row[1]} for row in rows]
    return write(file, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))


def write(file, content):
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    Path(file).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(file)
