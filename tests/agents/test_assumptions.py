"""Each addition to textbook HER stands down where its assumption fails, and only there."""

import numpy as np
import pytest

import goalrl
from benchmarks import tasks
from goalrl.agents import Explorer
from goalrl.planning.probation import Probation

TINY = {"hidden_sizes": (4,), "batch_size": 16, "eval_every": None, "progress": False, "threads": 1}


class Beeline(Explorer):
    """Stands for an actor that has learned to head straight for its goal."""

    def adjust(self, turn, action):
        gap = turn.observation["desired_goal"] - turn.observation["achieved_goal"]
        return action if turn.warming_up else (10 * gap).clip(-1, 1).astype(np.float32)


def pulls_at_the_goal(task, **settings):
    run = goalrl.train(task, max_episode_length=task.limit, **TINY, **settings)
    return run.agent.prepare_update(run.replay.sample(256))["directness"] > 0


@pytest.mark.parametrize(
    ("task", "expected"), [(tasks.Angles, False), (tasks.Car, False), (tasks.Dense, True), (tasks.Precision, True)]
)
def test_the_goal_distance_loss_is_off_from_the_start_where_distances_mislead(task, expected):
    assert pulls_at_the_goal(task, steps=502, warmup_steps=500) == expected


@pytest.mark.parametrize(("task", "expected"), [(tasks.Detour, False), (tasks.Crashes, False), (tasks.Task, True)])
def test_it_stands_down_where_the_straight_way_is_barred(task, expected):
    explorers = lambda usual: [Beeline(), *usual]  # noqa: E731
    assert pulls_at_the_goal(task, steps=1300, warmup_steps=100, explorers=explorers) == expected


class Slow(tasks.Key):
    limit = 51


def test_a_planner_that_gets_nowhere_pauses_and_stays_paused_on_a_resume(tmp_path):
    settings = {"max_episode_length": Slow.limit, "warmup_steps": 300, "updates_per_step": 0.05, **TINY}
    early = goalrl.train(Slow, steps=500, logdir=tmp_path, **settings)
    assert early.agent.planning is True and len(early.policy.stages) == 1
    for steps in (2000, 2100):
        late = goalrl.train(Slow, steps=steps, logdir=tmp_path, **settings)
        assert late.agent.planning is False and not goalrl.load_policy(tmp_path).stages
    batch = late.replay.sample(1000)
    assert np.abs(batch["desired_goal"] - batch["achieved_goal"])[:, 0].max() > 10  # Far goals are learned again.


@pytest.mark.parametrize(("successes", "landmarks", "pauses"), [(0, 15, True), (4, 15, False), (0, 60, False)])
def test_planning_pauses_only_if_it_neither_arrives_nor_discovers(successes, landmarks, pauses):
    probation = Probation(1, 10)
    probation.judge([True] * successes + [False] * (12 - successes), 13, 1000, landmarks)
    assert probation.is_paused == pauses


def test_only_successes_in_a_pause_end_planning_for_good():
    walker, keyed = Probation(), Probation()
    for probation, met in ((walker, False), (keyed, True)):
        probation.judge([False] * 12, 13, 1000, 0)
        probation.judge([met] * 12, 25, 4000, 0)
    assert keyed.misleads and not walker.misleads and not walker.is_paused
    walker.judge([False] * 12, 37, 15_000, 0)
    assert not walker.is_paused
    walker.judge([False] * 12, 49, 16_000, 0)
    assert walker.is_paused
