"""Steps to 90% on highway-env's parking-v0, with the defaults: a car, a dense reward, and walls to crash into."""

from functools import partial

from benchmarks.common import in_processes, solve, write

SEEDS = {0: "torch", 1: "torch", 2: "tf"}

if __name__ == "__main__":
    settings = {"every": 2500, "first": 10_000, "steps": 20_000, "threads": 1}
    runs = in_processes(
        partial(solve, "highway_env:parking-v0", seed=seed, backend=backend, **settings)
        for seed, backend in SEEDS.items()
    )
    write("parking", {seed: [run["steps"], run["success"]] for seed, run in zip(SEEDS, runs, strict=True)}, runs=runs)
