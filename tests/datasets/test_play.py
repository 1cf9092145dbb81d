import functools
import pickle

import numpy as np
import pytest

import goalrl
from goalrl.networks.goal_stages import MoveByMove
from tests.agents.parts import assert_close
from tests.datasets.logs import TINY, as_paths, walks
from tests.datasets.tables import Table, play
from tests.outputs.onnx_files import assert_acts_alike


def stage_of(log, **settings):
    return goalrl.train(dataset=log, **TINY | {"updates": 1} | settings).policy.stages[MoveByMove.__name__]


def numbers(stage):
    return sorted(np.flatnonzero(part).tolist() for part in stage.parts.members[~stage.parts.is_lively])


def test_objects_are_found_in_any_order_and_through_noise():
    log, order = play(3), np.array([8, 0, 3, 5, 2, 7, 1, 4, 6])
    seen = log["observations"][..., order]
    stage = stage_of(log | {"observations": seen + np.random.default_rng(0).normal(0, 0.002, seen.shape)})
    assert numbers(stage) == [[0, 5], [2, 7], [3, 8]]
    assert order[stage.parts.twins[[2, 3, 5]]].tolist() == [7] * 3  # Each x stands in for the first object's.


def test_one_object_is_told_from_the_hand():
    assert numbers(stage_of(play(1))) == [[2, 3, 4]]


def arm_that_pauses(as_targets):
    """Joints that move one at a time, as under teleoperation by keys."""
    generator = np.random.default_rng(0)
    keys = np.eye(3)[generator.integers(3, size=(20, 15))] * generator.uniform(-1, 1, (20, 15, 1))
    moves = keys.repeat(30, axis=1) / 10
    places = moves.cumsum(axis=1) - moves
    return {"observations": places, "actions": places + moves if as_targets else moves}


def aimless():
    env, generator, rows = Table(), np.random.default_rng(0), []
    for episode in range(40):
        seen = env.reset(seed=episode)[0]
        for action in generator.uniform(-1, 1, (50, 3)).repeat(6, axis=0):
            rows.append(np.append(seen, action))
            seen = env.step(action)[0]
    table = np.reshape(rows, (40, 300, -1))
    return {"observations": table[..., :-3], "actions": table[..., -3:]}


@pytest.mark.parametrize(
    ("log", "settings", "algo"),
    [
        (play, {}, "guided_bc"),
        (play, {"expectile": 0.7}, "gciql"),
        (play, {"planning": True}, "gciql"),
        (aimless, {}, "gciql"),
        (lambda: as_paths(walks()), {}, "gciql"),
        (lambda: arm_that_pauses(as_targets=False), {}, "gciql"),
        (lambda: arm_that_pauses(as_targets=True), {}, "gciql"),
    ],
)
def test_only_play_is_cloned_by_default(log, settings, algo):
    assert goalrl.train(dataset=log(), **TINY | settings).settings["algo"] == algo


def test_goals_of_objects_alone_are_not_planned_for(tmp_path):
    settings = TINY | {"dataset": play(), "columns": {"achieved_goal": "observations[3:]"}, "logdir": tmp_path}
    for updates in (4, 8):
        run = goalrl.train(**settings | {"updates": updates})
        assert (run.agent.planning, run.policy.stages.names[0]) == (False, MoveByMove.__name__)


def test_a_part_that_is_seldom_asked_for_keeps_its_reach():
    reach = goalrl.train(dataset=play(), **TINY | {"batch_size": 256}).policy.stages["GoalsInReach"].reach
    assert (reach[:2] > 0.2).all()
    assert (reach[:2] < 3).all()


def test_the_off_switch():
    assert MoveByMove.__name__ not in goalrl.train(dataset=play(), **TINY, split_goals=False).policy.stages.names


