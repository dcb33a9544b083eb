"""What the exports of all speech models share."""

import json
from collections.abc import Mapping
from typing import Any

PREPROCESSOR = "preprocessor_config.json"
CARD = {"pipeline_tag": "automatic-speech-recognition"}
USAGE = """from transformers import pipeline

print(pipeline("automatic-speech-recognition", FOLDER)("clip.wav")["text"])"""


def dumped(records: Mapping[str, Any]) -> dict[str, bytes]:
    return {name: json.dumps(content, indent=2).encode() for name, content in records.items()}
