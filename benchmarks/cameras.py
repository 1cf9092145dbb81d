"""Learning from a camera: with privileged keys, from pixels, and through a pretrained encoder."""

import argparse
import json
import time
from functools import partial
from typing import Any

import numpy as np
from gymnasium.wrappers import FilterObservation

import goalrl
from benchmarks.camera_envs import PRIVILEGED, VIEWS, FetchCamera, Fetcher
from benchmarks.common import BACKENDS, RESULTS, Judge, write

TASKS = {
    "push": {"task": "FetchPush-v4", "steps": 60_000, "target": 0.85},
    "pick": {"task": "FetchPickAndPlace-v4", "steps": 150_000, "target": 0.7},
}


def solve(env: Any, judge: Judge, first: int, **settings: Any) -> dict[str, Any]:
    """The CPU seconds include the judge's."""
    start = time.process_time()

    def judged(state: Any) -> bool:
        return state.steps >= first and judge(state.agent.policy_network, state.steps, state.seconds)

    goalrl.train(env, eval_every=None, progress=False, callback=judged, **settings)
    return judge.result() | {"cpu_seconds": round(time.process_time() - start)}


def privileged(task: str, steps: int, target: float, scene: dict[str, Any], **settings: Any) -> dict[str, Any]:
    """The judge's env lacks the privileged keys."""
    make = partial(FetchCamera, task, **scene)
    judge = Judge(lambda: FilterObservation(make(), ["image", "gripper", "desired_goal"]), 5000, target)
    return solve(make, judge, 20_000, privileged_keys=PRIVILEGED, steps=steps, **settings)


def pixels(model: str | None, **settings: Any) -> dict[str, Any]:
    if model:
        import timm

        settings["encoder"] = timm.create_model(model, pretrained=True, num_classes=0, global_pool="")
    return solve(Fetcher, Judge(Fetcher, 1000), 2000, steps=15_000, **settings)


def draw_attention(logdir: str, scene: dict[str, Any], patch: int = 6) -> None:
    """Above, frames of an episode. Below, how far the estimated block moves when a patch shows the mean frame."""
    from matplotlib.figure import Figure

    policy, env = goalrl.load_policy(logdir), FetchCamera(**scene)
    seen = [env.reset(seed=seed)[0] for seed in range(40)]
    mean = np.mean([each["image"] for each in seen], axis=0)
    episode = [env.reset(seed=3)[0]]
    for _ in range(15):
        episode.append(env.step(policy.get_action(episode[-1], deterministic=True)[0])[0])
    estimate, corners = policy.stages["StateEstimate"].estimator.estimate, range(0, len(mean) - patch + 1, 2)
    figure = Figure(figsize=(9, 3), layout="constrained")
    for (above, below), each in zip(figure.subplots(2, 6).T, episode[::3], strict=True):
        frames = np.repeat(each["image"][None], 1 + len(corners) ** 2, axis=0)
        for frame, (row, column) in zip(frames[1:], [(y, x) for y in corners for x in corners], strict=True):
            frame[hidden] = mean[hidden := np.s_[row : row + patch, column : column + patch]]
        places = estimate({"image": frames, "gripper": np.tile(each["gripper"], (len(frames), 1))})["achieved_goal"]
        moved = np.linalg.norm(places[1:] - places[0], axis=1).reshape(len(corners), -1)
        edges = patch / 2 - 1.5, len(mean) - patch / 2 + 0.5
        below.imshow(moved, cmap="inferno", extent=(*edges, *edges[::-1]), interpolation="bicubic")
        for axes, alpha in (above, 1.0), (below, 0.25):
            axes.imshow(each["image"], alpha=alpha)
            axes.set_axis_off()
    figure.savefig(RESULTS / "attention.png", dpi=90)
    env.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=[*TASKS, "pixels", "attention"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--backend", choices=BACKENDS, default="torch")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--logdir", help="keep the run there; for attention, the push run to draw")
    parser.add_argument("--encoder", help="for pixels, a model of timm's, such as resnet18.a1_in1k")
    parser.add_argument(
        "--scene", type=json.loads, default={}, help=f"size, colour, and a view of {list(VIEWS)}, in JSON"
    )
    arguments = parser.parse_args()
    settings = {name: getattr(arguments, name) for name in ("seed", "backend", "threads")}
    if arguments.what == "attention":
        draw_attention(arguments.logdir, arguments.scene)
    else:
        if arguments.what == "pixels":
            result = pixels(arguments.encoder, logdir=arguments.logdir, **settings)
        else:
            result = privileged(**TASKS[arguments.what], scene=arguments.scene, logdir=arguments.logdir, **settings)
        curve, name = result.pop("curve"), "encoder" if arguments.encoder else arguments.what
        write(f"cameras-{name}-{arguments.seed}", settings | {"scene": arguments.scene} | result, curve=curve)


if __name__ == "__main__":
    main()
