"""Evaluations during a run, and the best policy."""

import json

import gymnasium
import pytest

import goalrl
from goalrl.envs import GridWorld
from tests.training.small import POINT, same_weights, train


def evaluations(logdir):
    lines = map(json.loads, (logdir / "metrics.jsonl").read_text().splitlines())
    return [line for line in lines if "eval/episodes" in line]


@pytest.mark.parametrize(("steps", "expected"), [(80, [20, 40, 60, 80]), (50, [20, 40, 50]), (10, [10])])
def test_evaluations_are_logged_up_to_the_last_step_and_the_best_policy_is_kept(steps, expected, tmp_path):
    seen = {}
    train(
        logdir=tmp_path,
        steps=steps,
        eval_every=20,
        eval_episodes=3,
        callback=lambda state: seen.update({state.steps: state.agent.policy_network.clone()}),
    )
    scores = [(line["eval/success_rate"], line["eval/mean_return"], line["step"]) for line in evaluations(tmp_path)]
    assert [step for *_, step in scores] == expected
    assert same_weights(goalrl.load_policy(tmp_path, which="best"), seen[max(scores)[2]])
    assert same_weights(goalrl.load_policy(tmp_path), seen[steps])


def test_a_run_without_evaluations_has_no_best_policy(tmp_path):
    train(logdir=tmp_path, steps=10, eval_every=None)
    with pytest.raises(goalrl.UsageError, match="no best policy"):
        goalrl.load_policy(tmp_path, which="best")


def test_evaluation_changes_nothing_that_is_learned():
    assert same_weights(train(eval_every=10, eval_episodes=1).policy, train(eval_every=None).policy)


def test_evaluation_leaves_no_memory_in_the_policy(tmp_path):
    run = train(algo="recurrent_td3", hidden_dim=4, logdir=tmp_path, steps=5, eval_episodes=1)
    observation, _ = gymnasium.make(POINT).reset(seed=0)
    ours, fresh = (policy.get_action(observation)[0] for policy in (run.policy, goalrl.load_policy(tmp_path)))
    assert ours.tolist() == fresh.tolist()


@pytest.mark.parametrize("eval_env", ["goalrl/GridWorld-v0", lambda: GridWorld("2x2")], ids=["id", "function"])
def test_only_an_id_as_eval_env_gets_the_env_kwargs(eval_env, tmp_path):
    task = {"env_kwargs": {"world": "2x2"}, "max_episode_length": 3}
    train("goalrl/GridWorld-v0", **task, eval_env=eval_env, eval_episodes=1, logdir=tmp_path, steps=5)
    (line,) = evaluations(tmp_path)
    assert line["eval/mean_length"] <= 3


def test_an_env_with_other_action_bounds_is_refused():
    rescaled = gymnasium.wrappers.RescaleAction(gymnasium.make(POINT), 0, 1)
    with pytest.raises(goalrl.UsageError, match="built for the action_space"):
        goalrl.evaluate(train(steps=0).policy, rescaled)
