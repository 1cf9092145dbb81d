"""Rewards and endings after relabelling, each against the value worked out by hand."""

import gymnasium
import numpy as np
import pytest

from goalrl.replay import OnlineHERBuffer
from tests.replay.corridor import LINE, dense, filled, goal_spec, outcomes, reached, row, sparse, walk

pytestmark = pytest.mark.usefixtures("no_other_warnings")


def pays_one(achieved, desired, info):
    return reached(achieved, desired) * 1.0


class Corridor(gymnasium.Env):
    def compute_reward(self, achieved, desired, info):
        return sparse(achieved, desired)

    def compute_terminated(self, achieved, desired, info):
        return reached(achieved, desired)


class Forwarding(gymnasium.Wrapper):
    def compute_reward(self, *arguments):
        return self.env.compute_reward(*arguments)


def assert_sparse_rewards(buffer):
    for _ in range(3):
        for (position, goal), (reward, _) in outcomes(buffer).items():
            assert reward == (0 if goal == position + 1 else -1)


@pytest.mark.parametrize(
    "reward_fn",
    [
        lambda achieved, desired, info: (np.linalg.norm(achieved - desired) < 0.5) - 1.0,
        lambda achieved, desired, info: (np.abs(achieved - desired[0]).sum(-1) < 0.5) - 1.0,
        lambda achieved, desired, info: (np.abs(achieved - desired).sum(-1) < 0.5 * (achieved.ndim == 1)) - 1.0,
    ],
    ids=["no axis", "wrong axis", "wrong on successes only"],
)
def test_a_function_that_fails_on_batches_is_called_by_rows_with_one_warning(kind, reward_fn):
    with pytest.warns(UserWarning, match="row by row") as caught:
        buffer = filled(kind, walk(range(5)), walk(range(5)), reward_fn=reward_fn, replay_k=8)
        for (position, goal), (reward, _) in (outcomes(buffer, 100) | outcomes(buffer, 100)).items():
            assert reward == (0 if goal == position + 1 else -1)
    assert len(caught) == 1


def test_a_good_function_is_called_once_for_a_batch():
    calls = []
    buffer = filled(OnlineHERBuffer, walk(range(9)), reward_fn=lambda *goals: calls.append(1) or sparse(*goals))
    buffer.sample(256)
    calls.clear()
    buffer.sample(256)
    assert len(calls) == 1


def test_a_function_for_batches_alone_and_one_that_works_in_place(kind):
    def in_place(achieved, desired, info):
        achieved -= desired
        return (np.abs(achieved[:, 0]) < 0.5) - 1.0

    assert_sparse_rewards(filled(kind, walk(range(5)), reward_fn=in_place))


def test_a_wrong_batched_terminal_function_is_found_out(kind):
    def ends(achieved, desired, info):
        return np.abs(achieved - desired[0]).sum(-1) < 0.5

    with pytest.warns(UserWarning, match="terminal_fn.*row by row"):
        found = outcomes(filled(kind, walk(range(4)), terminal_fn=ends, replay_k=8), 200)
    assert all(terminal == (goal == position + 1) for (position, goal), (_, terminal) in found.items())


@pytest.mark.parametrize(
    "settings",
    [
        {"reward_fn": pays_one},
        {"reward_fn": sparse, "terminal_fn": reached},
        {"reward_fn": Corridor().compute_reward},
        {"reward_fn": Forwarding(Corridor()).compute_reward},
    ],
    ids=["inferred", "given", "found", "found through a wrapper"],
)
def test_termination_follows_the_new_goal_and_a_crash_stays(kind, settings):
    reward_fn = settings["reward_fn"]
    success = walk([0, 1, 2, 3], 3, reward_fn=reward_fn, terminal=True)
    crash = walk([10, 11, 12], reward_fn=reward_fn, terminal=True)
    found = outcomes(filled(kind, success, crash, strategy="episode", **settings))
    assert {(0, 1), (0, 2), (2, 3), (11, -9)} <= set(found)
    if kind is OnlineHERBuffer:
        assert {(2, 1), (11, 11)} <= set(found)
    for (position, goal), (_, terminal) in found.items():
        assert terminal == (goal == position + 1 or position == 11)


def test_compute_terminated_serves_before_any_real_success(kind):
    found = outcomes(filled(kind, walk(range(4)), reward_fn=Forwarding(Corridor()).compute_reward))
    assert (found[0, 1], found[0, 2]) == ((0, True), (-1, False))


@pytest.mark.parametrize("answer", [lambda: False, lambda: None, lambda: 1 / 0])
def test_a_compute_terminated_that_the_steps_contradict_is_set_aside(kind, answer):
    class Unfilled(Corridor):
        def compute_terminated(self, achieved, desired, info):
            return answer()

    path = walk(range(4), 3, terminal=True)
    found = outcomes(filled(kind, path, reward_fn=Unfilled().compute_reward, strategy="episode"))
    assert all(terminal == (goal == position + 1) for (position, goal), (_, terminal) in found.items())


def test_a_continuing_task_gains_no_terminal_and_a_time_limit_bootstraps(kind):
    buffer = filled(kind, walk([0, 1, 2, 3], 2))
    assert not any(terminal for _, terminal in outcomes(buffer).values())
    batch = buffer.sample(2000)
    assert batch["is_last"][batch["observation"][:, 1, 0] == 3, 1].all()


def test_what_is_inferred_changes_with_the_first_real_success():
    buffer = filled(OnlineHERBuffer, walk([0, 1, 2]), walk([5, 6], terminal=True))
    assert outcomes(buffer)[0, 1] == (0, False)
    buffer.add_path(walk([7, 8], 8, terminal=True))
    assert outcomes(buffer)[0, 1] == (0, True)


