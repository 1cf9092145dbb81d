"""Marks that are missing or misplaced, stray readings, and actions that only the log can bound."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete

import goalrl
from goalrl.replay.datasets.opening import open_recording
from tests.datasets.formats import LENGTHS, flat, pick, played
from tests.datasets.logs import TINY, Plane, as_paths, assert_holds, loaded, near

EPISODES = played(LENGTHS * 2)
ROWS = flat(EPISODES)
ENDS = ROWS["timeouts"]


def test_a_task_that_ends_keeps_its_last_step_and_its_ending():
    fell = ENDS & (ROWS["episode"] % 2 == 0)
    buffer = loaded(pick(ROWS, "next_observations") | {"terminals": fell, "timeouts": ENDS & ~fell})
    assert_holds(buffer, EPISODES, arrives=True)
    assert [path["terminals"][-1] for path in buffer.paths()] == [True, False] * 12


@pytest.mark.parametrize("filler", [np.roll(ROWS["observations"], -1, axis=0), 0, np.nan])
def test_a_made_up_successor_is_never_stored(filler):
    following = np.where(ENDS[:, None], filler, ROWS["next_observations"])
    assert_holds(loaded(pick(ROWS) | {"next_observations": following, "terminals": ENDS}), EPISODES)


@pytest.mark.parametrize("shift", [1, -1])
def test_marks_that_are_a_row_off_are_moved(shift):
    with pytest.warns(UserWarning, match="a row (late|early)"):
        assert_holds(loaded(pick(ROWS) | {"dones": np.roll(ENDS, shift)}), EPISODES)


def test_flags_at_the_goal_end_nothing_by_themselves():
    assert_holds(loaded(pick(ROWS) | {"terminals": ROWS["step"] >= 3}), EPISODES)
    assert_holds(loaded(pick(ROWS, "timeouts") | {"terminals": ROWS["step"] % 5 > 1}), EPISODES)


def test_resets_without_a_mark_are_found_by_their_jumps():
    with pytest.warns(UserWarning, match="first after row 22"):
        assert_holds(loaded(pick(ROWS) | {"terminals": ENDS & (ROWS["episode"] % 3 == 0)}), EPISODES)


def test_a_time_limit_shows_even_the_resets_that_hardly_move():
    episodes = played([20] * 12)
    episodes[5] = (episodes[5][0] - episodes[5][0][0] + episodes[4][0][-1], episodes[5][1])
    with pytest.warns(UserWarning, match="adds 11 ends"):
        assert_holds(loaded(pick(flat(episodes)) | {"terminals": np.zeros(240)}), episodes)


def test_rows_that_are_missing_split_an_episode():
    arrays = {name: np.delete(values, 4, axis=0) for name, values in pick(ROWS, "episode", "step").items()}
    assert [len(path["actions"]) for path in loaded(arrays).paths()[:3]] == [3, 3, 13]


def test_angles_portals_and_one_step_moves_are_no_resets():
    rows = flat(played([50] * 8))
    turning = (np.arange(400) * 0.1 + 0.1 * rows["actions"].T).T % (2 * np.pi)
    ported = rows["observations"] + 7 * (rows["step"] > 10 + rows["episode"])[:, None]
    moves = np.where(np.arange(1, 4001)[:, None] % 7, 0.01, 1) * np.random.default_rng(0).uniform(-1, 1, (4000, 2))
    for seen, actions in ((turning, rows["actions"]), (ported, rows["actions"]), (moves.cumsum(0) - moves, moves)):
        ends = np.arange(len(seen)) % 50 == 49
        assert open_recording({"observations": seen, "actions": actions, "timeouts": ends}).episodes == ends.sum()


def test_rewards_that_come_a_row_late_are_paid_anew():
    goals = np.concatenate([seen[[3] * len(actions)] for seen, actions in EPISODES])
    more = {"achieved_goal": ROWS["observations"], "desired_goal": goals, "rewards": near(ROWS["observations"], goals)}
    for path, (seen, _) in zip(loaded(pick(ROWS, "timeouts") | more, None, near).paths(), EPISODES, strict=True):
        np.testing.assert_equal(path["rewards"], near(seen[1:-1], seen[3]))


def asking(achieved, desired, info):
    """Makes a dataset load step by step."""
    return near(achieved, desired) * info.get("scale", 1)


@pytest.mark.parametrize("reward_fn", [None, asking])
@pytest.mark.parametrize("form", [as_paths, lambda episodes: pick(flat(episodes), "next_observations")])
@pytest.mark.parametrize(("part", "value"), [(0, 9999), (0, -3e38), (1, 50)])
def test_a_stray_reading_is_reported_and_left_out(form, part, value, reward_fn):
    episodes = played(LENGTHS * 2)
    episodes[5][part][7, 1] = value
    with pytest.warns(UserWarning, match="stray readings, first .* number 1 at step 7 of episode 5"):
        buffer = loaded(form(episodes), None, reward_fn)
    seen, actions = episodes[5]
    assert_holds(buffer, [*episodes[:5], (seen[:7], actions[:6]), (seen[8:], actions[8:]), *episodes[6:]], True)
    assert buffer.env_spec.action_space == Box(-1, 1, (2,))


def test_a_code_is_stray_however_often_and_a_rare_event_is_not(recwarn):
    rows = flat(played([100] * 20))
    noise = np.random.default_rng(0).normal(0, 0.01, 2000)
    contacts = np.where(np.arange(2000) % 40, noise, 1000 * abs(noise) + 5)
    arrays = pick(rows, "timeouts") | {"observations": np.c_[rows["observations"], contacts, rows["step"] == 3]}
    assert loaded(arrays).n_transitions_stored == 1980
    assert not recwarn
    arrays["observations"][50::100, 0] = -9999
    with pytest.warns(UserWarning, match="20 of 2,000"):
        assert loaded(arrays).n_transitions_stored == 1940


COUNT = np.arange(len(ENDS))


@pytest.mark.parametrize(
    ("actions", "space"),
    [
        (0.02 * np.sign(ROWS["actions"]), Box(-0.02, 0.02, (2,))),
        (0.9 * ROWS["actions"], Box(-1, 1, (2,))),
        (np.c_[np.sign(ROWS["actions"][:, 0]), 0 * COUNT + 0.25], Box(np.float32([-1, 0.25]), np.float32([1, 0.25]))),
        (COUNT % 4, Discrete(4)),
        (COUNT[:, None] % 4.0, Discrete(4)),
        (COUNT % 3 + 1, Discrete(3, start=1)),
        (np.c_[COUNT % 3 - 1, COUNT % 2], MultiDiscrete([3, 2], start=[-1, 0])),
        (COUNT % 4 * 10, Box(0, 30, (1,), np.int64)),
        (np.c_[COUNT % 50, COUNT % 50] + 2000, Box(2000, 2049, (2,), np.int64)),
    ],
)
def test_the_action_space_is_what_the_log_gives_ground_for(actions, space):
    buffer = loaded(pick(ROWS, "next_observations") | {"actions": actions})
    assert buffer.env_spec.action_space == space
    assert buffer.n_transitions_stored == len(actions)


@pytest.mark.parametrize("eval_env", [None, Plane])
def test_a_policy_commands_nothing_beyond_the_log_and_still_fits_the_env(tmp_path, eval_env):
    arrays = pick(ROWS, "timeouts") | {"actions": np.c_[0.1 * ROWS["actions"][:, 0] + 0.5, 0 * COUNT + 0.25]}
    goalrl.train(dataset=arrays, eval_env=eval_env, eval_every=None, logdir=tmp_path, **TINY)
    policy = goalrl.load_policy(tmp_path)
    seen = dict.fromkeys(("observation", "achieved_goal", "desired_goal"), ROWS["observations"])
    actions = policy.get_actions(seen, deterministic=True)[0]
    assert (abs(actions[:, 0] - 0.5) <= 0.1).all()
    assert (actions[:, 1] == 0.25).all()
    assert goalrl.evaluate(policy, Plane, episodes=2).episodes == 2
