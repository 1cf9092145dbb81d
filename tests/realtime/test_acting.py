"""Acting in real time waits for nothing, and the env makes no move but for training."""

import gc
import re
import sys
import threading

import gymnasium
import numpy as np
import pytest

import goalrl
from goalrl import UsageError, rows
from goalrl.agents import DDPG
from goalrl.run.checkpoints import RunFolder
from goalrl.trees import map_leaves
from tests.agents.cameras import Spot
from tests.realtime.arms import LENGTH, Arm, Notes, demonstrations, stored, train


def test_the_env_is_made_once_and_moves_only_in_episodes_on_the_callers_thread(backend_name, tmp_path):
    made, notes, before = [], Notes(), (sys.getswitchinterval(), gc.get_threshold(), gc.get_freeze_count())

    def make():
        made.append(Arm())
        return made[-1]

    options = {"demonstrations": demonstrations(), "pretrain_updates": 2, "logger": notes, "backend": backend_name}
    run = train(make, steps=11 * LENGTH, logdir=tmp_path, updates_per_step=0.5, **options)
    (arm,) = made
    assert arm.calls == ["reset", *["step"] * LENGTH] * 11
    assert arm.threads == {threading.get_ident()}
    np.testing.assert_array_equal(stored(run.replay)[0][3 * LENGTH :], arm.actions)
    assert run.agent.updates <= 2 + 0.5 * run.steps
    assert {"realtime/control_rate", "realtime/late_steps", "realtime/weight_age"} <= notes.metrics.keys()
    assert (sys.getswitchinterval(), gc.get_threshold(), gc.get_freeze_count()) == before


@pytest.mark.parametrize("slow", ["update", "checkpoint", "logger", "callback"])
def test_the_env_goes_on_while_the_learner_is_stuck(slow, monkeypatch, tmp_path):
    is_stuck, has_gone_on, steps_meanwhile = threading.Event(), threading.Event(), []

    def before_step(arm):
        steps_meanwhile.extend([1] * is_stuck.is_set())
        if len(steps_meanwhile) > 2 * LENGTH:
            has_gone_on.set()

    def sticking(function):
        def stuck(*arguments):
            if arm.calls:
                is_stuck.set()
                assert has_gone_on.wait(60)
            return function(*arguments)

        return stuck

    arm = Arm(before_step)
    places = {"update": (DDPG, "start_update"), "checkpoint": (RunFolder, "save"), "logger": (Notes, "write")}
    if slow in places:
        monkeypatch.setattr(*places[slow], sticking(getattr(*places[slow])))
    callback = sticking(lambda state: True) if slow == "callback" else lambda state: has_gone_on.is_set()
    options = {"save_every": 0, "log_every_steps": 2, "warmup_steps": 0, "logger": Notes()}
    run = train(arm, logdir=tmp_path, callback=callback, **options)
    assert has_gone_on.is_set()
    assert run.steps == run.replay.n_transitions_stored == len(arm.actions)


def test_the_first_moves_follow_the_demonstrations():
    paths = demonstrations(count=10, act=lambda seen: (4 * (seen["desired_goal"] - seen["achieved_goal"])).clip(-1, 1))
    options = {"pretrain_updates": 300, "batch_size": 30, "learning_rate": 0.01, "hidden_sizes": (16,)}
    run = train(Arm(), demonstrations=paths, steps=5 * LENGTH, updates_per_step=1e-6, action_noise=0, **options)
    for path in run.replay.paths()[10:]:
        wanted = run.agent.actor.get_actions(path["observations"], deterministic=True)[0]
        np.testing.assert_allclose(path["actions"], wanted, atol=1e-5)
        assert wanted[0] @ (path["observations"]["desired_goal"] - path["observations"]["achieved_goal"])[0] > 0


def test_new_weights_and_settings_of_the_env_reach_the_acting_thread(backend_name):
    arm = Arm()

    def callback(state):
        saved = state.agent.actor.save()
        state.agent.actor.load(saved | {"weights": map_leaves(np.zeros_like, saved["weights"])})
        state.set_env_attr("pause", 0.002)
        return state.steps > 5000 or not arm.commands[-1].any()

    options = {"demonstrations": demonstrations(), "pretrain_updates": 2, "action_noise": 0, "updates_per_step": 1e-6}
    train(arm, callback=callback, backend=backend_name, **options)
    assert (arm.commands[0].any(), arm.commands[-1].any(), arm.pause) == (True, False, 0.002)


