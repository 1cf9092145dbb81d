"""Whether an agent that pushes keeps its success when it goes on with a block that is three times as heavy."""

import argparse

import goalrl
from benchmarks.common import EPISODES, EVALUATION_SEED, write
from goalrl.envs.instances.making import make_env

POINTS = (1, 500, 1000, 1250, 1500, 2000, 3000, 5000)


def heavier():
    env = make_env("FetchPush-v4")
    block = env.unwrapped.model.body("object0")
    block.mass *= 3
    block.inertia *= 3
    return env


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logdir", help="a finished run on FetchPush-v4")
    logdir, curve = parser.parse_args().logdir, {}

    def success(policy, env) -> float:
        return goalrl.evaluate(policy, env, episodes=EPISODES, seed=EVALUATION_SEED).success_rate

    def judge(state) -> None:
        if state.steps in POINTS and state.steps not in curve:
            curve[state.steps] = success(state.agent.policy_network, heavier)

    goalrl.train(heavier, from_checkpoint=logdir, steps=POINTS[-1], seed=1, eval_every=None, callback=judge)
    write("warm-start", {"on the first env": success(goalrl.load_policy(logdir), "FetchPush-v4"), "by step": curve})


if __name__ == "__main__":
    main()
