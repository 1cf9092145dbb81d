"""Goals of several objects: finding the parts, hindsight for one of them, and the order in which they are reached."""

import functools
import pickle

import gymnasium
import numpy as np
import pytest

import goalrl
from benchmarks.pucks import NEAR, Pucks
from benchmarks.tasks import TASKS
from goalrl.envs import GymEnv
from goalrl.goals.equality import Equality
from goalrl.goals.finding import find_parts
from goalrl.goals.grouping import Motion, Steps
from goalrl.networks.goal_stages import EqualGoals, PartByPart
from goalrl.torch import ContinuousMLPPolicy
from tests.outputs.onnx_files import assert_acts_alike
from tests.training.small import same_weights, train

COLUMNS = ["achieved_goal", "observation"]


def play(env, count, limit=100, noise=0.0):
    """Sticky random actions."""
    random, rows, episode, age = np.random.default_rng(0), [], 0, 0
    env.action_space.seed(0)

    def numbers(seen):
        flat = np.concatenate([np.ravel(seen[name]) for name in COLUMNS])
        return flat + noise * random.normal(size=len(flat))

    seen, action = env.reset(seed=0)[0], env.action_space.sample()
    before = numbers(seen)
    for _ in range(count):
        action = action if random.random() < 0.6 else env.action_space.sample()
        seen, _, has_ended, _, _ = env.step(action)
        after = numbers(seen)
        rows.append((before, after - before, np.ravel(seen["desired_goal"]), np.ravel(action), age, episode))
        before, age = after, age + 1
        if has_ended or age == limit:
            before, age, episode = numbers(env.reset()[0]), 0, episode + 1
    return Steps(*map(np.array, zip(*rows, strict=True)))


def parts_of(env, count=2500, **options):
    def is_met(achieved, desired):
        return env.compute_reward(achieved, desired, {}) == 0

    return find_parts(play(env, count, **options), COLUMNS, is_met, are_expected=False)


def members(parts):
    return sorted(np.flatnonzero(each).tolist() for each in parts.members)


def as_batch(seen):
    return {key: value[None] for key, value in seen.items()}


@functools.cache
def two_pucks():
    return parts_of(Pucks(2))


