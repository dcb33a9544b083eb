"""A corpus that a tiny Whisper can learn by heart."""

import numpy as np
import soundfile

from clips import manifest


def sound(number, volume=0.3):
    """A chord that fills most of the window, since a random encoder hardly tells short clips apart."""
    time = np.arange(28 * 16000) / 16000
    pitches = np.geomspace(100, 7000, 60)[20 * number : 20 * (number + 1)]
    return (volume * np.sin(2 * np.pi * pitches[:, None] * time).mean(0)).astype(np.float32)


def taught_and_heard(folder, texts):
    """The data keys, for up to three texts. ``valid`` has the same sounds a little quieter, as no copy may train."""
    keys = []
    for split, volume in {"train": 0.3, "valid": 0.29}.items():
        rows = [(f"{split}-{number}.wav", text) for number, text in enumerate(texts)]
        for number, (name, _) in enumerate(rows):
            soundfile.write(folder / name, sound(number, volume), 16000, subtype="FLOAT")
        keys.append(f"data.{split}={manifest(folder / f'{split}.jsonl', *rows)}")
    return keys
