"""A round that is stored at once leaves a buffer as its rows would, one by one."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict

from goalrl.errors import UsageError
from goalrl.replay import OnlineHERBuffer, ReplayBuffer, RolloutQueue, SequenceBuffer
from goalrl.rows import add_singly
from goalrl.spaces.infos import Infos
from goalrl.spec import EnvSpec

ENVS = 24
LINE = Box(-99, 99, (1,), np.float32)
SPEC = EnvSpec(Dict(observation=LINE, achieved_goal=LINE, desired_goal=LINE), LINE, 9)


def sparse(achieved, desired, info):
    return (achieved == desired).all(axis=-1) - 1.0


def with_effort(achieved, desired, info):
    return sparse(achieved, desired, info) - info["effort"]


class Constant:
    """As in many robotics envs, whose terminal function gives one answer for any batch."""

    def compute_reward(self, achieved, desired, info):
        return sparse(achieved, desired, info)

    def compute_terminated(self, achieved, desired, info):
        return False


def rounds(pay=sparse, *, ends_on_success=False, crashes=False, flags=True, cost=0.0, count=40):
    """Walks on a line, whose episodes end at different times."""
    generator = np.random.default_rng(0)
    spot, goal, age = np.zeros((3, ENVS, 1), np.float32)
    is_first = np.ones(ENVS, bool)
    for _ in range(count):
        spot = np.where(is_first[:, None], 0, spot + generator.choice([-1, 0, 0, 1], (ENVS, 1))).astype(np.float32)
        goal = np.where(is_first[:, None], generator.choice([-2, 1], (ENVS, 1)), goal).astype(np.float32)
        age = np.where(is_first[:, None], 0, age + 1)
        met = (spot == goal)[:, 0]
        info = {"effort": generator.integers(3, size=ENVS) / 8} | ({"is_success": met} if flags else {})
        is_terminal = ~is_first & ((met & ends_on_success) | (crashes & ~met & (generator.random(ENVS) < 0.05)))
        is_last = is_terminal | (age[:, 0] >= 3 + np.arange(ENVS) % 7)
        reward = (pay(spot, goal, info) - cost * (generator.random(ENVS) < 0.3)) * ~is_first
        rows = {"observation": age.astype(np.float32), "achieved_goal": spot, "desired_goal": goal, "reward": reward}
        rows |= {"is_first": is_first, "is_last": is_last, "is_terminal": is_terminal, "note": generator.random(ENVS)}
        yield rows | {"action": generator.random((ENVS, 1), np.float32)}, 3 * np.arange(ENVS), Infos.of(info, ENVS)
        is_first = is_last


def hindsight(capacity=2000, pay=sparse, **settings):
    return lambda: OnlineHERBuffer(SPEC, capacity, 4, pay, seed=0, **settings)


CASES = {
    "plain": (hindsight(), {}),
    "evicting": (hindsight(150), {}),
    "smaller than a round": (hindsight(10), {}),
    "success ends": (hindsight(), {"ends_on_success": True, "crashes": True}),
    "no flags": (hindsight(), {"ends_on_success": True, "crashes": True, "flags": False}),
    "costs": (hindsight(), {"cost": 0.25}),
    "info": (hindsight(300, with_effort), {"pay": with_effort}),
    "a terminal function": (hindsight(terminal_fn=lambda *step: sparse(*step) == 0), {"ends_on_success": True}),
    "a constant one": (hindsight(pay=Constant().compute_reward), {"crashes": True}),
    "no function": (hindsight(pay=None), {"crashes": True}),
    "no hindsight": (lambda: ReplayBuffer(SPEC, 150, seed=0), {"crashes": True}),
}


def filled(make, **settings):
    singly, together = make(), make()
    for round_ in rounds(**settings):
        add_singly(singly.add, *round_)
        together.add_round(*round_)
    return singly, together


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("make", "settings"), CASES.values(), ids=CASES)
def test_the_same_is_stored_and_sampled(make, settings):
    singly, together = filled(make, **settings)
    np.testing.assert_equal(together.paths(), singly.paths())
    ours, theirs = (buffer.sample(2000) | {"stepid": None} for buffer in (together, singly))
    np.testing.assert_equal(ours, theirs)


@pytest.mark.parametrize("make", [lambda: RolloutQueue(4), lambda: SequenceBuffer(3, 100, seed=0)])
def test_streams_are_the_same(make):
    singly, together = make(), make()
    for rows, envs, infos in rounds():
        rows["is_last"] = np.zeros(ENVS, bool)  # The next episode's first row must set it.
        add_singly(singly.add, rows, envs, infos)
        together.add_round(rows, envs, infos)
    ours, theirs = (buffer.sample(200) | {"stepid": None} for buffer in (together, singly))
    np.testing.assert_equal(ours, theirs)
    assert ours["is_last"].any()


@pytest.mark.parametrize("prioritized", [False, True])
def test_evicted_steps_leave_the_focus(prioritized):
    def sampled(buffer):
        return set(buffer.sample(5000)["action"][:, 0, 0].tolist())

    singly, together = filled(hindsight(150, focus=1.0, prioritized=prioritized))
    assert sampled(together) == sampled(singly) < {each for path in singly.paths() for each in path["actions"][:, 0]}


def test_the_reward_function_is_not_called_for_each_row():
    calls = []
    buffer = hindsight(pay=lambda *step: calls.append(1) or sparse(*step))()
    for number, round_ in enumerate(rounds(ends_on_success=True)):
        calls.clear()
        buffer.add_round(*round_)
        assert number < 5 or len(calls) <= 2


def test_a_round_that_is_refused_changes_nothing():
    buffer = hindsight()()
    *earlier, (rows, envs, infos) = rounds(count=3)
    for round_ in earlier:
        buffer.add_round(*round_)
    rows["observation"][-1] = np.inf
    with pytest.raises(UsageError, match="infinity in 'observation'"):
        buffer.add_round(rows, envs, infos)
    assert buffer.n_transitions_stored == ENVS


def test_a_subclass_still_sees_each_row():
    class Counting(ReplayBuffer):
        seen = 0

        def add(self, row, worker=0, info=None):
            self.seen += "effort" in info
            super().add(row, worker, info)

    assert filled(lambda: Counting(SPEC, 100), count=2)[1].seen == 2 * ENVS
