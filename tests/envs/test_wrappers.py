import inspect
import pickle

import gymnasium
import numpy as np
import pytest
import torch

import goalrl
from goalrl.envs import GoalWrapper, GymEnv, LatentGoalWrapper
from goalrl.envs.checker import check_env
from goalrl.envs.instances.making import episode_limit, make_env
from goalrl.errors import UsageError
from goalrl.goals.fields import linked_keys
from goalrl.replay import OnlineHERBuffer
from goalrl.spaces import Box, Dict


def cart(**changes):
    settings = {
        "achieved_goal": lambda observation: observation[0],
        "sample_goal": lambda rng: rng.uniform(0.5, 1),
        "tolerance": 0.01,
    }
    return GoalWrapper(make_env("CartPole-v1"), **{**settings, **changes})


class Pooling:
    latent_dim = 4

    def encode(self, images):
        mean = images.reshape(len(images), 4, -1).mean(axis=-1)
        return mean, np.ones_like(mean), mean + 1


def pictures():
    return make_env("goalrl/PointReach-v0", env_kwargs={"images": True})


def test_goal_wrapper_makes_a_sound_goal_env_that_keeps_the_inner_endings():
    env = cart()
    assert str(check_env(env)) == "CartPole-v1 is ready for hindsight."
    assert episode_limit(env) == 500
    start, _ = env.reset(seed=0)
    assert start in env.observation_space
    assert start["achieved_goal"] == start["observation"][0]
    assert start["desired_goal"] != env.reset()[0]["desired_goal"]
    assert next(step for step in (env.step(1) for _ in range(99)) if step[2])[1] == -1
    assert env.compute_reward([[0], [0]], [[0.01], [0.02]], {}).tolist() == [0, -1]
    assert pickle.loads(pickle.dumps(GymEnv(env).compute_reward))([0], [0], {}) == 0


@pytest.mark.parametrize("ends", [False, True])
def test_success_ends_the_episode_only_if_asked(ends):
    env = cart(tolerance=5, terminate_on_success=ends)
    env.reset(seed=0)
    assert env.step(0)[1:] == (0, ends, False, {"is_success": True})
    assert env.compute_terminated([[0], [0]], [[1], [9]], {}).tolist() == [ends, False]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tolerance": -1}, "tolerance"),
        ({"sample_goal": [1]}, "two functions"),
        ({"achieved_goal": lambda observation: observation[:2]}, "achieved_goal gave 2 numbers"),
    ],
)
def test_goal_wrapper_names_bad_input(changes, message):
    with pytest.raises(UsageError, match=message):
        cart(**changes).reset()


def test_latent_goals_are_means_and_the_images_travel_as_twins():
    env, inner = LatentGoalWrapper(pictures(), Pooling()), pictures()
    assert env.observation_space["desired_goal"] == Box(-np.inf, np.inf, (4,))
    env.reset(seed=0), inner.reset(seed=0)
    observation, reward, _, _, info = env.step(np.ones(2))
    original, original_reward, *_ = inner.step(np.ones(2))
    assert reward == original_reward
    assert linked_keys(info) == {"original_achieved_goal": "original_desired_goal"}
    for key in ("achieved_goal", "desired_goal"):
        np.testing.assert_allclose(observation[key], Pooling().encode(original[key][None])[0][0])
        np.testing.assert_array_equal(info[f"original_{key}"], original[key])
    reached = {**info, "original_desired_goal": info["original_achieved_goal"]}
    assert env.compute_reward(None, None, np.array([info, reached])).tolist() == [-1, 0]
    assert not hasattr(env, "compute_terminated")
    assert str(check_env(env, episodes=2)) == "goalrl/PointReach-v0 is ready for hindsight."


def test_latent_wrapper_names_bad_input():
    with pytest.raises(UsageError, match="needs images"):
        LatentGoalWrapper(make_env("CartPole-v1"), Pooling())
    with pytest.raises(UsageError, match="latent_dim and encode"):
        LatentGoalWrapper(pictures(), object())
    with pytest.raises(UsageError, match=r"\(2, 3\)"):
        LatentGoalWrapper(pictures(), type("Short", (Pooling,), {"latent_dim": 3})()).reset()


