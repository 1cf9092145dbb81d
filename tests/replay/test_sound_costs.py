"""Sound envs whose rewards only seem to depend on the goal: none is refused, and each is paid rightly."""

import numpy as np
import pytest

from goalrl.replay import HERReplayBuffer, OnlineHERBuffer
from tests.replay.corridor import filled, reached, sparse, walk


def compute_reward(achieved, desired, info):
    return sparse(achieved, desired)


def sampled(buffer):
    batch = buffer.sample(3000)
    at = batch["achieved_goal"][:, 1, 0]
    return at, np.abs(at - batch["desired_goal"][:, 0, 0]) < 0.5, batch["reward"][:, 1]


@pytest.mark.parametrize("success", [0, 10])
@pytest.mark.parametrize("seed", range(3))
def test_a_noisy_sensor_is_no_changed_tolerance_and_its_flips_are_no_costs(seed, success):
    generator, paths = np.random.default_rng(seed), []
    for _ in range(30):
        true = generator.uniform(-1, 1, 21).cumsum()
        rewards = np.where(np.abs(true[1:] - 1) < 0.5, success, -1)
        paths.append(walk(true + generator.normal(0, 0.1, 21), 1) | {"rewards": rewards})
    _, met, reward = sampled(filled(OnlineHERBuffer, *paths, reward_fn=compute_reward, replay_k=2))
    assert (reward == np.where(met, success, -1)).all()


def test_an_arrival_that_noise_hides_is_no_crash():
    generator, paths = np.random.default_rng(0), []
    for _ in range(150):
        true = 0.1 * np.arange(-10, 0) + generator.uniform(0, 0.1)
        true = true[: np.argmax(true > -0.5) + 1]
        rewards = (true[1:] > -0.5) - 1.0
        paths.append(walk(true + generator.normal(0, 0.05, len(true)), 0, terminal=True) | {"rewards": rewards})
    batch = filled(OnlineHERBuffer, *paths, reward_fn=compute_reward, capacity=400, replay_k=1).sample(1000)
    assert batch["is_terminal"].any() and not np.any(batch.get("is_crash"))


def test_a_cost_on_actions_stays_one_when_a_skilled_policy_rests_at_its_goal():
    generator, paths, costs = np.random.default_rng(0), [], {}
    for episode in range(110):
        if episode < 15:
            at, cost = generator.uniform(-9, 9, 21), generator.normal(-0.33, 0.07, 20)
        else:
            at = np.append(np.linspace(-9, -1, 9), np.zeros(12)) + generator.uniform(-0.3, 0.3, 21)
            cost = np.where(np.abs(at[1:]) < 0.5, -generator.uniform(0, 0.3, 20), -1.0)
        paths.append(walk(at, 0, costs=cost))
        costs |= dict(zip(at[1:], cost, strict=True))
    at, met, reward = sampled(filled(OnlineHERBuffer, *paths, reward_fn=compute_reward))
    assert reward == pytest.approx(met - 1.0 + [costs[each] for each in at], abs=1e-5)


def test_costs_as_large_as_a_flip_are_kept():
    def cost(at):
        return -(np.floor(1e3 * at) % 3)

    routes = np.random.default_rng(0).uniform(-2, 2, (15, 21))
    paths = [walk(at, 0, costs=cost(at[1:])) for at in routes]
    at, met, reward = sampled(filled(OnlineHERBuffer, *paths, reward_fn=compute_reward))
    assert (reward == met - 1.0 + cost(at)).all()


def test_a_cost_on_time_stays_one_when_every_step_comes_nearer():
    generator, costs = np.random.default_rng(0), -0.01 * np.arange(20)
    routes = [*generator.uniform(-9, 9, (15, 21)), *[np.linspace(-20, 0, 21)] * 90]
    buffer = filled(OnlineHERBuffer, *(walk(at, 0, costs=costs) for at in routes), reward_fn=compute_reward)
    at, met, reward = sampled(buffer)
    skilled = at == at.round()
    assert reward[skilled] == pytest.approx((met - 1.0 - 0.01 * (at + 19))[skilled], abs=1e-5)


@pytest.mark.parametrize("share_at_rest", [0, 0.2])
def test_success_may_also_need_a_standstill_that_info_tells(share_at_rest):
    def at_rest(achieved, desired, info):
        return (reached(achieved, desired) & (info["speed"] < 0.1)) - 1.0

    generator, paths = np.random.default_rng(0), []
    for at in generator.uniform(-3, 3, (30, 21)):
        speeds = np.where(generator.random(20) < share_at_rest, 0.0, 1.0)
        steps = zip(speeds, np.abs(at[1:]) < 0.5, strict=True)
        infos = [{"speed": speed, "is_success": is_near and not speed} for speed, is_near in steps]
        paths.append(walk(at, 0, reward_fn=at_rest, infos=infos))
    _, met, reward = sampled(filled(OnlineHERBuffer, *paths, reward_fn=at_rest))
    assert np.mean(reward[met] == 0) == pytest.approx(share_at_rest, abs=0.08)


def test_demonstrations_are_paid_the_envs_bonus_and_its_cost_of_a_step():
    buffer = filled(OnlineHERBuffer, reward_fn=compute_reward, replay_k=1)
    buffer.add_demonstrations([walk([20, 21, 22, 23], 23)] * 20)
    for at in np.random.default_rng(0).uniform(-3, 3, (10, 21)):
        buffer.add_path(walk(at, 0) | {"rewards": np.where(np.abs(at[1:]) < 0.5, 10, -2)})
    _, met, reward = sampled(buffer)
    assert (reward == np.where(met, 10, -2)).all()


def test_a_function_that_replaces_the_envs_reward_also_pays_the_steps_that_are_copied_on_insertion():
    _, met, reward = sampled(filled(HERReplayBuffer, walk(range(9), costs=7.0), replay_k=1))
    assert (reward == met - 1.0).all()
