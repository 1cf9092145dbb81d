"""Where `info` has "intervene_action", that action is the one stored, and the step counts as a demonstration."""

import pickle

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TransformObservation

import goalrl
from goalrl import UsageError
from goalrl.agents import Explorer
from goalrl.spaces.takeovers import read_takeover
from tests.realtime.arms import LENGTH, Arm, Notes, stored, train

THEIRS = np.float32([0.25, -0.5])
PLAIN = {"realtime": False, "check": False, "eval_every": None}


class Copyable(Arm):
    __reduce_ex__ = object.__reduce_ex__

    def __init__(self, takeovers):
        super().__init__(takeovers=takeovers, pause=0)


def assert_demonstrated(replay):
    batch = replay.sample(500)
    np.testing.assert_array_equal(batch["is_demo"][:, 0], (batch["action"][:, 0] == THEIRS).all(axis=1))
    assert batch["is_demo"].any()


class Watching(Explorer):
    saved = ("previous",)

    def __init__(self):
        self.previous = []

    def adjust(self, turn, action):
        self.previous.append(turn.previous_action[0].tolist())
        return action


@pytest.mark.parametrize("realtime", [False, True])
def test_the_action_is_stored_flagged_remembered_and_counted(realtime):
    arm, notes, options = Copyable({0, 3, LENGTH - 1}), Notes(), PLAIN | {"realtime": realtime}
    run = train(arm, steps=LENGTH, replay_k=0, explorers=[Watching()], logger=notes, **options)
    np.testing.assert_array_equal(stored(run.replay)[0], arm.actions)
    np.testing.assert_allclose(run.agent.explorers[0].previous[1:], arm.actions, atol=1e-6)
    assert notes.metrics["episode/takeover_share"] == 0.5
    other = pickle.loads(pickle.dumps(run.replay))
    assert_demonstrated(other)
    other.clear()
    other.extend(run.replay)
    assert_demonstrated(other)


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_a_vector_env_may_have_some_envs_taken_over(mode):
    arms = [Copyable({number, LENGTH + number}) for number in range(7)]
    vector = SyncVectorEnv([lambda arm=arm: arm for arm in arms], autoreset_mode=mode)
    run = train(vector, steps=7 * 2 * LENGTH, replay_k=0, **PLAIN)
    taken = np.concatenate([arm.actions for arm in arms])
    np.testing.assert_array_equal(np.sort(stored(run.replay)[0], axis=0), np.sort(taken, axis=0))
    assert_demonstrated(run.replay)


def test_the_other_envs_of_a_vector_env_may_say_none():
    class Explicit(Copyable):
        def step(self, action):
            *outcome, info = super().step(action)
            return *outcome, {"intervene_action": None} | info

    arms = [Explicit({0, 2}), Explicit({2, 3})]
    run = train(SyncVectorEnv([lambda arm=arm: arm for arm in arms]), steps=2 * LENGTH, replay_k=0, **PLAIN)
    np.testing.assert_array_equal(stored(run.replay)[0], arms[0].actions + arms[1].actions)
    assert_demonstrated(run.replay)


@pytest.mark.parametrize("keep", [True, False])
def test_their_episodes_are_kept_up_to_half_of_the_capacity(keep):
    arm = Copyable({LENGTH * episode + 2 for episode in (1, 2, 3)})
    run = train(arm, steps=15 * LENGTH, capacity=4 * LENGTH, keep_demonstrations=keep, **PLAIN)
    kept = arm.actions[LENGTH : 3 * LENGTH] * keep
    np.testing.assert_array_equal(stored(run.replay)[0], kept + arm.actions[len(kept) - 4 * LENGTH :])
    assert run.replay.sample(500)["is_demo"].any() == keep


def test_those_of_another_run_stay_takeovers(tmp_path):
    train(Arm(takeovers={1}), steps=LENGTH, logdir=tmp_path)
    assert_demonstrated(train(Arm(), dataset=tmp_path, steps=0, pretrain_updates=0, replay_k=0).replay)


def test_an_action_is_read_by_its_space():
    space = Dict(move=Box(-1, 1, (2,)), grip=Discrete(2))
    taken = read_takeover(space, {"intervene_action": {"move": [3, 0.5], "grip": 1}})
    np.testing.assert_equal(taken, {"action/move": [1, 0.5], "action/grip": 1})
    assert read_takeover(space, {"intervene_action": None}) is None
    wrong = {"lacks": {"grip": 1}, "outside": {"move": [0, 0], "grip": 2}, "NaN": {"move": [np.nan, 0], "grip": 0}}
    for message, action in (wrong | {"shape": {"move": [0], "grip": 0}}).items():
        with pytest.raises(UsageError, match=f"intervene_action.*{message}"):
            read_takeover(space, {"intervene_action": action})


def test_a_run_without_goals_is_a_dataset_with_its_takeovers(tmp_path):
    arm = Arm(takeovers={1})
    goalless = TransformObservation(arm, lambda seen: seen["observation"], arm.observation_space["observation"])
    train(goalless, steps=LENGTH, logdir=tmp_path, check=False)
    run = goalrl.train(dataset=tmp_path, updates=0, hidden_sizes=(4,), progress=False)
    np.testing.assert_array_equal(stored(run.replay)[0], arm.actions)
