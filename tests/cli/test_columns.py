import tomllib
from pathlib import Path

import numpy as np

from goalrl.run.checkpoints import read_record

COLUMNS = {"episode": "run", "action": ["u", "w"], "observation": ["p", "q"]}
LOG = "--dataset log.npz --columns episode=run action=u,w observation=p,q"


def test_columns_are_named_once_for_a_run_its_resume_and_its_config(succeed, refuse):
    moves = np.random.default_rng(0).uniform(-1, 1, (4, 10, 2))
    (u, w), (p, q) = (each.reshape(-1, 2).T for each in (moves, moves.cumsum(axis=1) - moves))
    np.savez("log.npz", run=np.arange(40) // 10, u=u, w=w, p=p, q=q)
    assert "4 episodes" in succeed(f"check {LOG}")
    succeed(f"train {LOG} --updates 1 --hidden-sizes 4 --batch-size 4 --no-fused --logdir run")
    assert "for 2 updates" in succeed("train --logdir run --updates 2")
    assert read_record("run")["columns"] == COLUMNS
    assert str(Path.cwd()) not in Path("run/run.json").read_text()
    assert tomllib.loads(succeed("train --config run --print-config"))["columns"] == COLUMNS
    assert "without a dataset" in refuse("train goalrl/PointReach-v0 --columns action=u")
