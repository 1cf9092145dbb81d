"""The real agents, collecting in workers on two nodes."""

import gymnasium
import numpy as np

import goalrl
from examples.own_algorithm import MRN
from examples.own_explorer import FadingDrift
from goalrl.envs import GymEnv
from goalrl.run import latest_checkpoint
from goalrl.stored import storage
from tests.training.small import POINT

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
    from goalrl.torch import ContinuousMLPPolicy

    env = GymEnv("goalrl/PointReach-v0")
    policy = ContinuousMLPPolicy(env.spec, hidden_sizes=(32, 32), relative_goal=True)
    agent = DDPG(env.spec, policy, hidden_sizes=(32, 32), batch_size=64, warmup_steps=200, learning_rate=3e-3)
    run = goalrl.train(env, agent=agent, steps=1200, workers=2, progress=False)
    assert agent.updates == run.steps - 200
    assert goalrl.evaluate(policy, env, episodes=20).success_rate >= 0.8


def test_the_graph_grows_from_the_steps_of_workers(ray_cluster):
    settings = {"warmup_steps": 300, "hidden_sizes": (4,), "batch_size": 16, "eval_every": None, "progress": False}
    run = goalrl.train("goalrl/Maze-v0", workers=2, steps=1000, planning=True, **settings)
    assert run.steps - 100 <= run.policy.stages["SubgoalPlanner"].graph.visits.sum() <= run.steps


def test_a_users_algorithm_and_explorer_run_in_workers_and_resume(ray_cluster, tmp_path):
    def counts(steps):
        explorers = [FadingDrift(0.5, half_life=25)]
        settings = {"hidden_sizes": (16,), "warmup_steps": 100, "batch_size": 32, "eval_every": None, "progress": False}
        run = goalrl.train(POINT, algo=MRN, explorers=explorers, workers=2, steps=steps, logdir=tmp_path, **settings)
        assert run.agent.updates >= steps - 100
        saved = storage.read_state(latest_checkpoint(tmp_path), "exploration")
        return sum(int(each["explorer/FadingDrift/0"]["episodes"]) for each in saved.values())

    first = counts(1000)
    assert first >= 1000 // GymEnv(POINT).spec.max_episode_length // 2
    assert counts(1200) > first  # Counting afresh, 200 steps would give fewer.


def test_workers_step_vector_envs(ray_cluster):
    def make():
        return gymnasium.make_vec("CartPole-v1", 12, max_episode_steps=9)

    run = goalrl.train(make, workers=1, steps=600, warmup_steps=600, eval_every=600, hidden_sizes=(8,), progress=False)
    assert run.replay.n_transitions_stored == run.steps >= 600
    for path in run.replay.paths():
        before, after = path["observations"], path["next_observations"]
        np.testing.assert_allclose(after[:, 0], before[:, 0] + 0.02 * before[:, 1], atol=1e-6)
