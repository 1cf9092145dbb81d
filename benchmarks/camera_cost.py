"""The milliseconds of a training step on FetchPush with a 64x64 camera: ours, the last release's and SB3's."""

import tempfile
import time
from pathlib import Path

import goalrl
from benchmarks.camera_envs import FetchCamera
from benchmarks.commits import call_at

RELEASE = "d4fd62e"


def time_ours(steps: str, path: str) -> None:
    """The milliseconds of a step once updates have begun, on two threads. It also runs on the last release."""
    clocks = {}
    goalrl.train(
        FetchCamera,
        steps=260 + int(steps),
        warmup_steps=256,
        threads=2,
        check=False,
        eval_every=None,
        progress=False,
        callback=lambda state: clocks.update({state.steps: time.perf_counter()}),
    )
    Path(path).write_text(str(1000 * (clocks[260 + int(steps)] - clocks[260]) / int(steps)))


def time_peer(steps: int) -> float:
    import torch
    from stable_baselines3 import SAC

    from benchmarks.peer import HER

    torch.set_num_threads(2)
    model = SAC("MultiInputPolicy", FetchCamera(), learning_starts=100, buffer_size=1000, **HER).learn(103)
    start = time.perf_counter()
    model.learn(steps, reset_num_timesteps=False)
    seconds = time.perf_counter() - start
    model.env.close()
    return 1000 * seconds / steps


def main() -> None:
    from benchmarks.common import write  # The release's process, which imports this module, could not.

    times = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, commit, steps in ("defaults", None, 200), (RELEASE, RELEASE, 10):
            call_at(commit, "benchmarks.camera_cost:time_ours", steps, path := Path(folder) / name)
            times[name] = float(path.read_text())
    times["SB3"] = time_peer(30)
    write("cameras-cost", {name: round(each, 1) for name, each in times.items()})


if __name__ == "__main__":
    main()