def test_three_shuffled_pucks_are_found_and_share_one_slot():
    env = Pucks(3, "shuffled")
    parts = parts_of(env, 4000)
    assert members(parts) == sorted(np.sort(env.goal_order.argsort().reshape(3, 2)).tolist())
    assert 1 / parts.precision == pytest.approx(NEAR, rel=0.01)
    pucks = [env.goal_order[each][0] // 2 for each in parts.members]
    for part, puck in enumerate(pucks):
        shown = parts.view(np.array([part]), np.ones((1, 3), bool), as_batch(env.observe()))
        pair, swapped = np.array([pucks[0], puck]), Pucks(3, "shuffled")
        swapped.discs = env.discs.copy()
        swapped.discs[1 + pair] = env.discs[1 + pair[::-1]]
        for name in COLUMNS:
            assert shown[name][0] == pytest.approx(swapped.observe()[name])
        assert env.as_places(shown["desired_goal"][0])[pucks[0]] == pytest.approx(env.marks[puck])


def test_a_puck_shows_to_the_network_only_once_it_is_in_place():
    seen = as_batch(Pucks(2).observe())
    finger, _, second, _, offset = seen["observation"].reshape(5, 2)
    shown = two_pucks().view(np.array([1]), np.zeros((1, 2), bool), seen)
    assert shown["observation"].reshape(5, 2) == pytest.approx(np.array([finger, second, second, offset, offset]))
    assert shown["desired_goal"][0] == pytest.approx([*seen["desired_goal"][0, 2:], *(second + NEAR)], abs=1e-3)


def test_noisy_sensors_hide_no_part():
    assert members(parts_of(Pucks(2), 5000, noise=0.001)) == [[0, 1], [2, 3]]


@pytest.mark.parametrize("name", ["push", "momentum", "rooms", "key", "car"])
def test_one_object_or_a_walker_is_not_split(name):
    assert parts_of(TASKS[name](), 1500, limit=TASKS[name].limit) is None


class Tower(Pucks):
    """The first puck drops as an episode begins, and is to lie on the second. One distance judges both."""

    def as_goal(self, places):
        heights = [0.06, 0.02] if places is self.marks else [0.02 + 0.02 * max(2 - self.age, 0), 0.02]
        return np.column_stack([places[[0, 0]] if places is self.marks else places, heights]).ravel()

    def observe(self):
        before, self.before = getattr(self, "before", self.discs), self.discs
        seen = super().observe()
        seen["achieved_goal"][2::3] += 0.02 * np.linalg.norm(self.discs - before, axis=1)[1:] * (self.age > 0)
        return seen

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (np.linalg.norm(achieved_goal - desired_goal, axis=-1) < 0.05) - 1.0


def test_a_tower_is_built_from_its_base_and_each_part_gets_a_share_of_the_tolerance():
    env = Tower(2)
    parts = parts_of(env)
    assert members(parts) == [[0, 1, 2], [3, 4, 5]]
    assert 1 / parts.precision == pytest.approx(0.05 / 2**0.5, rel=0.02)
    seen = as_batch(env.observe())
    seen["achieved_goal"][0] = seen["desired_goal"][0] + [0.05, 0, -0.04, 0.3, 0, 0]
    assert PartByPart(parts, 50).step(seen, {}, None)[1]["part"] == 1


class Homing(Pucks):
    """The finger has a mark too, which comes first in the goal."""

    def as_goal(self, places):
        return np.concatenate([np.zeros(2) if places is self.marks else self.discs[0], places.ravel()])

    def as_places(self, goal):
        return goal.reshape(-1, 2)


def test_the_agents_own_place_comes_last():
    env = Homing(2)
    parts = parts_of(env, 4000)
    assert members(parts) == [[0, 1], [2, 3], [4, 5]]
    stage, seen = PartByPart(parts, 50), as_batch(env.observe())
    for gaps, first in (([0.05, 0, 0.3, 0, 0, 0], 2), ([0.05, 0, 0, 0, 0, 0], 0)):
        seen["achieved_goal"] = seen["desired_goal"] + gaps
        assert parts.members[stage.step(seen, {}, None)[1]["part"][0], first]


def test_the_stage_stays_until_a_part_is_met_or_stuck_and_mends_what_was_knocked():
    stage, memory, seen = PartByPart(two_pucks(), 40), {}, as_batch(Pucks(2).observe())

    def parts_in_hand(first, second, steps):
        nonlocal memory
        seen["achieved_goal"] = seen["desired_goal"] + [first, 0, second, 0]
        return [int((memory := stage.step(seen, memory, None)[1])["part"][0]) for _ in range(steps)]

    assert parts_in_hand(0.1, 0.2, 1) + parts_in_hand(0.1, 0.05, 1) == [0, 0]
    assert parts_in_hand(0.03, 0.2, 1) + parts_in_hand(0.01, 0.2, 3) == [0, 0, 0, 1]
    assert parts_in_hand(0.1, 0.2, 20) == [1] * 19 + [0]
    assert parts_in_hand(0, 0.2, 3) + parts_in_hand(0.1, 0, 3) == [0, 0, 1, 1, 1, 0]


def pucks_run(layout="flat", **settings):
    return train(lambda: Pucks(2, layout), **{"steps": 1610, "warmup_steps": 1600, "eval_every": None} | settings)


def test_hindsight_pays_for_one_part_and_charges_for_knocking_another():
    run = pucks_run()
    assert run.agent.discount == 0.95
    batch = run.replay.sample(20_000)
    misses = np.linalg.norm(batch["achieved_goal"][:, 1, :2] - batch["desired_goal"][:, 0, :2], axis=1)
    rewards = batch["reward"][:, 1]
    assert set(np.unique(rewards % -5)) == {0, -1}
    assert np.array_equal(rewards % -5 == 0, misses < NEAR)
    assert not batch["is_terminal"].any()

    env, buffer = Pucks(2), run.replay
    buffer.clear()
    env.discs, env.marks = np.array([[0, 0], [0.05, 0], [0.3, 0.3]]), np.array([[0.03, 0], [-0.3, 0]])
    before, action = env.observe(), np.array([1, 0], np.float32)
    buffer.add_transition(observation=before, action=action, next_observation=env.step(action)[0], terminal=False)
    batch = buffer.sample(200)
    is_for_second = batch["achieved_goal"][:, 0, 0] == 0.3
    assert 0 < is_for_second.mean() < 0.3
    assert np.array_equal(batch["reward"][:, 1] <= -5, is_for_second)


def test_a_run_with_a_dict_goal_is_split_stored_and_resumed(tmp_path):
    options = {"layout": "named", "check": False}
    whole = pucks_run(**options, steps=1705, updates_per_step=0.2)
    pucks_run(**options, steps=1700, updates_per_step=0.2, logdir=tmp_path)
    resumed = pucks_run(**options, steps=1705, updates_per_step=0.2, logdir=tmp_path)
    assert whole.policy.stages.names == ["PartByPart"]
    assert same_weights(whole.agent.actor, resumed.agent.actor)
    seen = Pucks(2, "named").observe()
    action = resumed.policy.get_action(seen, deterministic=True)[0]
    for policy in (goalrl.load_policy(tmp_path), pickle.loads(pickle.dumps(resumed.policy))):
        assert policy.get_action(seen, deterministic=True)[0] == pytest.approx(action, abs=1e-6)
    assert resumed.agent.get_value([seen]).shape == (1, 1)


class Named(gymnasium.ObservationWrapper):
    """Shows goals of two numbers as Dicts."""

    def __init__(self, env):
        super().__init__(env)
        number = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float64)
        goal = gymnasium.spaces.Dict(x=number, y=number)
        self.observation_space = gymnasium.spaces.Dict(
            dict(env.observation_space, achieved_goal=goal, desired_goal=goal)
        )

    def observation(self, seen):
        return seen | {key: {"x": seen[key][:1], "y": seen[key][1:]} for key in ("achieved_goal", "desired_goal")}

    def compute_reward(self, achieved_goal, desired_goal, info):
        goals = (np.concatenate([goal["x"], goal["y"]], axis=-1) for goal in (achieved_goal, desired_goal))
        return self.env.compute_reward(*goals, info)


