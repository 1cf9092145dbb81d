"""The success figure, where an env makes it easy to get wrong."""

import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper

import goalrl
from goalrl.evaluation import episodes
from goalrl.goals.success import EpisodeSuccess
from tests.training.small import train
from tests.training.walkers import LENGTH, Walker, is_near


def steer(observation):
    return np.clip(4 * (observation["desired_goal"] - observation["achieved_goal"]), -1, 1)


@pytest.mark.parametrize(
    ("flags", "goals", "terminated", "expected"),
    [
        ("0010000", "aabbbbb", False, True),
        ("0010000", "aaabbbb", False, True),
        ("0000010", "aaaaaab", False, True),
        ("0111000", "aaabbbb", False, True),
        ("0010000", "aabbbbb", True, False),
        ("0110000", "aaaaaaa", False, False),
        ("0110000", "bcdefgh", False, False),
        ("1111110", "bcdefgh", False, False),
        ("011000", "aabbbc", False, False),
        ("011000", "aabbbb", False, False),
        ("000001", "aabbbb", False, True),
    ],
    ids=[
        *("redrawn", "shown late", "shown at the end", "after a hold", "then a crash", "left", "drifting"),
        *("lost at the end", "on a timer", "on a timer, once", "the last of several"),
    ],
)
def test_an_episode_that_met_a_redrawn_goal_succeeds(flags, goals, terminated, expected):
    outcome = EpisodeSuccess({"desired_goal": ord("a")})
    for step, (flag, goal) in enumerate(zip(flags, goals, strict=True), 1):
        outcome.add({"desired_goal": ord(goal)}, {"success": flag == "1"}, terminated and step == len(flags))
    assert outcome.success is expected


def test_evaluate_counts_goals_that_were_redrawn():
    class Roaming(Walker):
        def step(self, action):
            _, *rest, info = super().step(action)
            self.target = self.target + 1.3 * info["is_success"]
            return self.look(), *rest, info

    assert goalrl.evaluate(steer, Roaming, episodes=10).success_rate == 1
    assert goalrl.evaluate(lambda seen: -np.ones(2), Roaming, episodes=10).success_rate < 0.5


def test_evaluations_towards_a_target_are_unbiased():
    class Coin(Walker):
        def step(self, action):
            return *super().step(action)[:2], False, True, {"is_success": self.np_random.random() < 0.7}

    seen = {}
    settings = {"target_success": 0.95, "eval_episodes": None, "check": False, "warmup_steps": 99}
    train(Coin, steps=40, eval_every=1, callback=lambda state: seen.update({state.steps: state.evaluation}), **settings)
    played = [result for evaluation in seen.values() if evaluation for result in evaluation.results]
    truth = np.mean(list({result.seed: result.success for result in played}.values()))
    assert {each.episodes for each in seen.values() if each} <= {20, 100}
    assert np.mean([each.success_rate for each in seen.values() if each]) == pytest.approx(truth, abs=0.02)


class Slow(Walker):
    """Counts its own time, and succeeds at its end."""

    def __init__(self, end):
        super().__init__(stride=0)
        self.end = end

    def step(self, action):
        observation, reward, *_ = super().step(action)
        return observation, reward, False, self.age == self.end, {"is_success": self.age == self.end}


def test_an_episode_is_played_to_its_own_end_or_else_refused(monkeypatch):
    result = goalrl.evaluate(steer, Slow(1200), episodes=1)
    assert (result.success_rate, result.mean_length) == (1, 1200)
    monkeypatch.setattr(episodes, "LONGEST_EPISODE", 50)
    with pytest.raises(goalrl.UsageError, match="Set max_episode_length"):
        goalrl.evaluate(steer, Slow(None), episodes=1)


def test_a_run_on_an_endless_env_goes_on_and_names_its_horizon(monkeypatch):
    monkeypatch.setattr(episodes, "LONGEST_EPISODE", 50)
    seen = []
    with pytest.warns(UserWarning, match="first 1,000 steps"):
        train(lambda: Slow(None), steps=2, eval_every=2, check=False, callback=seen.append)
    assert seen[-1].evaluation.mean_length == 1000


def test_each_goal_is_played_once_and_counts_the_same():
    goals = [[1, 0], [9, 9], [9, 0], [0, 9]]
    assert [each.goal.tolist() for each in goalrl.evaluate(steer, Walker, goals=goals).results] == goals
    uneven = goalrl.evaluate(steer, Walker, goals=goals, episodes=5)
    assert uneven.success_rate == pickle.loads(pickle.dumps(uneven)).success_rate == 0.25
    with pytest.raises(goalrl.UsageError, match="3 episodes cannot play 4 goals"):
        goalrl.evaluate(steer, Walker, goals=goals, episodes=3)


class Ending(Walker):
    """Ends at its goal, and has no function that says so."""

    def step(self, action):
        observation, reward, _, truncated, info = super().step(action)
        return observation, reward, info["is_success"], truncated, info


class Magnified(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return {key: 10 * value for key, value in observation.items()}


class Rescored(Magnified):
    def compute_reward(self, achieved, desired, info):
        return is_near(achieved, desired, 2) - 1.0


class Declaring(Ending):
    def compute_terminated(self, achieved, desired, info):
        return is_near(achieved, desired)


@pytest.mark.parametrize(("env", "unit"), [(Ending(), 1), (Rescored(Declaring()), 10)])
def test_an_episode_ends_at_the_chosen_goal_where_the_env_ends_at_its_own(env, unit):
    def steer_in_units(observation):
        return steer({key: value / unit for key, value in observation.items()})

    for each in goalrl.evaluate(steer_in_units, env, goals=[[unit, unit]], episodes=4).results:
        assert each.success and each.length < LENGTH
        assert each.episode_return == 1 - each.length


def test_goals_are_not_judged_in_the_units_of_an_inner_env():
    with pytest.raises(goalrl.UsageError, match="Magnified changes the goals"):
        goalrl.evaluate(steer, Magnified(Walker()), goals=[[5, 5]])


def test_a_success_flag_that_nothing_explains_needs_a_test():
    class Lenient(gymnasium.Wrapper):
        def step(self, action):
            return *self.env.step(action)[:4], {"is_success": True}

    with pytest.raises(goalrl.UsageError, match="Pass success_fn"):
        goalrl.evaluate(lambda seen: np.ones(2), Lenient(Walker(stride=5)), goals=[[1, 1]])


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv, lambda makers: VectorWrapper(SyncVectorEnv(makers))])
def test_the_envs_of_a_vector_env_take_turns(kind):
    class Far(Walker):
        def reset(self, **options):
            super().reset(**options)
            self.target = self.target + 50
            return self.look(), {}

    vector = kind([Walker, Far])
    assert [each.success for each in goalrl.evaluate(steer, vector, episodes=3).results] == [True, False, True]
    assert goalrl.evaluate(steer, vector, episodes=1, max_episode_length=2).mean_length == 2
    assert [each.success for each in goalrl.evaluate(steer, vector, goals=[[9, 9], [1, 1]]).results] == [False, True]
    vector.close()