def test_hindsight_on_codes_pays_by_the_images():
    class Whole:
        latent_dim = 256

        def encode(self, images):
            return (images.reshape(len(images), -1),) * 3

    env, inner = GymEnv(LatentGoalWrapper(pictures(), Whole())), GymEnv(pictures())
    replay = OnlineHERBuffer(env.spec, 100, 4, env.compute_reward, seed=0)
    observation, _ = env.reset(seed=0)
    for action in np.random.default_rng(0).uniform(-1, 1, (20, 2)):
        after, reward, terminal, truncated, info = env.step(action)
        replay.add_transition(
            observation=observation,
            action=action,
            next_observation=after,
            terminal=terminal,
            reward=reward,
            truncated=truncated,
            info=info,
        )
        observation = after
    batch = replay.sample(128)
    goals = batch["achieved_goal"][:, 1], batch["desired_goal"][:, 0]
    expected = inner.compute_reward(*(codes.reshape(-1, 16, 16, 1) for codes in goals))
    assert set(expected) == {-1, 0}
    np.testing.assert_array_equal(batch["reward"][:, 1], expected)


class Hidden(gymnasium.Wrapper):
    """PointReach, with its goal kept in another place."""

    def __init__(self, place):
        super().__init__(make_env("goalrl/PointReach-v0"))
        self.place = place
        plane = Box(-1, 1, (2,))
        self.observation_space = {"keys": Dict(hand=plane, target=plane), "flat": Box(-1, 1, (4,)), "info": plane}[
            place
        ]

    def hide(self, seen):
        hand, target = seen["achieved_goal"], seen["desired_goal"]
        return {"keys": {"hand": hand, "target": target}, "flat": np.r_[hand, target], "info": hand}[self.place]

    def reset(self, **arguments):
        seen, _ = self.env.reset(**arguments)
        return self.hide(seen), {"target": seen["desired_goal"]}

    def step(self, action):
        seen, reward, terminated, truncated, info = self.env.step(action)
        return self.hide(seen), reward, terminated, truncated, {"success": info["is_success"]}


@pytest.mark.parametrize(
    ("place", "achieved", "desired"),
    [
        ("keys", "hand", "target"),
        ("flat", slice(0, 2), slice(2, 4)),
        ("flat", [0, 1], (-2, -1)),
        ("info", lambda observation, info: observation, "target"),
    ],
)
def test_an_envs_own_goal_is_found_and_its_reward_and_success_are_kept(place, achieved, desired):
    env, plain = GoalWrapper(Hidden(place), achieved_goal=achieved, desired_goal=desired), Hidden("keys")
    assert check_env(env, episodes=2).ok
    (seen, _), rewards = env.reset(seed=0), set()
    plain.reset(seed=0)
    for _ in range(12):
        action = np.clip(4 * (seen["desired_goal"] - seen["achieved_goal"]), -1, 1)
        (seen, *outcome), (truth, *expected) = env.step(action), plain.step(action)
        assert outcome == expected and seen in env.observation_space
        assert env.compute_reward(seen["achieved_goal"], seen["desired_goal"]) == outcome[0]
        np.testing.assert_equal([seen["achieved_goal"], seen["desired_goal"]], [truth["hand"], truth["target"]])
        np.testing.assert_equal(seen["observation"], {"hand": truth["hand"]} if place == "keys" else truth["hand"])
        rewards.add(outcome[0])
    assert rewards == {-1, 0}


@pytest.mark.parametrize("has_test", [True, False])
def test_an_env_that_ends_at_its_own_goal_ends_at_relabelled_ones(has_test):
    inner = make_env("goalrl/BitFlip-v0", env_kwargs={"n_bits": 3})
    wrapped = inner if has_test else type("Bare", (gymnasium.Env,), {"reset": inner.reset, "step": inner.step})()
    wrapped.observation_space, wrapped.action_space = inner.observation_space, inner.action_space
    env = GoalWrapper(wrapped, achieved_goal="achieved_goal", desired_goal="desired_goal", tolerance=0)
    batch = goalrl.train(env, steps=60, hidden_sizes=(4,), eval_every=None, progress=False).replay.sample(64)
    assert set(batch["reward"][:, 1]) == {-1, 0}
    np.testing.assert_array_equal(batch["is_terminal"][:, 1], batch["reward"][:, 1] == 0)
    assert inspect.isfunction(GoalWrapper.compute_terminated)  # Pickled buffers name it.


