"""Runs whose actions are scripted, so that each is broken in just one way and needs no learning."""

import functools
import json

import numpy as np
import pytest

import goalrl
from benchmarks.diagnosis import Carry
from goalrl.agents import Explorer
from goalrl.cli import main
from tests.agents.walker import Walker
from tests.goals.test_relabel_fn import Instructions, Masks, Regions
from tests.training.small import train


class Crashing(Carry):
    def step(self, action):
        observation, reward, _, _, info = super().step(action)
        return observation, reward, bool(self.np_random.random() < 0.3 and reward), False, info


def steer(obs, step):
    return np.clip(5 * (obs["desired_goal"] - obs["achieved_goal"]), -1, 1)


def wander(obs, step):
    return np.random.default_rng(step).uniform(-0.5, 0.5, (1, 2))


def wobble(obs, step):
    return np.clip(steer(obs, step) + 0.1 * wander(obs, step), -1, 1)


def shake(obs, step):
    return np.sign(wander(obs, step))


def learn_late(obs, step):
    return steer(obs, step) if step > 530 else wander(obs, step)


class Script(Explorer):
    def __init__(self, act):
        self.act, self.step = act, 0

    def show(self, turn, observation):
        self.observation, self.step = observation, self.step + 1
        return observation

    def adjust(self, turn, action):
        return self.act(self.observation, self.step).astype(np.float32)


def play(folder, act, env=Carry, **arguments):
    settings = {"steps": 720, "max_episode_length": 18, "updates_per_step": 0.005, "warmup_steps": 0, "batch_size": 4}
    settings |= {"hidden_sizes": (4,), "fused": False, "eval_every": None, "check": False, "planning": False}
    settings |= {"logdir": folder, "progress": False, "log_every_steps": 180}
    goalrl.train(functools.partial(env, **arguments), explorers=[Script(act)], **settings)
    return folder


def causes(folder):
    return [finding.cause for finding in goalrl.diagnose(folder).findings]


@pytest.mark.parametrize(
    ("act", "arguments", "expected"),
    [
        (wander, {"grips": False}, ["never_moves"]),
        (steer, {"goal_shift": 2.5}, ["out_of_reach"]),
        (steer, {"tolerance": 2.5}, ["met_at_start"]),
        (wobble, {"tolerance": 1e-5}, ["never_met"]),
        (steer, {"speed": 0.02}, ["too_short"]),
        (wander, {"env": Crashing}, ["crashes"]),
        (shake, {}, ["saturated"]),
        (learn_late, {"tolerance": 0.05}, ["still_improving"]),
        (wander, {}, []),
    ],
)
def test_each_cause_is_named_alone(tmp_path, act, arguments, expected):
    assert causes(play(tmp_path, act, **arguments)) == expected


def test_a_healthy_run_raises_no_alarm_until_its_values_pass_any_return(tmp_path, capsys):
    assert main(["diagnose", str(play(tmp_path, steer))]) == 0
    assert "720 steps, success 100%. Nothing looks wrong." in capsys.readouterr().out
    assert (tmp_path / "diagnosis.png").read_bytes().startswith(b"\x89PNG")
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write(json.dumps({"step": 720, "train/q": -80.0, "train/return_bound": 20.0}) + '\n{"step": 7')
    assert causes(tmp_path) == ["values_diverge"]


def test_a_run_that_left_the_finite_numbers_before_its_first_log(tmp_path):
    settings = {"warmup_steps": 8, "batch_size": 8, "hidden_sizes": (4, 4), "fused": False, "progress": False}
    with pytest.raises(FloatingPointError):
        goalrl.train("Pendulum-v1", learning_rate=1e30, layer_normalization=False, logdir=tmp_path, **settings)
    diagnosis = goalrl.diagnose(tmp_path)
    assert [finding.cause for finding in diagnosis.findings] == ["values_diverge"]
    diagnosis.draw(tmp_path / "why.svg")
    assert "The values diverge" in (tmp_path / "why.svg").read_text()


def test_what_is_no_run_or_has_nothing_to_show_is_refused(tmp_path):
    with pytest.raises(goalrl.UsageError, match="holds no run"):
        goalrl.diagnose(tmp_path)
    goalrl.train("goalrl/BitFlip-v0", steps=0, logdir=tmp_path, progress=False)
    with pytest.raises(goalrl.UsageError, match="nothing to go by"):
        goalrl.diagnose(tmp_path)


@pytest.mark.parametrize("task", [Masks, Regions, Instructions])
def test_a_run_with_made_goals_is_read(tmp_path, task):
    train(task, relabel_fn=task.relabel, steps=160, warmup_steps=150, eval_every=None, logdir=tmp_path)
    diagnosis = goalrl.diagnose(tmp_path)
    assert "160 steps" in str(diagnosis)
    diagnosis.draw(tmp_path / "why.svg")


class Periodic(Carry):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return super().compute_reward((achieved_goal - desired_goal + np.pi) % (2 * np.pi), np.pi, info)


def test_goals_a_turn_away_are_not_out_of_reach(tmp_path):
    assert causes(play(tmp_path, wander, env=Periodic, goal_shift=2 * np.pi, speed=0.4)) == []


def test_actions_are_judged_by_the_range_that_falls_have_left(tmp_path):
    settings = {"planning": True, "warmup_steps": 840, "steps": 1260, "updates_per_step": 0.02, "eval_every": None}
    train(Walker, explorers=[Script(shake)], logdir=tmp_path, **settings)
    diagnosis = goalrl.diagnose(tmp_path)
    assert "50% of its actions' range" in str(diagnosis)
    assert np.abs(diagnosis._history.episodes[-1].actions) == pytest.approx(1)
