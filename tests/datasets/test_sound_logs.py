"""What a sound log holds is kept, and a run on a log that needs mending resumes."""

import json

import numpy as np
import pytest

import goalrl
from goalrl.errors import UsageError
from tests.datasets.logs import TINY, Plane, as_arrays, loaded, near, walks


def in_hazard(places):
    return places[..., 0] > 0.6


@pytest.mark.parametrize("bonus", [0, 10])
def test_a_penalty_that_only_the_recorded_rewards_hold_is_paid_under_any_goal(bonus):
    arrays = as_arrays(walks(60, goals=True))
    reached = np.roll(arrays["observations/achieved_goal"], -1, axis=0)
    arrays["rewards"] = arrays["rewards"] + bonus * (arrays["rewards"] == 0) - 20 * in_hazard(reached)
    batch = loaded(arrays, reward_fn=near).sample(2000)
    at, goal = batch["achieved_goal"][:, 1], batch["desired_goal"][:, 0]
    assert np.array_equal(batch["reward"][:, 1] < -5, in_hazard(at))
    assert np.array_equal(batch["reward"][:, 1][~in_hazard(at)], near(at, goal)[~in_hazard(at)])


def test_a_gripper_that_seldom_closes_is_no_code(recwarn):
    arrays = as_arrays(walks(200))
    jitter = np.random.default_rng(0).normal(0, 1e-3, len(arrays["actions"]))
    arrays["actions"] = np.c_[arrays["actions"], np.where(np.arange(len(jitter)) % 30, jitter, 1)]
    buffer = loaded(arrays)
    assert (buffer.n_transitions_stored, buffer.env_spec.action_space.high[2]) == (1200, 1)
    assert not recwarn


def test_a_run_that_read_its_log_unmended_resumes_on_the_mended_one_but_not_on_another(tmp_path):
    arrays = as_arrays(walks(20, goals=True))
    settings = TINY | {"algo": "ddpg", "prioritized": True, "reward_fn": near, "logdir": tmp_path}
    goalrl.train(dataset=arrays, **settings)
    record = json.loads((tmp_path / "run.json").read_text())
    (tmp_path / "run.json").write_text(json.dumps(record | {"version": 1}))
    with pytest.raises(UsageError, match="the dataset was"):
        goalrl.train(dataset=arrays | {"actions": arrays["actions"][::-1]}, **settings)
    arrays |= {f"next_{key}": np.roll(rows, -1, axis=0) for key, rows in arrays.items() if "observations" in key}
    arrays = {key: rows[~arrays["terminals"]] for key, rows in arrays.items()}
    arrays["next_observations/achieved_goal"][2] += 0.01
    run = goalrl.train(dataset=arrays, **settings | {"updates": 6})
    assert (run.steps, len(run.replay.paths())) == (6, 21)
    with pytest.raises(UsageError, match="the mended dataset was"):
        goalrl.train(dataset=arrays | {"actions": arrays["actions"][::-1]}, **settings)


def test_goals_beside_the_observations_are_passed_over_where_the_env_takes_whole_ones():
    arrays = as_arrays(walks(20))
    arrays |= dict.fromkeys(("achieved_goal", "desired_goal"), arrays["observations"][:, :1])
    batch = goalrl.train(dataset=arrays, eval_env=Plane, eval_every=None, **TINY).replay.sample(9)
    assert np.array_equal(batch["achieved_goal"], batch["observation"])
