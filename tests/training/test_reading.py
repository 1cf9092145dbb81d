"""`check_env` and every route of `train` read an env alike."""

import collections
import pickle
import warnings

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import wrappers
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import goalrl
from goalrl.envs import RandomEnv
from goalrl.replay import OnlineHERBuffer
from goalrl.rows import from_columns
from tests.training.walkers import Walker, assert_steps_are_real, is_near, sampled_steps, train

GOALS = ("achieved_goal", "desired_goal")
pytestmark = pytest.mark.filterwarnings("ignore:.*(no time limit|WARN)")


class Changed(gymnasium.Wrapper):
    """Passes each part of a result through a function."""

    def __init__(self, env, space=None, **changes):
        super().__init__(env)
        self.observation_space, self.changes = space or env.observation_space, changes

    def change(self, names, result):
        return tuple(self.changes.get(name, lambda part: part)(part) for name, part in zip(names, result, strict=True))

    def reset(self, **arguments):
        return self.change(("observation", "info"), self.env.reset(**arguments))

    def step(self, action):
        return self.change(("observation", "reward", "flag", "flag", "info"), self.env.step(action))


def each(function):
    return lambda values: {key: function(value) for key, value in values.items()}


def tensor(value):
    return torch.tensor(value, requires_grad=np.asarray(value).dtype.kind == "f")


def assert_rewards_fit(run):
    _, after = sampled_steps(run)
    goals = [after[key].reshape(400, -1)[:, -2:] for key in GOALS]
    assert 0 < is_near(*goals).mean() < 1
    np.testing.assert_array_equal(after["reward"], is_near(*goals) - 1)


UNUSUAL = {
    "lists": lambda: Changed(Walker(), observation=each(list), reward=lambda r: [r], flag=lambda flag: [flag]),
    "sequences": lambda: Changed(Walker(), observation=each(collections.UserList), info=collections.UserDict),
    "tensors": lambda: Changed(Walker(), observation=each(tensor), reward=tensor, flag=tensor, info=each(tensor)),
    "a float for a Box": lambda: Changed(
        Walker(),
        Dict({**Walker.observation_space, "observation": Box(0, 1, (1,))}),
        observation=lambda seen: {**seen, "observation": 0.5},
    ),
    "ClipAction": lambda: wrappers.ClipAction(Walker()),
    "a vector of ClipAction": lambda: SyncVectorEnv([lambda: wrappers.ClipAction(Walker())] * 2),
    "ClipAction on a vector": lambda: wrappers.vector.ClipAction(SyncVectorEnv([Walker] * 2)),
    "infos as a list": lambda: wrappers.vector.DictInfoToList(SyncVectorEnv([Walker] * 2)),
    "same-step infos as a list": lambda: wrappers.vector.DictInfoToList(
        SyncVectorEnv([Walker] * 2, autoreset_mode=AutoresetMode.SAME_STEP)
    ),
    "no shared memory": lambda: AsyncVectorEnv([Walker], shared_memory=False),
}


@pytest.mark.parametrize("make", UNUSUAL.values(), ids=UNUSUAL)
def test_unusual_envs_are_ready_and_train(make):
    report = goalrl.check_env(make, episodes=2)
    assert (report.problems, report.warnings) == ([], [])
    run = train(make, eval_every=40)
    assert_steps_are_real(run)
    assert_rewards_fit(run)


def test_stacked_goals_are_scored_by_their_latest_frame():
    env = wrappers.FrameStackObservation(Walker(), 3)
    assert goalrl.check_env(env).ok
    run = train(env, eval_every=40)
    assert_rewards_fit(run)
    assert pickle.loads(pickle.dumps(run.replay)).sample(2)["achieved_goal"].shape == (2, 2, 3, 2)
    assert train(wrappers.FrameStackObservation(gymnasium.make("Pendulum-v1"), 3)).steps == 48


class Old(Walker):
    def step(self, action):
        observation, reward, _, done, info = super().step(action)
        return observation, reward, done, info


class Older(Walker):
    def reset(self):
        return super().reset()[0]


def in_bytes():
    env = RandomEnv(Box(0, 1, (2,)), Discrete(2))
    return Changed(env, Box(0, 255, (2,), np.uint8))