def test_a_curriculum_may_change_the_reward_but_the_reward_may_not_read_the_env():
    class Narrowing(Arm):
        tolerance = 3.0

        def compute_reward(self, achieved_goal, desired_goal, info):
            return (np.linalg.norm(achieved_goal - desired_goal, axis=-1) < self.tolerance) - 1.0

        def step(self, action):
            seen, _, *rest = super().step(action)
            return seen, self.compute_reward(seen["achieved_goal"], seen["desired_goal"], {}), *rest[:2], {}

    def curriculum(state):
        state.set_env_attr("tolerance", 0.01 if state.steps > 40 else 3.0)
        with pytest.raises(UsageError, match="an attribute 'nothing'"):
            state.set_env_attr("nothing", 0)

    with pytest.warns(UserWarning, match="does not say when it succeeds"):
        assert train(arm := Narrowing(), steps=60, callback=curriculum).steps == 60
    assert arm.tolerance == 0.01

    class Peeking(Arm):
        def compute_reward(self, achieved_goal, desired_goal, info):
            return self.unwrapped.compute_reward(achieved_goal, self.unwrapped._goal)

    with pytest.raises(UsageError, match="reads the live env"):
        train(Peeking(), steps=5000)


def test_a_fault_of_the_learner_stops_the_env():
    def callback(state):
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        train(arm := Arm(), callback=callback, steps=5000)
    assert len(arm.actions) < 5000


def test_the_progress_line_tells_the_pace(capsys):
    train(Arm(), steps=LENGTH, progress=True)
    assert re.search(r"\d Hz  \d late  weights [\d.]+ s old", capsys.readouterr().err)


class Doubled(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


class ShowsTheWay(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        wide = gymnasium.spaces.Box(-2, 2, (4,))
        self.observation_space = gymnasium.spaces.Dict({**env.observation_space, "observation": wide})

    def observation(self, seen):
        return seen | {"observation": np.append(seen["observation"], seen["desired_goal"] - seen["achieved_goal"])}


def test_a_wrapper_that_changes_the_reward_is_found_on_the_steps_taken():
    with pytest.raises(UsageError, match="The wrapper Doubled changes the reward"):
        train(Doubled(Arm()), steps=5000)


@pytest.mark.parametrize("shown", [0, 10])
def test_numbers_that_show_the_goal_are_left_out(shown):
    paths = demonstrations(ShowsTheWay(Arm(pause=0)), shown) or None
    run = train(ShowsTheWay(Arm()), demonstrations=paths, pretrain_updates=0, steps=0 if shown else 11 * LENGTH)
    assert np.count_nonzero(run.agent.actor.inputs.normalizer.floor > 1e9) == 2


def test_demonstrations_in_other_units_are_found_on_the_steps_taken():
    paths = demonstrations()
    for seen in (seen for path in paths for seen in (path["observations"][0], *path["next_observations"])):
        seen |= {key: value / 1000 for key, value in seen.items()}
    with pytest.raises(UsageError, match="other units"):
        train(Arm(), demonstrations=paths, pretrain_updates=0, steps=5000)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"envs": 2}, "one env"),
        ({"workers": 1}, "one env"),
        ({"algo": "ppo"}, "must wait for its updates"),
        ({"target_success": 0.9}, "needs one"),
        ({"eval_env": None}, "give a simulator"),
    ],
)
def test_what_cannot_be_done_is_refused_before_any_move(settings, message):
    arm = Arm()
    with pytest.raises(UsageError, match=message):
        goalrl.train(arm, realtime=True, **{name: value or arm for name, value in settings.items()})
    assert not arm.calls


def test_a_vector_env_is_refused():
    with pytest.raises(UsageError, match="not a vector env"):
        train(gymnasium.vector.SyncVectorEnv([Arm]))


def test_a_simulator_may_be_evaluated(tmp_path):
    train(Arm(), steps=LENGTH, eval_env="goalrl/PointReach-v0", eval_episodes=1, logdir=tmp_path)
    assert (tmp_path / "best").is_dir()


def test_a_state_estimator_is_compiled_before_it_acts(monkeypatch):
    run = train(Spot(), steps=0, privileged_keys=("achieved_goal", "side"), fused=False)
    actor, env = run.agent.live_actor(), Spot()
    seen = rows.to_columns(env.observation_space, env.reset(seed=0)[0], "") | {"is_first": np.True_}
    for _ in range(2):  # Each of the two copies.
        actor.offer_weights()
        with monkeypatch.context() as patch:
            patch.delattr("goalrl.networks.network.Compiled")
            for _ in range(12):
                actions = actor.policy(actor.init_policy(1), {key: one[None] for key, one in seen.items()})[1]
                assert env.action_space.contains(actions["action"][0])


def test_an_encoder_that_cannot_be_copied_is_refused_by_name():
    lock = threading.Lock()
    with pytest.raises(UsageError, match=r"The encoder cannot be copied.*lock"):
        train(Spot(), encoder=lambda images: lock and images[:, 0, 0], fused=False)
