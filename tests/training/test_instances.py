"""Which envs a run has, who steps and closes each, and which one scores hindsight."""

import json
import pickle
import threading
import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

import goalrl
from goalrl.envs import GymEnv
from goalrl.envs.instances.making import make_env
from goalrl.replay import OnlineHERBuffer
from tests.training.small import same_weights
from tests.training.walkers import Walker, assert_steps_are_real, evaluated_steps, is_near, sampled_steps, train

pytestmark = pytest.mark.filterwarnings("ignore:.*(declares no time limit|has no time limit)")
ROUTES = {"function": lambda kind: kind, "object": lambda kind: kind(), "same object": lambda kind: constant(kind())}
routes = pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)


def constant(env):
    return lambda: env


def own_buffer(env):
    spec = goalrl.EnvSpec(env.observation_space, env.action_space)
    return OnlineHERBuffer(spec, 200, 4, env.compute_reward)


class Fenced(Walker):
    def compute_reward(self, achieved, desired, info):
        return is_near(achieved, desired) - 1.0 - 3.0 * (self.spot[1] > 0.45)


def assert_fence_costs_stay(run):
    _, after = sampled_steps(run)
    fenced, is_met = after["achieved_goal"][:, 1] > 0.45, is_near(after["achieved_goal"], after["desired_goal"])
    assert fenced.any()
    np.testing.assert_array_equal(after["reward"], is_met - 1 - 3 * fenced)


@routes
def test_a_cost_read_from_the_live_env_stays_with_the_step_that_paid_it(route):
    assert_fence_costs_stay(train(route(Fenced), steps=96, warmup_steps=95, eval_every=10))


def test_the_checker_finds_that_cost():
    report = goalrl.check_env(Fenced, episodes=10)
    assert report.ok
    assert "compute_reward reads the live env" in report.notes[0]


@routes
@pytest.mark.parametrize(
    "reward",
    [
        lambda self, achieved, desired, info: is_near(achieved, self.target) - 1.0,
        lambda self, achieved, desired, info: is_near(self.spot, desired) - 1.0,
        lambda self, achieved, desired, info: is_near(achieved, desired) - 0.1 * self.age,
    ],
    ids=["goal", "position", "clock"],
)
def test_a_reward_that_cannot_do_without_the_live_env_is_refused(route, reward):
    kind = type("Live", (Walker,), {"compute_reward": reward})
    assert "reads the live env" in goalrl.check_env(route(kind)).problems[0]
    with pytest.raises(goalrl.UsageError, match=r"reads the live env.*into info"):
        train(route(kind))


def test_a_late_reading_is_refused_where_only_the_live_env_can_score():
    class Tiring(Walker):
        total = 0

        def step(self, action):
            self.total += 1
            return super().step(action)

        def compute_reward(self, achieved, desired, info):
            return is_near(achieved, desired) - 1.0 - max(0, self.total - 45)

    env = Tiring()
    with pytest.raises(goalrl.UsageError, match="reward function reads the live env"):
        train(env, replay=own_buffer(env))
    assert env.total > 45


def test_a_reward_that_asks_the_simulator_is_scored_on_an_env_of_its_own():
    class Simulator:
        def __reduce__(self):
            raise TypeError("A simulator cannot be copied")

    class Simulated(Fenced):
        spot = property(lambda self: self.simulator.spot, lambda self, spot: setattr(self.simulator, "spot", spot))

        def __init__(self):
            super().__init__()
            self.simulator = Simulator()

    assert_fence_costs_stay(train(Simulated, steps=96, warmup_steps=95, eval_every=10))


def test_a_noisy_reward_is_not_taken_for_a_live_one():
    class Noisy(Walker):
        def compute_reward(self, achieved, desired, info):
            return is_near(achieved, desired) + np.random.normal(size=np.shape(achieved)[:-1])

    with warnings.catch_warnings(action="ignore"):
        assert train(Noisy).steps == 48


class Restless(Walker):
    def compute_terminated(self, achieved, desired, info):
        if np.any(is_near(achieved, desired)):
            self.target = self.np_random.uniform(-0.3, 0.3, 2)
        return np.zeros(np.shape(achieved)[:-1], bool)


