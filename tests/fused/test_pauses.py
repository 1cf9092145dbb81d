"""An update begins before the agent acts, and changes no weight until it has."""

import pytest
import torch

import goalrl
from goalrl.agents import Explorer
from goalrl.agents.core.off_policy import Algorithm
from goalrl.fused import thread_pool
from goalrl.networks.compute.compiling import Compiled
from tests.agents.parts import QUIET, assert_close, played_batch, small_agent

CALL = {"backend": "torch", "steps": 130, "warmup_steps": 70, "batch_size": 64, **QUIET}


@pytest.mark.parametrize(("fused", "threads"), [(True, 1), (True, 2), (False, 1)])
def test_a_paused_update_changes_nothing_and_then_all_that_a_plain_one_does(backend_name, fused, threads):
    paused, plain = (small_agent("ddpg", backend_name, fused=fused, hidden_sizes=(64, 64)) for _ in range(2))
    paused._update._threads = threads
    batch = played_batch(plain, seed=0, size=200)
    paused.load(plain.save())
    before = paused.get_weights()
    resume, finish = paused.start_paused(paused.prepare_update(batch))
    if threads > 1:  # All that may be done so far is done.
        thread_pool._native(thread_pool._join)(thread_pool._latest.program.address)
    assert_close(paused.get_weights(), before)
    resume()
    assert_close(finish()[1], plain.train(None, batch)[2])
    assert_close(paused.save()["networks"], plain.save()["networks"])


def test_a_run_is_the_same_as_if_each_update_began_after_acting(monkeypatch):
    pauses, start_paused = [], Algorithm.start_paused
    monkeypatch.setattr(Algorithm, "start_paused", lambda *given: pauses.append(1) or start_paused(*given))
    try:
        beside = goalrl.train("goalrl/PointReach-v0", threads=2, **CALL)
    finally:
        torch.set_num_threads(1)
    assert (count := len(pauses)) > 50
    after = goalrl.train(
        "goalrl/PointReach-v0", explorers=lambda usual: [*usual, type("Own", (Explorer,), {})()], **CALL
    )
    assert len(pauses) == count
    assert_close(beside.agent.save()["networks"], after.agent.save()["networks"])


def test_a_fault_in_an_update_that_was_put_off_is_raised_once(monkeypatch):
    calls, run = [], Compiled._on_framework

    def fail_if_an_update(compiled, *arguments):
        if compiled._owner is None:
            return run(compiled, *arguments)
        calls.append(1)
        raise ArithmeticError

    monkeypatch.setattr(Compiled, "_on_framework", fail_if_an_update)
    with pytest.raises(ArithmeticError):
        goalrl.train("goalrl/PointReach-v0", fused=False, **CALL)
    assert len(calls) == 1
