import collections
import dataclasses
import math
import threading
import types

import numpy as np
import pytest

from goalrl.errors import UsageError
from goalrl.run import LoopArgs, latest_checkpoint, row_spaces, train_loop
from goalrl.run.args import as_loop_args
from goalrl.run.logging.metrics import Averages, EpisodeTracker
from goalrl.run.protocols import Round
from goalrl.spaces.infos import Infos
from tests.run.parts import CountingEnv, ListLogger, ListReplay, NoisyAgent, run


class CheckingAgent(NoisyAgent):
    def __init__(self):
        super().__init__()
        self.obs_space, self.act_space = row_spaces(CountingEnv())

    def init_policy(self, batch_size):
        return np.zeros(batch_size)

    def policy(self, carry, obs, mode="train"):
        assert obs.keys() == self.obs_space.keys()
        for key, space in self.obs_space.items():
            assert (obs[key].shape, obs[key].dtype) == ((4, *space.shape), space.dtype)
        np.testing.assert_array_equal(obs["count"], np.where(obs["is_first"], 0, carry + 1))
        return obs["count"], *super().policy(carry, obs)[1:]

    def train(self, carry, batch):
        assert batch.keys() == {*self.obs_space, *self.act_space, "stepid"}
        expected = np.where(batch["is_first"][:, 1:], 0, batch["count"][:, :-1] + 1)
        np.testing.assert_array_equal(batch["count"][:, 1:], expected)
        return super().train(carry, batch)


def test_a_users_agent_trains_and_resumes(tmp_path):
    def train(steps):
        envs, logger = [CountingEnv(length=20 + index) for index in range(4)], ListLogger()
        args = types.SimpleNamespace(
            steps=steps,
            train_ratio=32,
            envs=4,
            batch_size=8,
            batch_length=16,
            logdir=tmp_path,
            other="ignored",
        )
        state = train_loop(CheckingAgent, lambda: ListReplay(16), envs.__getitem__, lambda: logger, args)
        assert logger.closed and all(env.closed for env in envs)
        assert abs(sum(env.steps for env in envs) - 1000) < 4
        assert latest_checkpoint(tmp_path).name == f"ckpt-{state.steps}"
        assert logger.values("report/video")[0].shape == (2, 4, 4, 3)
        return state

    first = train(1000)
    # The buffer is ready with the round that takes steps 57 to 60.
    assert first.updates == first.agent.calls["train"] == (first.steps - 56) * 32 // 128
    assert (first.agent.calls["save"], first.agent.calls["load"]) == (2, 0)
    second = train(2000)
    assert second.agent.calls["load"] == 1
    assert second.updates == (second.steps - 56) * 32 // 128
    assert second.seconds > first.seconds


def test_without_a_logdir_nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run(save_every=0).agent.calls["save"] == 0
    assert not list(tmp_path.iterdir())


def test_warmup_and_ratio():
    seen = []
    state = run(steps=100, warmup_steps=60, callbacks=[lambda state: seen.append((state.steps, state.updates))])
    assert [steps for steps, _ in seen] == list(range(1, 101))
    assert dict(seen)[60] == 0
    assert state.updates == 40 * 1.5 / 4


def test_without_a_ratio_it_trains_whenever_the_queue_is_ready():
    class Queue(ListReplay):
        used = 0

        def ready(self, batch_size):
            return len(self.rows[0]) - self.used >= 11

        def sample(self, batch_size):
            self.used += 11
            return super().sample(batch_size)

    assert run(replay=Queue, train_ratio=None, steps=50).updates == 5


def test_the_clock_changes_no_result():
    plain = run(steps=200, envs=2)
    busy = run(steps=200, envs=2, log_every=0, report_every=0)
    assert busy.agent.calls["report"] > 50
    np.testing.assert_array_equal(plain.agent.weights, busy.agent.weights)


def test_a_callback_logs_and_stops_with_a_save(tmp_path):
    def callback(state):
        state.log({"mine": state.steps})
        return state.steps == 7

    logger = ListLogger()
    state = run(callbacks=[callback], logger=lambda: logger, logdir=tmp_path)
    assert state.steps == 7
    assert logger.values("mine") == [1, 2, 3, 4, 5, 6, 7]
    assert latest_checkpoint(tmp_path).name == "ckpt-7"


def test_seconds_leave_out_callbacks():
    assert run(steps=3, callbacks=[lambda state: threading.Event().wait(0.1)]).seconds < 0.1