def test_each_object_has_a_turn_before_any_has_a_second():
    stage, memory = stage_of(play()), {}
    goal = np.array([[0.9, 0.9, 0, 0.5, 0.5, -0.9, -0.9]])

    def turn_after(steps, first, second):
        nonlocal memory
        state = np.array([[0, 0, 0, *first, *second]], float)
        for _ in range(steps):
            shown, memory = stage.step(
                {"achieved_goal": state, "observation": state, "desired_goal": goal}, memory, None
            )
        return memory["part"].item(), shown["desired_goal"][0, :5].round(6).tolist()

    rest, for_first, for_second = stage.steps // 4 + 1, (0, [0, 0, 0, 0.5, 0.5]), (1, [0, 0, 0, -0.9, -0.9])
    assert turn_after(1, (0, 0), (0.3, 0)) == for_first  # The nearer one, with the hand's goal left out.
    assert turn_after(rest, (0.05, 0), (0.3, 0)) == for_first  # A nudge ends no turn.
    assert turn_after(rest, (0.5, 0.3), (0.3, 0)) == for_second  # Put down, though not on its mark.
    assert turn_after(rest, (0.5, 0.3), (-0.9, -0.9)) == for_first
    assert turn_after(rest, (0.5, 0.5), (-0.9, -0.9)) == (2, [0.9, 0.9, 0, 0.5, 0.5])  # The hand's place comes last.
    assert turn_after(1, (0.5, 0.5), (0, -0.9)) == for_second  # Knocked away.
    assert turn_after(3 * stage.steps + 1, (0, 0.5), (0, -0.9)) == for_first  # Nothing moves, so it gives up.


def test_it_learns_to_place_two_blocks():
    run = goalrl.train(dataset=play(2, 60), updates=3000, threads=1, progress=False, backend="torch")
    assert goalrl.evaluate(run.policy, functools.partial(Table, 2), episodes=20).success_rate >= 0.4


def test_a_run_resumes_exactly_and_its_policy_is_stored_whole(tmp_path, backend_name):
    settings = TINY | {"backend": backend_name, "dataset": play()}
    whole = goalrl.train(**settings | {"updates": 7})
    goalrl.train(**settings, logdir=tmp_path)
    assert_close(goalrl.train(**settings | {"updates": 7}, logdir=tmp_path).agent.save(), whole.agent.save())
    here, there = play()["observations"][:2, 0]
    seen = {"achieved_goal": here, "observation": here, "desired_goal": there}
    expected = [whole.policy.get_action(seen)[0] for _ in range(6)]
    whole.policy.reset()
    for copy in goalrl.load_policy(tmp_path, backend="torch"), pickle.loads(pickle.dumps(whole.policy)):
        np.testing.assert_allclose([copy.get_action(seen)[0] for _ in range(6)], expected, atol=1e-5)


def test_it_goes_on_in_an_env(tmp_path):
    goalrl.train(dataset=play(), eval_env=Table, eval_every=None, **TINY, logdir=tmp_path)
    more = {"steps": 30, "warmup_steps": 20, "eval_every": None, "progress": False}
    run = goalrl.train(goalrl.envs.WholeStateGoals(Table()), dataset=play(), from_checkpoint=tmp_path, **more)
    assert run.agent.updates > TINY["updates"]
    assert MoveByMove.__name__ in run.policy.stages.names


def test_its_policy_exports():
    assert_acts_alike(goalrl.train(dataset=play(), **TINY).policy, steps=6)


def test_a_stray_reading_does_not_hide_play():
    seen = play()["observations"].copy()
    seen[3, 100, 4] = 1e6
    with pytest.warns(UserWarning, match="stray readings"):
        assert numbers(stage_of(play() | {"observations": seen})) == [[3, 4], [5, 6]]


def test_numbers_that_never_rest_together_are_no_object():
    """Seven joints follow a hand, and each sticks in its own seventh of the time."""
    actions = np.random.default_rng(0).uniform(-1, 1, (12, 840, 1))
    sticks = np.arange(840)[:, None] // 60 % 7 == np.arange(7)
    moves = np.dstack([actions, actions * ~sticks]) / 10
    log = {"observations": moves.cumsum(axis=1) - moves, "actions": actions}
    assert goalrl.train(dataset=log, **TINY).settings["algo"] == "gciql"