@pytest.mark.parametrize("settings", [{}, {"check": False}, {"given": True}])
def test_relabelling_never_changes_the_env(settings):
    env, goals = Restless(), []
    functions = {"reward_fn": GymEnv(env).compute_reward} if "given" in settings else settings
    train(env, warmup_steps=10, callback=lambda state: goals.append(tuple(env.target)), **functions)
    assert len(set(goals)) == 6


def test_a_buffer_whose_function_changes_the_env_is_refused():
    env = Restless()
    with pytest.raises(goalrl.UsageError, match="changes what the env does"):
        train(env, replay=own_buffer(env))


@pytest.fixture
def shared():
    """An env whose instances are all handles on one simulator."""

    class Handle(Walker):
        world = {"is_open": True}  # noqa: RUF012
        spot = property(lambda self: self.world["spot"], lambda self, spot: self.world.update(spot=spot))

        def step(self, action):
            assert self.world["is_open"]
            return super().step(action)

        def close(self):
            self.world["is_open"] = False

    return Handle


@pytest.mark.parametrize("route", ROUTES)
def test_copies_that_share_a_simulator_take_turns(shared, route, tmp_path):
    assert_steps_are_real(train(ROUTES[route](shared), eval_every=10, logdir=tmp_path))
    assert evaluated_steps(tmp_path) == [15, 23, 31, 40, 48]
    assert shared.world["is_open"] == (route != "function")


@pytest.mark.filterwarnings("ignore:reset ignores its seed")
@routes
def test_an_env_that_never_repeats_is_not_trusted_to_stand_alone(shared, route, tmp_path):
    shared.reset = lambda self, **_: Walker.reset(self)
    assert_steps_are_real(train(route(shared), eval_every=20, logdir=tmp_path))
    assert evaluated_steps(tmp_path) == [23, 40, 48]


def test_an_eval_env_on_the_same_simulator_waits_its_turn(shared, tmp_path):
    assert_steps_are_real(train(shared(), eval_env=shared, eval_every=20, logdir=tmp_path))
    assert evaluated_steps(tmp_path) == [23, 40, 48]
    assert shared.world["is_open"]


@routes
def test_one_simulator_cannot_be_two_envs(shared, route):
    with pytest.raises(goalrl.UsageError, match=r"envs=2 needs.*share a simulator"):
        train(route(shared), envs=2)


def test_sharing_shows_in_an_episode_of_one_step(shared):
    with pytest.raises(goalrl.UsageError, match="share a simulator"):
        train(shared, envs=2, max_episode_length=1)


def test_a_vector_env_on_one_simulator_is_not_disturbed_by_evaluation(shared):
    with pytest.warns(UserWarning, match="no evaluations.*share a simulator"):
        assert_steps_are_real(train(SyncVectorEnv([shared]), eval_every=10))
    assert shared.world["is_open"]
    with pytest.raises(goalrl.UsageError, match="share a simulator"):
        train(SyncVectorEnv([shared, shared]))


def test_envs_that_share_only_the_global_generator_run_side_by_side():
    class Global(Walker):
        def reset(self, *, seed=None, options=None):
            np.random.seed(seed)
            return super().reset(seed=seed)

        def look(self):
            return {**super().look(), "observation": np.random.random(2)}

    assert train(Global, envs=2).steps == 48


@pytest.fixture
def robot():
    class Robot(Walker):
        attempts, is_connected = 0, False

        def __init__(self):
            Robot.attempts += 1
            if Robot.is_connected:
                raise OSError("The port is busy")
            super().__init__()
            Robot.is_connected, self.lock = True, threading.Lock()

        def close(self):
            Robot.is_connected = False

    gymnasium.register("OnlyRobot-v0", Robot)
    yield Robot
    del gymnasium.registry["OnlyRobot-v0"]


def test_without_evaluations_one_env_is_built(robot):
    assert_steps_are_real(train("OnlyRobot-v0", eval_every=None))
    assert (robot.attempts, robot.is_connected) == (1, False)