def test_a_tolerance_supplies_what_an_env_lacks_and_reward_fn_keeps_its_reward():
    def stepped(**keywords):
        env = GoalWrapper("CartPole-v1", achieved_goal=0, desired_goal=[2], observation=[1, 3], **keywords)
        assert env.reset(seed=0)[0]["observation"].shape == (2,)
        return env.step(0)[1::3]

    assert stepped(tolerance=0) == (-1, {"is_success": False})
    assert stepped(tolerance=1, reward_fn=lambda *goals: 1) == (1, {"is_success": True})
    assert stepped(reward_fn=lambda *goals: 1) == (1, {})
    with pytest.raises(UsageError, match="Or pass reward_fn"):
        stepped()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"desired_goal": "goal"}, r"names the key 'goal'.*\['target'\]"),
        ({"desired_goal": slice(3, 5)}, "does not fit"),
        ({"desired_goal": [4]}, "does not fit"),
        ({"desired_goal": 0.5}, "must be a key"),
        ({"desired_goal": [3]}, "achieved_goal gave 2 numbers"),
        ({"desired_goal": "target", "sample_goal": max}, "in place of sample_goal"),
    ],
)
def test_a_goal_that_is_not_there_is_named(keywords, message):
    with pytest.raises(UsageError, match=message):
        GoalWrapper(Hidden("flat"), achieved_goal=slice(2), **keywords).reset()


class Still(gymnasium.Env):
    """Shows one observation for ever."""

    action_space = Box(-1, 1, (1,))

    def __init__(self, space, observation):
        self.observation_space, self.observation = space, observation

    def reset(self, *, seed=None, options=None):
        return self.observation, {}

    def step(self, action):
        return self.observation, [5], False, True, {}


def still(space, shown, kind=Still, **keywords):
    return GoalWrapper(kind(space, shown), **{"achieved_goal": 0, "desired_goal": 1, "tolerance": 0, **keywords})


def test_positions_may_be_those_of_a_tuple_or_a_tensor():
    env = still(gymnasium.spaces.Tuple([gymnasium.spaces.Discrete(9)] * 3), (1, 2, 3))
    seen = env.reset()[0]
    assert seen["observation"] == (1, 3) and seen in env.observation_space
    env = still(Box(0, 9, (3,)), torch.tensor([1.0, 2.0, 3.0], requires_grad=True))
    assert env.step([0])[0]["observation"].tolist() == [1, 3]


def test_an_observation_that_is_named_by_its_key_keeps_its_space():
    line, camera = Box(0, 1, (1,)), Box(0, 255, (4, 4, 3), np.uint8)
    space, goals = Dict(at=line, to=line, camera=camera), {"achieved_goal": "at", "desired_goal": "to"}
    env = still(space, space.sample(), observation="camera", **goals)
    assert env.observation_space["observation"] == camera and env.reset()[0]["observation"].dtype == np.uint8
    with pytest.raises(UsageError, match="must hold numbers"):
        still(space, space.sample(), observation=lambda seen: seen, **goals)


def test_only_methods_that_take_goals_are_the_envs_own_tests():
    helper = type("Helper", (Still,), {"compute_reward": lambda self: 5})
    assert still(Box(0, 9, (2,)), [1, 2], helper).step([0])[1] == -1
    judge = type("Judge", (Still,), {"compute_success": lambda self, achieved, desired: desired[0] == 7})
    env = still(Box(0, 9, (2,)), [1, 2], judge, tolerance=None, reward_fn=lambda at, to, info: -abs(at - to))
    result = goalrl.evaluate(lambda observation: [0], env, episodes=2, goals=[7, 1])
    assert [each.success for each in result.results] == [True, False]


def test_an_env_in_the_old_style_is_told_what_to_change():
    with pytest.raises(UsageError, match="old gym style"):
        still(Box(0, 9, (2,)), [1, 2], type("Old", (Still,), {"reset": lambda self: self.observation}))