@pytest.mark.parametrize(("name", "settings"), [("push", {}), ("momentum", {}), ("detour", {"planning": True})])
def test_a_dict_goal_trains_as_the_same_numbers_in_one_array_do(name, settings):
    settings = {"steps": 320, "warmup_steps": 300, "max_episode_length": 50, "focus": 0, "eval_every": None, **settings}
    flat, named = train(TASKS[name], **settings), train(lambda: Named(TASKS[name]()), **settings)
    assert named.agent.planning == flat.agent.planning
    assert same_weights(flat.policy, named.policy)
    seen = TASKS[name]().observe()
    waypoint = named.policy.waypoint(Named(TASKS[name]()).observation(seen))
    assert np.concatenate([waypoint["x"], waypoint["y"]]) == pytest.approx(flat.policy.waypoint(seen))


def test_both_stages_are_exported():
    env, policy = Pucks(2), ContinuousMLPPolicy(GymEnv(Pucks(2)).spec, hidden_sizes=(8,))
    policy.stages.put(EqualGoals(Equality(np.array([0.3, 0, 0, 0]), np.array([[False, False, True, True]]))))
    policy.stages.put(PartByPart(two_pucks(), 40))

    def observe(step):
        starts = [env.reset(seed=seed)[0] for seed in range(3)]
        return [seen | {"achieved_goal": seen["desired_goal"] + [0.07 * (step < 2), 0, 0.1, 0]} for seen in starts]

    assert_acts_alike(policy, steps=10, observe=observe)
    assert policy.stages.memory["PartByPart"]["part"].tolist() == [1, 1, 1]


def test_the_switch_keeps_the_goal_whole():
    assert not pucks_run(split_goals=False).policy.stages


def test_looking_for_parts_changes_nothing_of_a_run_with_one_object():
    settings = {"steps": 620, "warmup_steps": 600, "max_episode_length": 50, "eval_every": None}
    plain = train(TASKS["push"], **settings, split_goals=False, equal_goals=False)
    assert same_weights(train(TASKS["push"], **settings).policy, plain.policy)


class Exacting(Pucks):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return super().compute_reward(4 * achieved_goal, 4 * desired_goal, info)


def test_a_warm_start_takes_the_tolerance_of_its_own_reward(tmp_path):
    pucks_run(logdir=tmp_path)
    run = train(Exacting, from_checkpoint=tmp_path, eval_every=None)
    assert 1 / run.policy.stages["PartByPart"].parts.precision == pytest.approx(NEAR / 4, rel=0.01)


def test_an_object_that_play_favours_hides_no_other():
    episodes, ages = np.divmod(np.arange(60 * 20), 20)
    is_moved = np.column_stack([episodes >= 4, episodes < 10])
    is_its_turn = ages[:, None] == np.where(episodes[:, None] % 2, [5, 15], [15, 5])
    changes = np.repeat(is_moved & is_its_turn, 2, axis=1) * 0.1
    goals = np.random.default_rng(0).uniform(-1, 1, changes.shape)
    motion = Motion(Steps(goals, changes, goals, changes, ages, episodes))
    assert motion.groups(are_expected=False).tolist() == [[1, 1, 0, 0], [0, 0, 1, 1]]


def test_a_split_policy_is_not_warm_started_under_a_planner(tmp_path):
    pucks_run(logdir=tmp_path)
    with pytest.raises(goalrl.UsageError, match="part by part"):
        train(Pucks, from_checkpoint=tmp_path, planning=True)