class Remote(Walker):
    """Random play never succeeds, so the rewards cannot show that a wrapper changes the goals."""

    def look(self):
        return {**super().look(), "desired_goal": self.target + 30}

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, -1.0, *rest


FAULTY = {
    "uint8 cannot hold": in_bytes,
    "its space's uint8": lambda: AsyncVectorEnv([in_bytes]),
    "must be one number": lambda: Changed(Walker(), reward=lambda reward: [reward, reward]),
    "infinity in 'observation'": lambda: Changed(
        Walker(), observation=lambda seen: {**seen, "observation": [np.inf, 0]}
    ),
    "TransformObservation changes the goals": lambda: wrappers.vector.TransformObservation(
        SyncVectorEnv([Remote] * 2), each(lambda value: 2 * value)
    ),
    "TransformReward changes the reward": lambda: wrappers.vector.TransformReward(
        SyncVectorEnv([Remote] * 2), lambda rewards: np.minimum(rewards, -0.5)
    ),
    "step must return five values.*old gym": Old,
    "step failed.*old gym": lambda: wrappers.TimeLimit(Old(), 5),
    "reset failed.*old gym": Older,
}


@pytest.mark.parametrize("message", FAULTY)
def test_faulty_envs_are_refused_in_the_same_words(message):
    with pytest.raises(goalrl.UsageError, match=message) as raised:
        train(FAULTY[message])
    assert goalrl.check_env(FAULTY[message]).problems[0] in str(raised.value)


def test_an_env_of_the_old_package_is_told_what_to_change():
    with pytest.raises(goalrl.UsageError, match=r"subclass gymnasium\.Env"):
        train(type("Env", (), {"reset": Older.reset, "step": Old.step})())


def test_a_late_lossy_value_stops_the_run():
    values = iter([1.0] * 40 + [1.5] * 9)
    env = Changed(RandomEnv(Discrete(2), Discrete(2), terminal_probability=0), observation=lambda _: next(values))
    with pytest.raises(goalrl.UsageError, match=r"step 40.*1\.5"):
        train(env, check=False)


@pytest.mark.parametrize("kind", [Dict, goalrl.spaces.Dict])
def test_spaces_nest_only_so_deep(kind):
    env = Walker()
    for _ in range(600):
        env.observation_space = kind(inner=env.observation_space)
    for call in (goalrl.check_env, train):
        with pytest.raises(goalrl.UsageError, match="32 deep"):
            call(env)


PLANE = Walker.observation_space["observation"]


class InInfo(gymnasium.Wrapper):
    observation_space = PLANE

    def reset(self, **arguments):
        seen, _ = self.env.reset(**arguments)
        return seen.pop("observation"), seen

    def step(self, action):
        seen, *rest, info = self.env.step(action)
        return seen.pop("observation"), *rest, info | seen


def declaring(space, look):
    return type("Other", (Walker,), {"observation_space": space, "look": look})()


@pytest.mark.parametrize(
    ("env", "seen"),
    [
        (declaring(Dict(at=PLANE, to=PLANE), lambda self: {"at": self.spot, "to": self.target}), r"\['at', 'to'\]"),
        (declaring(Dict(arm=Walker.observation_space), lambda self: {"arm": Walker.look(self)}), "arm/achieved_goal"),
        (InInfo(declaring(PLANE, Walker.look)), r"info has \['is_success', 'achieved_goal'"),
    ],
)
def test_goals_that_hindsight_cannot_see_are_pointed_out(env, seen):
    with pytest.warns(UserWarning, match=f"no hindsight.*{seen}.*GoalWrapper"):
        train(env, steps=0)


def test_a_helper_called_compute_reward_is_no_sign_of_goals():
    env = RandomEnv(PLANE, Discrete(2))
    env.compute_reward = lambda: 0.0
    with warnings.catch_warnings(action="error"):
        assert train(env, steps=0).steps == 0


class Coasting(Walker):
    speed = 0.0

    def step(self, action):
        self.speed = 0.8 * self.speed + action
        return super().step(self.speed)


def test_state_that_survives_a_reset_is_pointed_out_by_both():
    env, message = Coasting(), "state survives reset"
    assert [message in warning for warning in goalrl.check_env(env).warnings] == [True]
    with pytest.warns(UserWarning, match=message):
        train(env, steps=0)


