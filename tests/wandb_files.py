"""Reads an offline W&B run back. Its file is a LevelDB log of protobuf records."""

import json
from pathlib import Path
from types import SimpleNamespace

from wandb.proto.wandb_internal_pb2 import Record

BLOCK, HEADER = 32768, 7
ENDS_A_RECORD = (1, 4)


def _records(data):
    pending = b""
    for start in range(0, len(data), BLOCK):
        block = data[start + (0 if start else HEADER) : start + BLOCK]
        while len(block) >= HEADER:
            size, kind = int.from_bytes(block[4:6], "little"), block[6]
            pending, block = pending + block[HEADER : HEADER + size], block[HEADER + size :]
            if kind in ENDS_A_RECORD:
                yield Record.FromString(pending)
                pending = b""


def _values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def offline_runs(folder):
    runs = []
    for file in sorted(Path(folder).glob("**/offline-run-*/*.wandb")):
        run = SimpleNamespace(history=[], summary={}, axes=[], exit_code=None, files=file.parent / "files")
        for record in _records(file.read_bytes()):
            match record.WhichOneof("record_type"):
                case "run":
                    run.id, run.group, run.project = record.run.run_id, record.run.run_group, record.run.project
                    run.resume = record.run.resume
                    run.config = _values(record.run.config.update)
                case "history":
                    run.history.append(_values(record.history.item))
                case "summary":
                    run.summary |= _values(record.summary.update)
                case "metric":
                    run.axes.append(record.metric.step_metric)
                case "exit":
                    run.exit_code = record.exit.exit_code
        runs.append(run)
    return runs
