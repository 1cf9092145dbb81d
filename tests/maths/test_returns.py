import numpy as np
from numpy.testing import assert_allclose

from goalrl.maths import returns

# Three windows with the same numbers: no ending, a terminal row 2, and a time limit at row 2.
REWARD = np.tile([99.0, 1, 2, 4, 8], (3, 1))
VALUE = np.tile([1.0, 2, 4, 2, 6], (3, 1))
IS_LAST = np.array([[0, 0, 0, 0, 0], [0, 0, 1, 0, 0], [0, 0, 1, 0, 0]], bool)
IS_TERMINAL = IS_LAST & np.array([[False], [True], [False]])


def test_n_step_returns_stop_at_endings_and_bootstrap_past_time_limits():
    rewards, factor, end = returns.n_step_return(REWARD, IS_LAST, IS_TERMINAL, 0.5)
    assert rewards.tolist() == [4, 2, 2]
    assert factor.tolist() == [1 / 16, 0, 1 / 4]
    assert end.tolist() == [4, 2, 2]


def test_one_step_returns():
    rewards, factor, end = returns.n_step_return(REWARD[:, 1:3], IS_LAST[:, 1:3], IS_TERMINAL[:, 1:3], 0.5)
    assert (rewards.tolist(), factor.tolist(), end.tolist()) == ([2, 2, 2], [0.5, 0, 0.5], [1, 1, 1])


def test_generalized_advantage():
    # The errors are 1, 2, 1 and 9, but 0 on the step into the terminal row. They decay by a quarter.
    advantage = returns.generalized_advantage(REWARD, VALUE, IS_LAST, IS_TERMINAL, 0.5, 0.5)
    assert_allclose(advantage, [[1.703125, 2.8125, 3.25, 9], [1, 0, 0, 9], [1.5, 2, 0, 9]])


def test_v_trace():
    # Clipped, the ratios are 1, 1/2, 1 and 1/4, which makes the errors 1, 1, 1 and 2.25.
    ratio = np.tile([2.0, 0.5, 1.0, 0.25], (3, 1))
    targets, advantages = returns.v_trace(REWARD, VALUE, IS_LAST, IS_TERMINAL, ratio, 0.5)
    assert_allclose(targets, [[2.765625, 3.53125, 6.125, 4.25], [2, 2, 4, 4.25], [2.5, 3, 4, 4.25]])
    assert_allclose(advantages, [[1.765625, 1.53125, 2.125, 2.25], [1, 0, 0, 2.25], [1.5, 1, 0, 2.25]])


def test_v_trace_has_two_limits():
    flags, ratio = np.zeros((1, 3), bool), np.full((1, 2), 3.0)
    targets, _ = returns.v_trace(REWARD[:1, :3], VALUE[:1, :3], flags, flags, ratio, 0.5, rho_limit=2, trace_limit=0.5)
    assert_allclose(targets, [[1 + 2 + 0.25 * 4, 2 + 4]])


def test_v_trace_on_policy_is_the_full_return():
    targets, _ = returns.v_trace(REWARD, VALUE, IS_LAST, IS_TERMINAL, np.ones((3, 4)), 0.5)
    rewards, factor, end = returns.n_step_return(REWARD, IS_LAST, IS_TERMINAL, 0.5)
    assert_allclose(targets[:, 0], rewards + factor * VALUE[0, end])


def test_return_bounds_hold_for_episodes_of_any_length():
    assert returns.return_bounds(-1, 0, 0.5) == (-2, 0)
    assert returns.return_bounds(1, 3, 0.5) == (0, 6)
    assert returns.return_bounds(-1, 0, 1) == (-np.inf, 0)
