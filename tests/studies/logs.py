"""Runs that are only a record and metrics."""

import json
from pathlib import Path


def write_run(folder, values=(0.0, 1.0), metric="eval/success_rate", **settings):
    Path(folder).mkdir(parents=True)
    record = {"env": "Task-v0", "algo": "ddpg", "replay_k": 4, "backend": "torch", **settings}
    Path(folder, "run.json").write_text(json.dumps({"version": 1, "record": record}))
    lines = [{"step": 100 * (i + 1), "time/seconds": i + 0.5, metric: value} for i, value in enumerate(values)]
    Path(folder, "metrics.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines) + '{"step": 9')
