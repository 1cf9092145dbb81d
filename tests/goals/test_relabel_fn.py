"""Goals that are not a copy of an achieved one, and goals that the env holds."""

import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

import goalrl
from goalrl.envs import GoalWrapper
from goalrl.errors import UsageError
from goalrl.goals.making import GoalMaker
from tests.training.small import same_weights, train

PLACE = Box(-1, 1, (2,), np.float64)
SPOTS = np.array([[0.24, 0.0], [-0.24, 0.0], [0.0, 0.24]])


class Walker(gymnasium.Env):
    action_space, ends = Box(-1, 1, (2,)), False

    def __init__(self):
        self.observation_space = Dict(observation=PLACE, achieved_goal=PLACE, desired_goal=self.goals)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.age, self.goal = np.zeros(2), 0, self.draw(self.np_random)
        return self.observe(), {}

    def step(self, action):
        self.place, self.age = np.clip(self.place + 0.1 * action, -1, 1), self.age + 1
        reward = float(self.compute_reward(self.place, self.goal, {}))
        return self.observe(), reward, self.ends and reward == 0, self.age == 10, {"is_success": reward == 0}

    def observe(self):
        return {"observation": self.place.copy(), "achieved_goal": self.place.copy(), "desired_goal": self.goal}


class Masks(Walker):
    goals = Dict(place=PLACE, mask=gymnasium.spaces.MultiBinary(2))

    def draw(self, random):
        return {"place": random.uniform(-1, 1, 2), "mask": np.eye(2, dtype=np.int8)[random.integers(2)]}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (np.abs((achieved_goal - desired_goal["place"]) * desired_goal["mask"]).max(axis=-1) < 0.05) - 1.0

    @staticmethod
    def relabel(achieved, desired, generator):
        return {"place": achieved, "mask": desired["mask"]}


class Regions(Walker):
    goals = Box(-2, 2, (3,), np.float32)

    def draw(self, random):
        return random.uniform([-1, -1, 0.05], [1, 1, 0.2]).astype(np.float32)

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (np.linalg.norm(achieved_goal - desired_goal[..., :2], axis=-1) < desired_goal[..., 2]) - 1.0

    @staticmethod
    def relabel(achieved, desired, generator):
        return np.append(achieved, generator.uniform(0.05, 0.2))


class Instructions(Walker):
    """Most places meet no instruction at all."""

    goals, ends = Discrete(3), True

    def draw(self, random):
        return random.integers(3)

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (np.linalg.norm(achieved_goal - SPOTS[desired_goal], axis=-1) < 0.15) - 1.0

    @staticmethod
    def relabel(achieved, desired, generator):
        return np.linalg.norm(achieved[:, None, :] - SPOTS, axis=-1).argmin(axis=1)


def trained(task, **settings):
    return train(task, **{"relabel_fn": task.relabel, "steps": 160, "warmup_steps": 150, "eval_every": None} | settings)


def sampled(task, buffer):
    batch = buffer.sample(500)
    goals = {name.partition("/")[2]: column[:, 0] for name, column in batch.items() if name.startswith("desired")}
    return batch, task().compute_reward(batch["achieved_goal"][:, 1], goals.get("", goals), {})


@pytest.mark.parametrize("task", [Masks, Regions, Instructions])
def test_made_goals_are_met_and_paid_by_the_reward(task):
    report = goalrl.check_env(task, relabel_fn=task.relabel, episodes=3)
    assert report.ok, report
    buffer = pickle.loads(pickle.dumps(trained(task, strategy="next", replay_k=1000, prioritized=False).replay))
    batch, due = sampled(task, buffer)
    assert np.array_equal(batch["reward"][:, 1], due)
    assert np.array_equal(batch["is_terminal"][:, 1], task.ends & (due == 0))
    is_at_a_spot = np.linalg.norm(batch["achieved_goal"][:, 1, None] - SPOTS, axis=-1).min(axis=1) < 0.15
    assert np.mean((due == 0) == (is_at_a_spot if task.ends else True)) > 0.98
    assert not batch["leads_to_goal"].any()


def test_the_strategy_desired_keeps_the_goals_of_the_env():
    batch, _ = sampled(Regions, trained(Regions, strategy="desired").replay)
    assert len(np.unique(batch["desired_goal"][:, 0], axis=0)) <= 17


def test_a_run_resumes_exactly_and_only_with_its_function(tmp_path):
    trained(Regions, logdir=tmp_path)
    with pytest.raises(UsageError, match="relabel_fn"):
        goalrl.train(logdir=tmp_path, env=Regions, steps=170)
    assert same_weights(trained(Regions, logdir=tmp_path, steps=170).policy, trained(Regions, steps=170).policy)


@pytest.mark.parametrize(
    ("function", "takes_batches"),
    [
        (lambda achieved, desired, generator: achieved.round(), True),
        (lambda achieved, desired, generator: achieved[:, ::-1], True),
        (lambda achieved, desired, generator: achieved + generator.random(achieved.shape), True),
        (lambda achieved, desired, generator: achieved[::-1], False),
        (lambda achieved, desired, generator: achieved / np.linalg.norm(achieved), False),
    ],
)
def test_a_function_gets_batches_only_if_it_keeps_their_rows_apart(function, takes_batches):
    shapes, goals = [], np.random.default_rng(0).normal(size=(20, 2))
    GoalMaker(lambda *arguments: shapes.append(arguments[0].shape) or function(*arguments))(goals, goals)
    assert shapes[-1] == ((20, 2) if takes_batches else (2,))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"relabel_fn": None}, "or pass relabel_fn"),
        ({"relabel_fn": 3}, "relabel_fn must be a function"),
        ({"relabel_fn": lambda achieved, desired, generator: achieved}, "in the form of desired"),
        ({"relabel_fn": lambda achieved, desired, generator: np.nan * desired}, "it gave .*nan"),
        ({"algo": "ppo"}, "relabel_fn serves hindsight"),
    ],
)
def test_a_wrong_function_is_refused_before_training(settings, message):
    with pytest.raises(UsageError, match=message):
        goalrl.train(Regions, **{"relabel_fn": Regions.relabel, "steps": 0} | settings)


class Holder(gymnasium.Env):
    """Keeps its goal to itself, and moves it. Its reward function knows no goals."""

    observation_space, action_space = PLACE, Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self._target_pos = np.zeros(2), self.np_random.uniform(-1, 1, 2)
        return self.place.copy(), {}

    def step(self, action):
        self.place += action
        self._target_pos += 1
        return self.place.copy(), self.compute_reward(action, self.place)[0], False, False, {}

    def compute_reward(self, actions, obs):
        return 10.0, "more"

    def hand(self):
        return self.place


def test_a_wrapper_takes_the_goal_that_the_env_holds():
    env = GoalWrapper(
        gymnasium.wrappers.TimeLimit(Holder(), 5), achieved_goal="hand", desired_goal="_target_pos", tolerance=0.1
    )
    goal = env.reset(seed=3)[0]["desired_goal"]
    assert np.array_equal(goal, env.unwrapped._target_pos)
    seen, reward, *_ = env.step(goal)
    assert (reward, seen["desired_goal"].tolist()) == (0, (goal + 1).tolist())
    assert env.compute_reward(seen["achieved_goal"], seen["desired_goal"], {}) == -1
    with pytest.raises(UsageError, match="no such attribute"):
        GoalWrapper(Holder(), achieved_goal="hand", desired_goal="place.target", tolerance=0.1)
