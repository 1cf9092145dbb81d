import pickle

import numpy as np
import pytest

import goalrl
from goalrl.agents.core.footing import often_falls
from goalrl.networks.coding.actions import describe_actions
from goalrl.outputs.collecting import collect
from goalrl.spaces import Box, Dict, Discrete
from tests.agents.parts import assert_close
from tests.agents.walker import Walker
from tests.outputs.onnx_files import assert_acts_alike

SMALL = {"hidden_sizes": (4,), "batch_size": 4, "progress": False, "eval_every": None, "backend": "torch"}
SMALL |= {"planning": True, "warmup_steps": 840, "updates_per_step": 0.05, "steps": 980, "fused": False}


def episodes(falls, count=12, slowing=0.1, rises=False, shows=lambda goals, is_down: 1.0 - is_down):
    generator = np.random.default_rng(0)
    for number in range(count):
        start, steps = generator.integers(40, 200), np.arange(400)[:, None]
        is_down = (number < falls) & (steps > start) & ~(rises & (steps > start + 100))
        goals = (np.where(is_down, slowing, 1) * generator.normal(1, 0.3, (400, 2))).cumsum(axis=0)
        yield goals, np.hstack([shows(goals, is_down) + generator.normal(0, 0.02, (400, 1)), np.zeros((400, 1))])


@pytest.mark.parametrize(
    ("played", "verdict"),
    [
        (episodes(falls=12), True),
        (episodes(falls=4, count=4), True),
        (episodes(falls=5), True),
        (episodes(falls=3), False),
        (episodes(falls=12, slowing=0.9), False),  # A key is picked up.
        (episodes(falls=12, rises=True), False),
        (episodes(falls=12, shows=lambda goals, _: goals[:, :1]), False),  # A place is muddy.
        (episodes(falls=12, shows=lambda goals, _: 0), False),
        ([(goals[:90], numbers[:90]) for goals, numbers in episodes(falls=12)], False),
        ([(goals, numbers[:, :0]) for goals, numbers in episodes(falls=12)], False),
    ],
)
def test_a_fall_shows_in_the_body_and_slows_it_for_good(played, verdict):
    assert often_falls(list(played)) is verdict


def test_restrained_actions_stay_about_the_middle_and_keep_their_choices():
    actions = describe_actions(Dict(grip=Discrete(2), move=Box(0, 8, (2,))), "a test")
    actions.restrain(0.25)
    decoded = actions.decode(np.array([[0.5, -3, 1.5, 2]]))
    assert (decoded["action/move"].tolist(), decoded["action/grip"].tolist()) == ([[4.5, 3]], [1])
    assert actions.encode({"action/move": np.array([[4.5, 0]]), "action/grip": np.array([1])}).tolist() == [
        [0.5, -1, -1, 1]
    ]


def test_a_body_that_falls_moves_more_gently_and_so_does_every_copy(tmp_path, backend_name):
    settings = SMALL | {"backend": backend_name}
    run = goalrl.train(Walker, **settings, logdir=tmp_path)
    assert run.agent.run_outcome()["strength"] == 0.5
    whole = goalrl.train(Walker, **settings | {"steps": 1260})
    assert 0.7 < np.abs(whole.replay.paths()[-1]["actions"]).max() <= 1
    seen = Walker().reset(seed=0)[0]
    expected = run.policy.get_action(seen, deterministic=True)[0]
    for copy in goalrl.load_policy(tmp_path, backend="torch"), pickle.loads(pickle.dumps(run.agent)).policy_network:
        np.testing.assert_allclose(copy.get_action(seen, deterministic=True)[0], expected, atol=1e-5)
    critic = pickle.loads(pickle.dumps(run.agent.critics[0]))
    assert critic.get_qval([seen], [expected]) == pytest.approx(run.agent.critics[0].get_qval([seen], [expected]))
    resumed = goalrl.train(Walker, **settings | {"steps": 1260}, logdir=tmp_path)
    assert_close(resumed.agent.save(), whole.agent.save())
    assert_acts_alike(goalrl.load_policy(tmp_path, backend="torch"), steps=2)


@pytest.mark.parametrize("change", [{"avoid_falls": False}, {"env_kwargs": {"safe": 2}}, {"planning": False}])
def test_otherwise_it_keeps_its_strength(change):
    run = goalrl.train(Walker, **SMALL | change)
    assert "strength" not in run.agent.run_outcome()
    assert np.abs(run.replay.paths()[-1]["actions"]).max() > 1


class Stepper(Walker):
    action_space = Box(-1, 1, (2,), np.int64)

    def step(self, action):
        return super().step(2.0 * action)


def test_whole_numbers_keep_their_range():
    actions = describe_actions(Dict(gear=Stepper.action_space, move=Box(-1, 1, (1,))), "a test")
    actions.restrain(0.5)
    decoded = actions.decode(np.ones((1, 3)))
    assert (decoded["action/gear"].tolist(), decoded["action/move"].tolist()) == ([[1, 1]], [[0.5]])
    assert "strength" not in goalrl.train(Stepper, **SMALL).agent.run_outcome()


def test_collected_noise_stays_within_the_narrowed_range(tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    goalrl.train(Walker, **SMALL, logdir=tmp_path / "run")
    collect(tmp_path / "run", "walk-v0", env=Walker, episodes=1, noise=1.0)
    assert np.abs(minari.load_dataset("walk-v0")[0].actions).max() == 1
