"""Ctrl-C, forks, large batches and faults in LLVM."""

import contextlib
import itertools
import multiprocessing
import sys
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import goalrl.torch
from goalrl.errors import UsageError
from goalrl.fused import assembler, function, ops
from goalrl.fused.function import Fused
from goalrl.networks.compute.compiling import Compiled, is_tracing
from goalrl.torch.runtime import Memory
from tests.agents.parts import CONTINUOUS

X = np.random.default_rng(0).normal(size=(256, 256)).astype(np.float32) / 16
forks = pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="This system cannot fork.")


@contextlib.contextmanager
def ctrl_c_at(count, files):
    """Interrupts before that many lines of the files have run. The list that it gives is empty if there were fewer."""
    lines, pressed = itertools.count(), []

    def follow(frame, event, _):
        if event == "line" and next(lines) == count:
            pressed.append(count)
            raise KeyboardInterrupt
        return follow if frame.f_code.co_filename.endswith(files) else None

    before = sys.gettrace()
    sys.settrace(follow)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            yield pressed
    finally:
        sys.settrace(before)


def in_a_child(check):
    child = multiprocessing.get_context("fork").Process(target=check)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def cube(x):
    return x @ x @ x


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_at_any_line_leaves_it_usable(threads):
    compiled = Compiled(cube, goalrl.torch, ["cpu"], threads=threads)
    expected = compiled(X)
    for count in itertools.count():
        with ctrl_c_at(count, ("compiling.py", "function.py", "thread_pool.py")) as pressed:
            compiled(-X)
        assert_array_equal(compiled(X), expected)
        if not pressed:
            break
    assert count > 20
    assert compiled.is_fused


def test_ctrl_c_while_tracing_ends_the_trace():
    for count in range(0, 80, 2):
        compiled = Compiled(cube, goalrl.torch, ["cpu"])
        with ctrl_c_at(count, ("compiling.py", "function.py")):
            compiled(X[:2, :2])
        assert not is_tracing()
        assert_allclose(compiled(X[:2, :2]), cube(X[:2, :2]), atol=1e-7)


@forks
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_can_finish_what_was_running_at_the_fork():
    fused = Fused(cube, Memory, 2)
    expected = fused.start(X)()

    def check():
        assert_array_equal(result(), expected)
        assert_array_equal(fused.start(-X)(), -expected)

    for _ in range(3):
        result = fused.start(X)
        in_a_child(check)
        assert_array_equal(result(), expected)


@forks
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_can_use_what_another_thread_was_in_the_middle_of():
    inside, may_go_on = threading.Event(), threading.Event()

    def held_up(x):
        if not inside.is_set():
            inside.set()
            may_go_on.wait()
        return 2 * x

    compiled = Compiled(held_up, goalrl.torch, ["cpu"])
    (thread := threading.Thread(target=compiled, args=[X])).start()
    inside.wait()
    try:
        in_a_child(lambda: assert_array_equal(compiled(X), 2 * X))
    finally:
        may_go_on.set()
        thread.join()


def test_large_programs_are_dropped_for_another_batch_size_and_small_ones_kept(monkeypatch):
    monkeypatch.setattr(function, "_MOST_IDLE_BYTES", 100_000)
    fused = Fused(lambda x, sign: x * sign, Memory, 1)
    for rows, sign in (1, 1), (2, 1), (255, 1), (254, 1), (256, 1), (256, -1):
        assert_array_equal(fused.start(X[:rows], sign)(), sign * X[:rows])
    assert [len(variant.inputs[0]) for (variant,) in fused._idle.values()] == [1, 2, 256, 256]


@pytest.mark.parametrize("fused", [True, False])
def test_a_call_that_cannot_fit_in_memory_is_refused(fused):
    column = np.zeros((2**23, 1), np.float32)  # Its square is larger than any address space.
    with pytest.raises(UsageError, match="Lower batch_size"):
        Compiled(lambda x, y: x * y, goalrl.torch, ["cpu"], fused=fused)(column, column.T)


def test_a_fault_in_llvm_is_named_and_the_framework_takes_over(monkeypatch):
    def fail(_):
        raise RuntimeError("LLVM IR parsing error")

    monkeypatch.setattr(assembler.llvm, "parse_assembly", fail)
    monkeypatch.setattr(ops.formulas, "tanh", lambda x: x + 0.0)  # A kernel that is not compiled yet.
    policy = goalrl.torch.ContinuousMLPPolicy(CONTINUOUS, output_w_init="zeros")
    with pytest.warns(UserWarning, match=r"LLVM \(llvmlite .*could not compile.*IR parsing error"):
        assert_array_equal(policy.get_action(np.zeros(3, np.float32))[0], [-0.5, -0.5])
