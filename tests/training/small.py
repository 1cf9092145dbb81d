"""Runs that take a moment."""

import numpy as np

import goalrl

POINT = "goalrl/PointReach-v0"
SMALL = {"hidden_sizes": (16,), "batch_size": 16, "warmup_steps": 30, "eval_episodes": 1, "progress": False}


def train(env=POINT, **settings):
    return goalrl.train(env, **{"steps": 60, **SMALL, **settings})


def same_weights(first, second):
    first, second = first.read_weights(), second.read_weights()
    return first.keys() == second.keys() and all(np.array_equal(first[name], second[name]) for name in first)


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
