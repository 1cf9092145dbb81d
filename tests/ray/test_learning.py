"""The real agents, collecting in workers on two nodes."""

import numpy as np

import goalrl

GRID = {"env_kwargs": {"world": "2x2"}, "eval_every": None, "progress": False}


def test_apex_finds_the_grids_values(ray_cluster, backend_name):
    settings = {"discount": 1.0, "n_step": 1, "hidden_sizes": (32,), "batch_size": 32, "updates_per_step": 0.5}
    run = goalrl.train("goalrl/GridWorld-v0", algo="apex", backend=backend_name, steps=5000, **GRID, **settings)
    np.testing.assert_allclose(run.policy.qf.get_qval([0, 1]), [[0.8, -5, 0.9, 0.8], [0.8, 1, 0.9, 0.9]], atol=0.1)


class Lags:
    def __init__(self):
        self.seen = []

    def write(self, step, metrics):
        self.seen.append(metrics.get("train/lag", 0))

    def close(self):
        pass


def test_impala_solves_the_grid_with_lagging_actors(ray_cluster, backend_name):
    lags = Lags()
    run = goalrl.train(
        "goalrl/GridWorld-v0", algo="impala", backend=backend_name, steps=8000, workers=2, logger=lags, **GRID
    )
    probabilities = run.policy.get_actions([0, 1])[1]["prob"]
    assert min(probabilities[0, 2], probabilities[1, 1]) >= 0.95
    assert max(lags.seen) > 1e-4


def test_her_learns_from_workers_with_parts_built_by_the_user(ray_cluster):
    from goalrl.agents import DDPG
    from goalrl.envs import GymEnv
    from goalrl.torch import ContinuousMLPPolicy

    env = GymEnv("goalrl/PointReach-v0")
    policy = ContinuousMLPPolicy(env.spec, hidden_sizes=(32, 32), relative_goal=True)
    agent = DDPG(env.spec, policy, hidden_sizes=(32, 32), batch_size=64, warmup_steps=200, learning_rate=3e-3)
    run = goalrl.train(env, agent=agent, steps=1200, workers=2, progress=False)
    assert agent.updates == run.steps - 200
    assert goalrl.evaluate(policy, env, episodes=20).success_rate >= 0.8
