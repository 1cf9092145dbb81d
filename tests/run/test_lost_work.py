"""Whatever ends a run, its newest checkpoint is whole, sound and as late as can be."""

import resource
import signal
import sys

import numpy as np
import pytest

import goalrl
from goalrl.errors import UsageError
from goalrl.replay import SequenceBuffer
from goalrl.run import latest_checkpoint
from goalrl.stored import storage
from tests.run.parts import CountingEnv, ListReplay, NoisyAgent, run
from tests.run.test_checkpoints import names
from tests.run.test_guard import at, handled


def fail(*arguments):
    raise ConnectionError("no answer")


def failing(kind, method, call, action=fail):
    """A subclass whose method does `action` first, on that call."""

    def replacement(self, *arguments, **keywords):
        self.tries = getattr(self, "tries", 0) + 1
        if self.tries == call:
            action()
        return getattr(kind, method)(self, *arguments, **keywords)

    return type(kind.__name__, (kind,), {method: replacement})


@pytest.mark.parametrize(
    ("faulty", "step"),
    [
        ({"env": lambda index: failing(CountingEnv, "step", 14)()}, 13),
        ({"env": lambda index: failing(CountingEnv, "reset", 3)()}, 20),
        ({"env": lambda index: failing(CountingEnv, "step", 6 if index == 2 else 0)(), "envs": 3}, 15),
        ({"callbacks": [at(17, fail)]}, 17),
        ({"replay": failing(ListReplay, "add", 9)}, 7),
        ({"replay": failing(ListReplay, "sample", 11)}, 6),
        ({"agent": failing(NoisyAgent, "policy", 8)}, 6),
    ],
)
def test_an_exception_is_raised_after_a_save_that_loses_no_update(faulty, step, tmp_path):
    settings = {"train_ratio": 8, "envs": faulty.get("envs", 1), "steps": 30}
    with pytest.raises(ConnectionError, match=f"(?s)no answer.*saved as .*ckpt-{step}"):
        run(logdir=tmp_path, **settings | faulty)
    assert latest_checkpoint(tmp_path).name == f"ckpt-{step}"
    assert run(logdir=tmp_path, **settings).updates == run(**settings).updates


def test_half_an_update_is_not_saved(tmp_path):
    with pytest.raises(ConnectionError, match=r"(?s)half done.*resumed from .*ckpt-10"):
        run(agent=failing(NoisyAgent, "train", 6), logdir=tmp_path, save_every=0)
    assert names(tmp_path) == ["ckpt-0", "ckpt-10"]


def test_a_save_that_fails_does_not_hide_the_exception(tmp_path):
    agent = failing(NoisyAgent, "save", 2, lambda: 1 / 0)
    with pytest.raises(ConnectionError, match=r"not saved \(ZeroDivisionError"):
        run(agent=agent, callbacks=[at(5, fail)], logdir=tmp_path)


@pytest.mark.parametrize(
    ("number", "handler", "raised"),
    [
        (signal.SIGTERM, lambda *details: sys.exit(3), SystemExit),
        (signal.SIGTERM, fail, ConnectionError),
        (signal.SIGVTALRM, lambda *details: sys.exit(3), SystemExit),
    ],
)
@pytest.mark.parametrize("is_set_late", [False, True])
def test_a_handler_that_exits_within_an_update_lets_it_finish(number, handler, raised, is_set_late, tmp_path):
    def filled():
        buffer = SequenceBuffer(2, 100, seed=0)
        for value in range(20):
            buffer.add({"noise": np.full(2, float(value))})
        return buffer

    settings = {"env": None, "replay": filled, "steps": 12}
    agent = failing(NoisyAgent, "train", 5, lambda: signal.raise_signal(number))
    with handled(number, signal.SIG_DFL if is_set_late else handler):
        callbacks = [at(1, lambda: signal.signal(number, handler))] if is_set_late else []
        with pytest.raises(raised):
            run(agent=agent, logdir=tmp_path, callbacks=callbacks, **settings)
        assert signal.getsignal(number) is handler
    assert latest_checkpoint(tmp_path).name == "ckpt-5"
    np.testing.assert_array_equal(run(logdir=tmp_path, **settings).agent.weights, run(**settings).agent.weights)


def test_a_handler_that_exits_gets_out_of_an_env_that_hangs(tmp_path):
    def hang():
        signal.raise_signal(signal.SIGTERM)
        went_on.append(True)

    went_on = []
    with handled(signal.SIGTERM, lambda *details: sys.exit(3)), pytest.raises(SystemExit, match="3"):
        run(env=lambda index: failing(CountingEnv, "step", 4, hang)(), logdir=tmp_path)
    assert not went_on and latest_checkpoint(tmp_path).name == "ckpt-3"


@pytest.mark.parametrize("size", [100, 300_000])
def test_a_write_that_is_cut_in_its_last_bytes_leaves_the_old_state(size, tmp_path):
    storage.write_state(tmp_path / "state", {"a": np.zeros(size)})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, ((tmp_path / "state/0.npy").stat().st_size - 8, limits[1]))
    try:
        with pytest.raises(OSError):
            storage.write_state(tmp_path / "state", {"a": np.ones(size)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    np.testing.assert_array_equal(storage.read_state(tmp_path / "state")["a"], np.zeros(size))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_loss_that_is_not_finite_stops_the_run_at_once(value, tmp_path):
    class Agent(NoisyAgent):
        def train(self, carry, batch):
            super().train(carry, batch)
            return carry, {}, {"critic_loss": value if self.calls["train"] == 9 else 1.0}

    with pytest.raises(UsageError, match=f"diverged by step 24: critic_loss is {value}"):
        run(agent=Agent, logdir=tmp_path, save_every=0)
    assert names(tmp_path) == ["ckpt-10", "ckpt-20"]


@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_weights_that_are_not_finite_replace_no_checkpoint_and_an_agents_own_marks_pass(value, tmp_path):
    class Agent(NoisyAgent):
        def save(self):
            spoiled = np.array([1.0, value if self.calls["save"] >= 3 else 1.0])
            return super().save() | {"layers": [spoiled], "lowest": np.full(2, np.inf)}

    with pytest.raises(UsageError, match=r"diverged by step 30: the agent's state\['layers'\]\[0\]"):
        run(agent=Agent, logdir=tmp_path, save_every=0)
    assert names(tmp_path) == ["ckpt-10", "ckpt-20"]


def test_a_run_of_ours_that_diverges_keeps_its_sound_checkpoints_and_best(backend_name, tmp_path):
    settings = {"hidden_sizes": (8,), "batch_size": 4, "warmup_steps": 8, "eval_every": 10, "eval_episodes": 1}
    settings |= {"learning_rate": lambda step: 1e-3 if step < 25 else 1e38, "save_every": 1e-9, "progress": False}
    with pytest.raises(UsageError, match=r"diverged by step [23]"):
        goalrl.train("goalrl/BitFlip-v0", steps=200, logdir=tmp_path, backend=backend_name, **settings)
    for folder in (*tmp_path.glob("ckpt-*"), tmp_path / "best"):
        weights = goalrl.load_policy(folder, backend=backend_name).read_weights()
        assert all(np.isfinite(each).all() for each in weights.values())
