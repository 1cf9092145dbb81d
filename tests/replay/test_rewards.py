"""What `step` pays beside the reward function, and what that function takes from `info`."""

import numpy as np
import pytest

from goalrl.errors import UsageError
from goalrl.replay import OnlineHERBuffer
from tests.replay.corridor import dense, filled, outcomes, sparse, walk

pytestmark = pytest.mark.usefixtures("no_other_warnings")


def own(function):
    """As the env's own."""

    def compute_reward(achieved, desired, info):
        return function(achieved, desired, info)

    return compute_reward


def wander(pay, describe=lambda at, distance: {}, episodes=30):
    """Episodes of 20 steps whose rewards are `pay(at, distance, episode)`."""
    generator = np.random.default_rng(0)
    for episode in range(episodes):
        positions, goal = generator.uniform(-1, 1, 21).cumsum(), generator.uniform(-3, 3)
        at, distances = positions[1:], np.abs(positions[1:] - goal)
        infos = [describe(*step) for step in zip(at, distances, strict=True)]
        yield walk(positions, goal, infos=infos) | {"rewards": pay(at, distances, episode)}


def sampled(buffer):
    batch = buffer.sample(3000)
    at = batch["achieved_goal"][:, 1, 0]
    return at, np.abs(at - batch["desired_goal"][:, 0, 0]), batch["reward"][:, 1]


def effort(at):
    return 0.1 * np.sin(1e3 * at) ** 2


@pytest.mark.parametrize("unit", [1e-7, 1, 1e4])
@pytest.mark.parametrize(
    ("pay", "error"),
    [
        (lambda at, distance: np.where(distance < 0.5, 10, -1), 1e-5),
        (lambda at, distance: np.where(distance < 0.5, 0, -1) - effort(at), 1e-5),
        (lambda at, distance: np.where(distance < 0.5, 0, -1) - 5 * (at > 3), 1e-5),
        (lambda at, distance: np.where(distance < 0.5, 1, -1) - 5 * (at > 3), 1e-5),
        (lambda at, distance: np.where(distance < 0.5, 10, -1) - effort(at), 0.03),
    ],
    ids=["bonus", "effort", "wall", "bonus and wall", "bonus and effort"],
)
def test_samples_are_paid_as_the_env_would_pay_them(pay, error, unit):
    paths = wander(lambda at, distance, _: unit * pay(at, distance), episodes=15)
    buffer = filled(OnlineHERBuffer, *paths, reward_fn=own(lambda *goals: unit * sparse(*goals)), replay_k=2)
    at, distance, reward = sampled(buffer)
    assert reward / unit == pytest.approx(pay(at, distance), abs=error)


@pytest.mark.parametrize(
    "pay",
    [
        lambda at, distance, episode: (distance < 0.5) - 1 - 0.1 * distance,
        lambda at, distance, episode: (distance < 0.5) - 1 + 0.5 * (distance < 1),
        lambda at, distance, episode: (distance < 0.5) - 1 + 9 * (distance < 0.5) * ((distance < 0.5).cumsum() == 1),
        lambda at, distance, episode: (distance < (0.5 if episode < 10 else 0.2)) - 1.0,
        lambda at, distance, episode: (distance < (0.5 if episode < 10 else 1.0)) - 1.0,
    ],
    ids=["shaping", "a wider bonus", "a bonus for the first arrival", "a narrower tolerance", "a wider tolerance"],
)
def test_a_gap_that_follows_the_goal_is_refused_unless_the_function_is_the_users(pay):
    with pytest.raises(UsageError, match="disagree by an amount that depends on the goal"):
        filled(OnlineHERBuffer, *wander(pay, episodes=55), reward_fn=own(sparse))
    _, distance, reward = sampled(filled(OnlineHERBuffer, *wander(pay, episodes=55), replay_k=1))
    assert (reward == (distance < 0.5) - 1).all()


def test_a_function_that_replaces_the_envs_reward_pays_every_sample():
    found = outcomes(filled(OnlineHERBuffer, walk(range(4), costs=7.0)))
    assert (found[0, 1][0], found[0, 2][0], found[0, -9][0]) == (0, -1, -1)


def test_old_steps_are_paid_by_the_tolerance_of_today():
    tolerance = [0.5]
    paths = wander(lambda at, distance, _: (distance < 0.5) - 1.0, episodes=9)
    buffer = filled(OnlineHERBuffer, *paths, reward_fn=lambda a, d, _: (-dense(a, d) < tolerance[0]) - 1.0, replay_k=1)
    tolerance[0] = 0.1
    _, distance, reward = sampled(buffer)
    assert (reward == (distance < 0.1) - 1).all()


def describe(at, distance):
    return {"is_success": distance < 0.5, "gap": distance, "bonus": 9.0 * (distance < 0.5), "effort": effort(at)}


def with_infos(reward_fn):
    paths = [path | {"rewards": None} for path in wander(lambda *_: None, describe)]
    return filled(OnlineHERBuffer, *paths, reward_fn=reward_fn)


@pytest.mark.parametrize(
    ("key", "reward_fn"),
    [
        ("is_success", lambda achieved, desired, info: dense(achieved, desired) + info["is_success"]),
        ("gap", lambda achieved, desired, info: (info["gap"] < 0.5) - 1.0),
        ("gap", lambda achieved, desired, info: sparse(achieved, desired) - 0.1 * info["gap"]),
        ("bonus", lambda achieved, desired, info: dense(achieved, desired) + info["bonus"] - info["effort"]),
    ],
)
def test_a_reward_that_takes_the_goal_from_info_is_refused(key, reward_fn):
    with pytest.raises(UsageError, match=rf"reward_fn reads info\['{key}'\]"):
        with_infos(reward_fn)


def test_a_cost_in_info_is_not():
    at, distance, reward = sampled(with_infos(lambda a, d, info: sparse(a, d) - info["effort"]))
    assert reward == pytest.approx((distance < 0.5) - 1 - effort(at), abs=1e-5)


def test_a_terminal_function_that_takes_success_from_info_gives_way_to_the_played_endings():
    path = walk(range(4), 3, terminal=True, infos=[{"is_success": step == 2} for step in range(3)])
    found = outcomes(
        filled(OnlineHERBuffer, path, terminal_fn=lambda a, d, info: info["is_success"], strategy="episode")
    )
    assert all(terminal == (goal == position + 1) for (position, goal), (_, terminal) in found.items())


@pytest.mark.parametrize("env_ends", [False, True])
def test_recorded_endings_give_way_to_the_envs(env_ends):
    buffer = filled(OnlineHERBuffer, replay_k=1)
    demonstrations = [walk([0, 1, 2], 2, terminal=not env_ends)] * 9 + [walk([5, 6, 7], terminal=True)]
    buffer.add_demonstrations(demonstrations)
    buffer.add_path(walk([10, 11, 12], 12, terminal=env_ends))
    for (position, goal), (_, terminal) in outcomes(buffer).items():
        assert terminal == (env_ends and goal == position + 1)