def test_metrics_priorities_and_steps_reach_their_owners():
    class Agent(NoisyAgent):
        def set_step(self, step):
            self.step = step

        def train(self, carry, batch):
            return carry, {"priority": np.array([1.0, 2.0])}, {"loss": np.float32(2)}

    class Replay(ListReplay):
        def metrics(self):
            return {"size": 5}

    logger = ListLogger()
    state = run(agent=Agent, replay=Replay, logger=lambda: logger, log_every=None)
    step, metrics = logger.writes[-1]
    assert (step, state.agent.step) == (40, 39)
    assert metrics.pop("time/steps_per_second") == pytest.approx(40 / metrics.pop("time/seconds"))
    assert metrics == {
        "episode/return": 10,
        "episode/length": 10,
        "episode/success": 0,
        "episode/any_success": 1,
        "log/speed": 3,
        "train/loss": 2,
        "replay/size": 5,
        "time/updates": 15,
    }
    assert [stepids.shape for stepids, _ in state.replay.priorities] == [(2, 2)] * 15


@pytest.mark.parametrize(
    "setting",
    [
        {"steps": -1},
        {"envs": 1.5},
        {"train_ratio": "a"},
        {"record": {"a": object()}},
        {"ray_address": "auto"},
        {"envs": 1e6},
        {"workers": 1e6},
        {"batch_size": 1e10},
        {"batch_length": 1e10},
        {"log_every_steps": 0},
        {"updates_per_step": 1, "train_ratio": 2},
        {"callbacks": [print, "stop"]},
    ],
)
def test_bad_settings_are_named(setting):
    with pytest.raises(UsageError, match=next(iter(setting))):
        LoopArgs(**{"steps": 1, **setting})


def test_settings_come_in_the_forms_that_programs_have():
    record = {"sizes": collections.UserList([1, 2]), "env": collections.UserDict(a=1)}
    args = LoopArgs(steps=1e3, save_every=math.inf, record=record, callbacks={"a": print}.values())
    assert (args.steps, args.save_every, args.callbacks) == (1000, None, [print])
    assert args.record == {"sizes": [1, 2], "env": {"a": 1}}
    args.steps = 5
    assert as_loop_args(args).steps == 5


def test_logs_by_steps_line_up_whatever_the_episodes():
    def logged_steps(length, **settings):
        logger = ListLogger()
        env = lambda index: CountingEnv(length + index)  # noqa: E731
        state = run(env=env, logger=lambda: logger, envs=3, steps=100, log_every=0, **settings)
        return [step for step, metrics in logger.writes if "time/updates" in metrics], state.agent.weights

    steps, weights = logged_steps(4, log_every_steps=25)
    assert steps == logged_steps(7, log_every_steps=25)[0] == [25, 50, 75, 100]
    np.testing.assert_array_equal(weights, logged_steps(4)[1])


def test_a_callback_sets_an_attribute_on_every_env():
    class Evaluator:
        def __call__(self, state):
            assert state.evaluation is None
            if state.steps == 2:
                state.set_env_attr("length", 3)

        def set_env_attr(self, name, value):
            self.told = (name, value)

    evaluator = Evaluator()
    state = run(envs=2, callbacks=[evaluator])
    assert [state.replay.columns(env)["count"].max() for env in range(2)] == [3, 3]
    assert evaluator.told == ("length", 3)
    with pytest.raises(UsageError, match="from a callback"):
        state.set_env_attr("length", 4)


@pytest.mark.parametrize("is_end_left_out", [False, True])
@pytest.mark.parametrize("envs", [1, 20])
def test_an_episode_that_met_a_redrawn_goal_is_logged_as_a_success(envs, is_end_left_out):
    def round_of(goal, info, is_first=False, is_last=False):
        row = {"desired_goal": [goal], "reward": -1.0, "is_first": is_first, "is_last": is_last, "is_terminal": False}
        rows = {key: np.array([value] * envs) for key, value in row.items()}
        return Round(rows, np.arange(envs), Infos.listed([info] * envs))

    tracker, missed = EpisodeTracker(averages := Averages()), {"is_success": False}
    for round_ in (round_of(1, {}, is_first=True), round_of(2, {"is_success": True}), round_of(2, missed)):
        tracker.add(round_)
    last = round_of(2, missed, is_last=True)
    tracker.add(dataclasses.replace(round_of(3, {}, is_first=True), left_out=last) if is_end_left_out else last)
    assert averages.pop() == {"episode/return": -3, "episode/length": 3, "episode/success": 1, "episode/any_success": 1}
