"""Which endings are successes and which are crashes, and what a crash costs."""

import numpy as np
import pytest

from goalrl.errors import UsageError
from goalrl.replay import OnlineHERBuffer, ReplayBuffer
from goalrl.replay.crashes import charge_crashes
from tests.replay.corridor import SPEC, dense, filled, reached, sparse, walk

pytestmark = pytest.mark.usefixtures("no_other_warnings")


def paid(buffer, prefix=""):
    """The position that each sampled step arrives at, its goal, its ending, and its reward at a discount of 0.9."""
    batch = charge_crashes(buffer.sample(1000), 0.9)
    columns = (batch[prefix + name][:, 1] for name in ("desired_goal", "is_terminal", "reward"))
    return batch["observation"][:, 1, 0], next(columns)[:, 0], *columns


@pytest.mark.parametrize(("scale", "offset", "never"), [(1, 0, -10), (1e-3, 0, -0.01), (50, -100, -1500), (1, 1, 0)])
def test_a_crash_costs_as_much_as_never_arriving_and_a_success_does_not(kind, scale, offset, never):
    def reward_fn(achieved, desired, info):
        return scale * sparse(achieved, desired) + offset

    paths = walk([0, 1, 2], 2, reward_fn=reward_fn, terminal=True), walk([5, 6, 7], reward_fn=reward_fn, terminal=True)
    at, goal, terminal, reward = paid(filled(kind, *paths, reward_fn=reward_fn, replay_k=4, strategy="episode"))
    assert reward[(at == 7) & (goal != 7)] == pytest.approx(never)
    assert (terminal == ((at == goal) | (at == 7))).all()
    assert reward[at != 7] == pytest.approx((scale * ((at == goal) - 1.0) + offset)[at != 7])


def test_a_crash_is_charged_once_in_long_windows_and_under_named_goals():
    buffer = filled(OnlineHERBuffer, walk([5, 6, 7], terminal=True))
    buffer.set_window(4)
    buffer.set_goals({"far": "desired"})
    batch = charge_crashes(buffer.sample(50), 0.9)
    returns = batch["goals/far/reward"][:, 1:] @ 0.9 ** np.arange(3)
    assert returns == pytest.approx(-10)


def test_an_ending_that_a_function_gives_short_of_the_goal_is_a_crash():
    def ends(achieved, desired, info):
        return reached(achieved, desired) | (np.abs(achieved - desired)[..., 0] > 10)

    paths = walk([0, 1, 2], terminal=True), walk([20, 21, 22], 22, terminal=True)
    at, goal, terminal, reward = paid(filled(OnlineHERBuffer, *paths, terminal_fn=ends, strategy="random", replay_k=2))
    assert (terminal == ((at == goal) | (abs(at - goal) > 10))).all()
    assert reward == pytest.approx(np.select([at == goal, terminal], [0, -10], -1))


def test_without_hindsight_the_flag_tells_a_crash():
    buffer = ReplayBuffer(SPEC, 99, seed=0)
    buffer.add_path(walk([0, 1, 2], terminal=True, infos=[{"is_success": False}] * 2))
    buffer.add_path(walk([3, 4], terminal=True))
    at, _, _, reward = paid(buffer)
    assert reward == pytest.approx(np.where(at == 2, -10, -1))


def test_a_time_limit_that_is_reported_as_terminal_is_no_crash():
    assert paid(filled(OnlineHERBuffer, *[walk(range(4), terminal=True)] * 3))[3].min() == -1


def wander(generator, succeeds):
    """An unflagged episode with a dense reward, towards the goal at 0. It crashes beyond 4."""
    positions = 2 + generator.uniform(-1, 1, 13).cumsum()
    ends = succeeds(positions[1:]) | (positions[1:] > 4)
    return walk(positions[: ends.argmax() + 2 if ends.any() else None], 0, reward_fn=dense, terminal=ends.any())


@pytest.mark.parametrize("seed", range(3))
def test_a_dense_reward_without_flags_shows_which_endings_are_successes(seed):
    generator = np.random.default_rng(seed)
    paths = [wander(generator, lambda at: abs(at) < 0.5) for _ in range(80)]
    at, goal, terminal, reward = paid(filled(OnlineHERBuffer, *paths, reward_fn=dense, strategy="episode"))
    distance, safe = abs(at - goal), at <= 4
    assert terminal[distance < 0.5].all() and terminal[~safe].all()
    nearest_going_on = min(-path["rewards"][~path["terminals"]].max(initial=-9) for path in paths)
    assert nearest_going_on < 0.6 and not terminal[safe & (distance > nearest_going_on)].any()
    assert reward[safe] == pytest.approx(-distance[safe], abs=1e-5)
    assert (reward[~safe] <= 9 * reward[safe].min() + 1e-4).all()


def test_endings_that_gather_near_the_goal_at_no_one_distance_are_refused():
    generator = np.random.default_rng(0)
    paths = [
        wander(generator, lambda at: (abs(at) < 0.3) & (generator.random(12) < 0.6)) | {"infos": None}
        for _ in range(300)
    ]
    for path in paths:
        path["terminals"] &= abs(path["next_observations"][-1]["achieved_goal"]) < 1
    with pytest.raises(UsageError, match="Pass terminal_fn"):
        filled(OnlineHERBuffer, *paths, reward_fn=dense)