def draw_space(generator, depth=0):
    shape = [(), (1,), (3,), (2, 2)][generator.integers(4)]
    spaces = [
        lambda: Box(-1, 1, shape, generator.choice([np.float32, np.float64])),
        lambda: Box(0, 9, shape, generator.choice([np.uint8, np.int64])),
        lambda: Discrete(3, start=int(generator.integers(-1, 2))),
        lambda: MultiDiscrete([2, 3]),
        lambda: MultiBinary(2),
        lambda: Dict(first=draw_space(generator, depth + 1), second=draw_space(generator, depth + 1)),
        lambda: Tuple([draw_space(generator, depth + 1), draw_space(generator, depth + 1)]),
    ]
    return spaces[generator.integers(5 if depth else 7)]()


class Drawn(RandomEnv):
    """Noise in any spaces, which pays by the distance between its flat goals."""

    def compute_reward(self, achieved, desired, info):
        space = self.observation_space["achieved_goal"]
        return -float(np.abs(space.flatten(achieved).astype(float) - space.flatten(desired)).sum())

    def _reward(self, observation):
        return self.compute_reward(observation["achieved_goal"], observation["desired_goal"], {})


class Held(gymnasium.ObservationWrapper):
    """Keeps one goal for the episode, and pays for that."""

    def reset(self, **arguments):
        seen, info = self.env.reset(**arguments)
        self.goal = seen["desired_goal"]
        return seen, info

    def step(self, action):
        seen, _, *rest = self.env.step(action)
        return {**seen, "desired_goal": self.goal}, self.compute_reward(seen["achieved_goal"], self.goal, {}), *rest

    def compute_reward(self, achieved, desired, info):
        return self.env.compute_reward(achieved, desired, info)


WRAPPERS = [
    lambda env: wrappers.TimeLimit(env, 4),
    lambda env: wrappers.RecordEpisodeStatistics(env, stats_key=str(env)),
    lambda env: wrappers.ClipAction(env) if isinstance(env.action_space, Box) else env,
    lambda env: wrappers.TransformReward(env, lambda reward: reward - 1),
    lambda env: wrappers.FlattenObservation(env),
    lambda env: Changed(env, reward=lambda reward: np.array([reward])),
    lambda env: Changed(env, reward=lambda reward: np.nan),
    lambda env: wrappers.TimeAwareObservation(wrappers.TimeLimit(env, 5), flatten=False),
    lambda env: wrappers.OrderEnforcing(env),
]


def draw_env(seed):
    generator = np.random.default_rng(seed)
    goal, key = draw_space(generator), generator.choice(["observation"] * 6 + ["reward", "weight"])
    space = Dict({"achieved_goal": goal, "desired_goal": goal, str(key): draw_space(generator)})
    env = wrappers.TimeLimit(Held(Drawn(space, draw_space(generator), terminal_probability=0)), 6)
    for index in generator.choice(len(WRAPPERS), generator.integers(3), replace=False):
        env = WRAPPERS[index](env)
    return env


@pytest.mark.filterwarnings("ignore")
def test_the_checker_is_content_exactly_when_an_env_trains_and_the_rewards_are_then_the_envs():
    verdicts = []
    for seed in range(40):
        source = [lambda: draw_env(seed), draw_env(seed), SyncVectorEnv([lambda: draw_env(seed)] * 2)][seed % 3]  # noqa: B023
        report = goalrl.check_env(source, episodes=2)
        try:
            replay = train(source, steps=14, warmup_steps=12, batch_size=4, eval_every=14).replay
        except goalrl.UsageError as error:
            replay = error
        assert report.ok != isinstance(replay, goalrl.UsageError), f"Seed {seed}: {report} {replay}"
        verdicts.append(report.ok and report.has_hindsight)
        assert verdicts[-1] == isinstance(replay, OnlineHERBuffer), f"Seed {seed}: {report} {replay}"
        if verdicts[-1]:
            env, batch = draw_env(seed).unwrapped, replay.sample(20)
            for row, reward in enumerate(batch["reward"][:, 1]):
                columns = {key: column[row, 1] for key, column in batch.items() if "_goal" in key}
                goals = [from_columns(env.observation_space[key], columns, key) for key in GOALS]
                assert reward == pytest.approx(env.compute_reward(*goals, {}), abs=1e-5), f"Seed {seed}"
    assert 10 < sum(verdicts) < 30