@pytest.mark.parametrize("as_object", [False, True])
def test_an_env_that_can_exist_once_is_evaluated_between_episodes(robot, as_object, tmp_path):
    settings = {"warmup_steps": 30}
    run = train(robot() if as_object else "OnlyRobot-v0", eval_every=20, logdir=tmp_path, **settings)
    assert evaluated_steps(tmp_path) == [23, 40, 48]
    assert robot.is_connected == as_object
    assert same_weights(run.policy, train(Walker, eval_every=None, **settings).policy)


def test_the_training_env_may_be_named_as_eval_env(tmp_path):
    env = Walker()
    assert_steps_are_real(train(env, eval_env=env, eval_every=20, logdir=tmp_path))
    assert evaluated_steps(tmp_path) == [23, 40, 48]


def test_an_env_that_its_constructor_draws_repeats_under_the_seed():
    def make():
        return Walker(np.random.random())

    assert same_weights(*(train(make, eval_every=every).policy for every in (None, 20)))


@pytest.mark.parametrize(
    ("env", "settings"), [(Walker, {"envs": 2}), (Walker(), {"envs": 2}), (lambda: AsyncVectorEnv([Walker] * 2), {})]
)
def test_a_callback_sets_an_attribute_on_every_env(env, settings, tmp_path):
    def widen(state):
        if state.steps == 2:
            state.set_env_attr("tolerance", 99.0)

    run = train(env, callback=widen, logdir=tmp_path, replay_k=1, **settings)
    lines = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert [line["eval/mean_return"] for line in lines if "eval/mean_return" in line] == [0]
    _, after = sampled_steps(run)
    assert (after["reward"] == 0).mean() > 0.9 > is_near(after["achieved_goal"], after["desired_goal"]).mean() + 0.3


def test_hindsight_follows_what_a_callback_assigns_to_the_env():
    env = Walker()
    run = train(env, callback=lambda state: setattr(env, "tolerance", 99.0), replay_k=10**9)
    _, after = sampled_steps(run)
    assert (after["reward"] == 0).mean() > 0.9 > is_near(after["achieved_goal"], after["desired_goal"]).mean() + 0.3


@pytest.mark.filterwarnings("ignore:.*(precision lowered|WARN)")
def test_a_pybullet_env_with_contacts_is_rebuilt_with_its_threshold():
    env = make_env("PandaPush-v3", max_episode_length=4)
    env.unwrapped.task.distance_threshold = 9.0
    _, after = sampled_steps(train(env, envs=2, steps=8))
    assert (after["reward"] == 0).all()
    env.close()


@pytest.mark.parametrize("route", ["id", "function", "object"])
@pytest.mark.filterwarnings("ignore:.*(precision lowered|WARN)")
def test_pybullet_stores_only_real_steps(route, tmp_path):
    name, settings = "PandaReach-v3", {"max_episode_length": 6}
    users = make_env(name, **settings)
    source = {"id": name, "function": lambda: gymnasium.make(name), "object": users}[route]
    run = train(source, envs=2, steps=24, warmup_steps=23, eval_every=8, logdir=tmp_path, replay_k=1, **settings)
    assert len(evaluated_steps(tmp_path)) == 3
    pickle.dumps(run.replay)

    # The arm always starts alike, so the stored actions must lead the user's env along the stored places.
    before, after = sampled_steps(run)
    places, next_places = before["achieved_goal"], after["achieved_goal"]
    starts = np.flatnonzero(np.abs(places - users.reset(seed=0)[0]["achieved_goal"]).max(axis=1) < 1e-6)
    followed = set()
    for row in starts[np.unique(next_places[starts], axis=0, return_index=True)[1]]:
        users.reset(seed=0)
        while row is not None:
            np.testing.assert_allclose(
                users.step(before["action"][row])[0]["achieved_goal"], next_places[row], atol=1e-4
            )
            followed.add(next_places[row].tobytes())
            row = next(iter(np.flatnonzero((places == next_places[row]).all(axis=1))), None)
    assert len(followed) == 24
    users.close()
