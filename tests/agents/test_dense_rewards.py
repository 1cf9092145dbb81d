"""Under a dense reward, critics learn compressed values."""

import pickle

import numpy as np
import pytest

import goalrl
from benchmarks import tasks
from goalrl.maths import returns

TINY = {"hidden_sizes": (4,), "batch_size": 16, "eval_every": None, "progress": False, "threads": 1}


class DensePush(tasks.Push):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return -self.distance(achieved_goal, desired_goal)


def trained(task, **settings):
    return goalrl.train(task, max_episode_length=task.limit, steps=302, warmup_steps=300, **TINY | settings)


def test_compression_is_logarithmic_and_can_be_undone():
    values = np.array([-3 * (np.e**2 - 1), 0, 3 * (np.e - 1)])
    assert returns.compress(np, values) == pytest.approx([-6, 0, 3])
    assert returns.expand(np, np.array([-6.0, 0, 3])) == pytest.approx(values)


@pytest.mark.parametrize(
    ("task", "settings", "expected"),
    [
        (tasks.Dense, {}, True),
        (tasks.Dense, {"preset": "paper"}, False),
        (tasks.Task, {}, False),
        (DensePush, {}, False),
    ],
)
def test_rewards_are_dense_only_where_most_steps_change_them(task, settings, expected):
    assert pickle.loads(pickle.dumps(trained(task, **settings).agent)).save()["rewards"]["is_dense"] == expected


def test_the_loss_and_the_value_by_hand(backend_name):
    run = trained(tasks.Dense, backend=backend_name, foresight=0, nearing=0, discount=0.5, clip_targets=False)
    agent, batch = run.agent, run.replay.sample(16)
    unit = agent.save()["rewards"]["unit"]
    for critic in (*agent.critics, *agent.target_critics):
        weights = {name: np.zeros_like(value) for name, value in critic.read_weights().items()}
        critic.write_weights(weights | {"head.bias": np.full(1, -3 * np.log(3), np.float32)})  # A value of -6.
    assert agent.get_value([tasks.Dense().reset(seed=0)[0]]) == pytest.approx(-6 * unit, rel=1e-5)
    batch["reward"][:, 1] = -21 * unit
    # The target is -21 - 3, which is -3 log 9 when compressed. So the error is 3 log 3, far beyond 0.15.
    assert agent.train(None, batch)[2]["critic_loss"] == pytest.approx(0.15 * (6 * np.log(3) - 0.15), rel=1e-4)
