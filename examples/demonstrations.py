"""Start from an expert's episodes. A Minari dataset can stand in for the list of paths."""

import numpy as np

import goalrl
from goalrl.envs import GymEnv

ENV = "goalrl/PointReach-v0"


def demonstrate(env, seed):
    """One episode of heading straight for the goal, as a path."""
    observations, actions, steps = [env.reset(seed=seed)[0]], [], []
    while not (steps and (steps[-1].terminated or steps[-1].truncated)):
        actions.append(np.clip(4 * (observations[-1]["desired_goal"] - observations[-1]["achieved_goal"]), -1, 1))
        steps.append(env.step(actions[-1]))
        observations.append(steps[-1].observation)
    return {
        "observations": observations[:-1],
        "actions": actions,
        "rewards": [step.reward for step in steps],
        "terminals": [step.terminated for step in steps],
        "next_observations": observations[1:],
    }


def main(steps=1000):
    env = GymEnv(ENV)
    paths = [demonstrate(env, seed) for seed in range(20)]
    # They are relabelled like any other episode, and are never evicted.
    run = goalrl.train(ENV, demonstrations=paths, steps=steps, preset="small", warmup_steps=0)
    print(f"Success rate: {goalrl.evaluate(run.policy, ENV, episodes=20).success_rate:.0%}")


if __name__ == "__main__":
    main()