def test_a_crash_that_pays_the_same_everywhere_is_not_taken_for_a_success(kind):
    def reward_fn(achieved, desired, info):
        return np.where(info["crashed"], -10.0, sparse(achieved, desired))

    path = walk([0, 1, 2], reward_fn=reward_fn, terminal=True, infos=[{"crashed": False}, {"crashed": True}])
    found = outcomes(filled(kind, path, reward_fn=reward_fn))
    assert (found[0, 1], found[1, -9]) == ((0, False), (-10, True))


@pytest.mark.parametrize(
    "reward_fn",
    [
        lambda achieved, desired, info: sparse(achieved, desired) - info["contact"]["cost"],
        lambda achieved, desired, infos: sparse(achieved, desired) - [info["contact"]["cost"] for info in infos],
    ],
    ids=["dict of arrays", "array of dicts"],
)
def test_info_is_stored_and_passed_on(kind, reward_fn):
    costs = np.array([0, 0.25, 2, 0])
    infos = [{"contact": {"cost": cost}, "frame": np.zeros(100_000)} for cost in [0, 0.25, 2, 0]]
    buffer = filled(kind, walk(range(5), infos=infos, costs=-costs), reward_fn=reward_fn)
    for _ in range(2):
        for (position, goal), (reward, _) in outcomes(buffer).items():
            assert reward == (goal == position + 1) - 1 - costs[int(position)]
    assert buffer.nbytes < 100_000


def test_info_that_is_text_or_only_sometimes_there(kind):
    def reward_fn(achieved, desired, info):
        return sparse(achieved, desired) - info.get("cost", 0.5) - 4 * (info["event"] == "collision")

    infos = [{"event": "no"}, {"event": "no", "cost": 0}, {"event": "collision"}, {"event": "no"}]
    found = outcomes(filled(kind, walk(range(5), reward_fn=reward_fn, infos=infos), reward_fn=reward_fn))
    assert [found[position, position + 1][0] for position in range(3)] == [-0.5, 0, -4.5]


def test_info_is_not_stored_unless_it_is_read():
    plain = filled(OnlineHERBuffer, walk(range(5)))
    assert filled(OnlineHERBuffer, walk(range(5), infos=[{"speed": 1.0}] * 4)).nbytes == plain.nbytes


@pytest.mark.parametrize("flag", ["is_success", "success"])
def test_costs_and_endings_that_the_function_leaves_out(kind, flag):
    """As in parking: a dense reward, success within a radius, and a charge for a crash that ends it too."""
    parked = walk([0, 9.6, 9.8], 10, reward_fn=dense, terminal=True, infos=[{flag: False}, {flag: True}])
    crash = walk([20, 21, 21.1, 23], reward_fn=dense, terminal=True, infos=[{flag: False}] * 3, costs=[0, 0, -5])
    bump = walk([30, 31, 32], reward_fn=dense, costs=[-2, 0], infos=[{flag: False}] * 2)
    found = outcomes(filled(kind, parked, crash, bump, reward_fn=dense, strategy="episode"))
    assert found[20, 21.1] == (-0.1, True)
    assert found[20, 23] == (-2, False)
    assert found[30, 32] == (-3, False)
    assert found[21.1, -9] == (-37, True)
    if kind is OnlineHERBuffer:
        assert found[21.1, 21] == (-7, True)


@pytest.mark.parametrize("strategy", ["future", "random", "desired"])
def test_twins_are_relabelled_from_the_same_step(kind, strategy):
    def reward_fn(achieved, desired, info):
        return sparse(info["achieved_position"], info["desired_position"])

    infos = [{"achieved_position": np.array([7.0 * n]), "desired_position": np.array([99.0])} for n in range(1, 5)]
    path = walk(range(5), infos=infos)
    for seen in (*path["observations"], path["next_observations"][-1]):
        seen |= {"code_achieved": seen["achieved_goal"] * 2, "code_desired": seen["desired_goal"] * 2}
    spec = goal_spec(code_achieved=LINE, code_desired=LINE)
    buffer = filled(kind, path, reward_fn=reward_fn, spec=spec, strategy=strategy)
    assert_sparse_rewards(buffer)
    batch = buffer.sample(500)
    assert (batch["code_desired"] == 2 * batch["desired_goal"]).all()


def test_data_is_copied_on_insertion(kind):
    def reward_fn(achieved, desired, info):
        return sparse(achieved, desired) - np.sum(info["costs"], axis=-1)

    buffer, reused, info = filled(kind, reward_fn=reward_fn), row(0), {"costs": [0.0]}
    for step in range(4):
        reused["achieved_goal"][0] = reused["observation"][0] = info["costs"][0] = step
        buffer.add({**reused, "reward": -1 - step, "is_first": step == 0, "is_last": step == 3}, 0, info)
    found = outcomes(buffer)
    assert (found[0, 1][0], found[1, 2][0], found[1, 3][0]) == (-1, -2, -3)


@pytest.mark.parametrize("seed", range(8))
def test_endings_are_right_where_only_an_episodes_last_step_is_flagged(seed):
    generator, buffer = np.random.default_rng(seed), filled(OnlineHERBuffer, reward_fn=dense)
    for _ in range(60):
        positions = 2 + generator.uniform(-1, 1, 9).cumsum()
        met = np.abs(positions[1:]) < 0.5
        steps = met.argmax() + 1 if met.any() else 8
        infos = [{}] * (steps - 1) + [{"is_success": met.any()}]
        buffer.add_path(walk(positions[: steps + 1], 0, reward_fn=dense, terminal=met.any(), infos=infos))
    batch = buffer.sample(2000)
    distances, terminal = -batch["reward"][:, 1], batch["is_terminal"][:, 1]
    assert terminal[distances < 0.45].all()
    assert not terminal[distances > 0.55].any()
