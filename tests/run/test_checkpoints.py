import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv

from goalrl.errors import UsageError
from goalrl.run import latest_checkpoint, timing
from goalrl.run.checkpoints import read_agent, read_record, read_run
from goalrl.run.logging.loggers import JsonLinesLogger
from tests.run.parts import CountingEnv, run

ROOT = Path(__file__).parents[2]

KILLED_RUN = """
import os, pathlib, signal, sys
from goalrl.run.logging.loggers import JsonLinesLogger
from tests.run.parts import NoisyAgent, run

class Fatal(dict):
    def items(self):
        os.kill(os.getpid(), signal.SIGKILL)

class Agent(NoisyAgent):
    def save(self):
        return super().save() | ({"last": Fatal()} if self.calls["save"] == 4 else {})

logger = lambda: JsonLinesLogger(pathlib.Path(sys.argv[1], "metrics.jsonl"))
run(agent=Agent, logger=logger, steps=60, logdir=sys.argv[1], save_every=0, log_every=0)
"""


def names(logdir):
    return sorted(path.name for path in logdir.glob("*ckpt*"))


def contents(logdir):
    return {path: path.read_bytes() for path in logdir.rglob("*") if path.is_file()}


def no_logger():
    pytest.fail("A refused run must not make its logger.")


def test_a_run_killed_during_a_save_ends_as_if_left_alone(tmp_path):
    killed = subprocess.run([sys.executable, "-c", KILLED_RUN, tmp_path], cwd=ROOT, check=False)
    assert killed.returncode == -signal.SIGKILL
    assert names(tmp_path) == [".ckpt-30.partial", "ckpt-10", "ckpt-20"]
    path = tmp_path / "metrics.jsonl"
    resumed = run(steps=60, logdir=tmp_path, log_every=0, logger=lambda: JsonLinesLogger(path))
    alone = run(steps=60)
    np.testing.assert_array_equal(resumed.agent.weights, alone.agent.weights)
    assert resumed.updates == alone.updates
    assert names(tmp_path) == ["ckpt-20", "ckpt-60"]
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    assert [line["step"] for line in lines if "time/seconds" in line] == list(range(1, 61))


def test_a_vector_env_of_one_resumes_exactly(tmp_path):
    def env(index):
        return SyncVectorEnv([CountingEnv])

    alone = run(env=env, logdir=tmp_path, save_every=0)
    shutil.rmtree(tmp_path / "ckpt-40")
    assert names(tmp_path) == ["ckpt-30"]
    np.testing.assert_array_equal(run(env=env, logdir=tmp_path).agent.weights, alone.agent.weights)


def test_saves_do_not_wait_for_ever(tmp_path, monkeypatch):
    monkeypatch.setattr(timing, "_ENDLESS_STEPS", 5)
    settings = {"env": lambda index: CountingEnv(10**9), "steps": 6, "save_every": 0, "keep_checkpoints": 9}
    run(logdir=tmp_path / "one", **settings)
    run(logdir=tmp_path / "two", envs=2, **settings)
    assert names(tmp_path / "one") == ["ckpt-0", "ckpt-5", "ckpt-6"]
    assert names(tmp_path / "two") == ["ckpt-0", "ckpt-2", "ckpt-4", "ckpt-6"]


def test_a_finished_run_is_only_loaded(tmp_path):
    run(logdir=tmp_path)
    state = run(logdir=tmp_path)
    assert (state.steps, state.agent.calls) == (40, {"load": 1})


@pytest.mark.parametrize(("presses", "checkpoint"), [(1, "ckpt-13"), (2, "ckpt-0")])
def test_ctrl_c_saves_and_a_second_aborts(presses, checkpoint, tmp_path):
    class Env(CountingEnv):
        def step(self, action):
            for _ in range(presses if self.steps == 13 else 0):
                signal.raise_signal(signal.SIGINT)
            return super().step(action)

    with pytest.raises(KeyboardInterrupt):
        run(env=lambda index: Env(), logdir=tmp_path)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert latest_checkpoint(tmp_path).name == checkpoint
    assert run(logdir=tmp_path).steps == 40


def test_training_outlasts_a_disk_that_is_full_for_a_while(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    def fill_and_free(state, fsync=os.fsync):
        monkeypatch.setattr(os, "fsync", fail if 15 < state.steps < 35 else fsync)

    with pytest.warns(UserWarning, match="No space left"):
        run(logdir=tmp_path, save_every=0, callbacks=[fill_and_free])
    assert names(tmp_path) == ["ckpt-10", "ckpt-40"]


def test_a_damaged_checkpoint_is_passed_over_only_to_be_trained_again(tmp_path):
    alone = run(logdir=tmp_path, save_every=0)
    (tmp_path / "ckpt-40/0.npy").write_bytes(b"")
    with pytest.raises(UsageError, match=r"newest checkpoint is damaged.* in its place: .*ckpt-30"):
        read_agent(tmp_path)
    with pytest.raises(UsageError, match="ask for 40 steps or more"):
        run(logdir=tmp_path, steps=0, logger=no_logger)
    with pytest.warns(UserWarning, match="ckpt-30 is used"):
        resumed = run(logdir=tmp_path)
    np.testing.assert_array_equal(resumed.agent.weights, alone.agent.weights)
    assert names(tmp_path) == ["ckpt-30", "ckpt-40", "damaged-ckpt-40"]


def test_a_logdir_with_only_damaged_checkpoints_is_refused(tmp_path):
    run(logdir=tmp_path, keep_checkpoints=1)
    (tmp_path / "ckpt-40/state.json").unlink()
    before = contents(tmp_path)
    with pytest.raises(UsageError, match="Every checkpoint"):
        run(logdir=tmp_path, logger=no_logger)
    assert contents(tmp_path) == before


def test_another_runs_logdir_is_refused_untouched(tmp_path):
    run(logdir=tmp_path, identity={"algo": "sac", "sizes": (2, 3)}, record={"note": 1})
    before = contents(tmp_path)
    with pytest.raises(UsageError, match="algo was 'sac' and is now 'dqn'"):
        run(logdir=tmp_path, identity={"algo": "dqn"}, logger=no_logger)
    with pytest.raises(UsageError, match="seed was 0"):
        run(logdir=tmp_path, seed=1, logger=no_logger)
    assert contents(tmp_path) == before
    assert read_record(tmp_path) == read_record(tmp_path / "ckpt-40") == {"note": 1}
    assert json.loads((tmp_path / "run.json").read_text())["packages"]["numpy"] == np.__version__
    assert run(logdir=tmp_path, steps=50, identity={"sizes": (2, 3), "newer": True}).steps == 50


def test_a_live_runs_logdir_is_refused(tmp_path):
    def intrude(state):
        before = contents(tmp_path)
        with pytest.raises(UsageError, match="Another run is writing"):
            run(logdir=tmp_path, logger=no_logger)
        assert contents(tmp_path) == before

    assert run(logdir=tmp_path, steps=2, callbacks=[intrude]).steps == 2


@pytest.mark.parametrize("name", ["run.json", "ckpt-40/state.json"])
def test_a_newer_format_is_refused(name, tmp_path):
    run(logdir=tmp_path)
    (tmp_path / name).write_text('{"version": 99}')
    before = contents(tmp_path)
    with pytest.raises(UsageError, match="format version 99"):
        run(logdir=tmp_path, logger=no_logger)
    assert contents(tmp_path) == before


def test_from_checkpoint_gives_a_new_run_its_agent(tmp_path):
    source = run(logdir=tmp_path / "a")
    max((tmp_path / "a/ckpt-40").glob("*.npy")).unlink()  # The buffer is not needed.
    state = run(logdir=tmp_path / "b", from_checkpoint=tmp_path / "a/ckpt-40", steps=5, train_ratio=0)
    np.testing.assert_array_equal(state.agent.weights, source.agent.weights)
    assert (state.steps, len(state.replay.rows[0])) == (5, 6)
    with pytest.raises(UsageError, match="holds no checkpoint"):
        run(logdir=tmp_path / "c", from_checkpoint=tmp_path / "nowhere")
    assert not (tmp_path / "c").exists()


def test_a_run_stored_in_format_1_goes_on(tmp_path):
    logdir = shutil.copytree(ROOT / "tests/fixtures/loop_run_v1", tmp_path / "run")
    state = run(logdir=logdir, steps=20)
    assert state.agent.calls["load"] == 1
    assert (state.updates, state.replay.columns()["count"].tolist()) == (7, [*range(11)] * 2)


@pytest.mark.parametrize(
    "text",
    ['{"version": 1, "iden', "[]", '{"version": 1, "record": {}}', '{"version": 1, "identity": {}, "record": 3}'],
)
def test_a_damaged_record_is_refused_with_a_remedy_that_works(text, tmp_path):
    run(logdir=tmp_path, steps=5)
    (tmp_path / "run.json").write_text(text)
    for read in (read_record, lambda logdir: run(logdir=logdir, logger=no_logger)):
        with pytest.raises(UsageError, match=r"run\.json is .*damaged.* delete it and repeat the call"):
            read(tmp_path)
    (tmp_path / "run.json").unlink()
    assert run(logdir=tmp_path, steps=6, record={"a": 1}).agent.calls["load"] == 1
    assert [read_run(tmp_path)[part] for part in ("identity", "record")] == [{"seed": 0}, {"a": 1}]


def test_an_old_checkpoint_that_is_being_read_is_pruned_later(tmp_path, monkeypatch):
    def rename(self, target, original=Path.rename):
        if self.name == "ckpt-0" and not (tmp_path / "ckpt-40").exists():
            raise PermissionError(errno.EACCES, "Access is denied")
        return original(self, target)

    monkeypatch.setattr(Path, "rename", rename)
    run(logdir=tmp_path, steps=30, keep_checkpoints=1)
    assert names(tmp_path) == ["ckpt-0", "ckpt-30"]
    run(logdir=tmp_path, steps=40, keep_checkpoints=1)
    assert names(tmp_path) == ["ckpt-40"]


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
@pytest.mark.filterwarnings("ignore:.*(cannot be locked|flock)")
def test_a_file_system_without_locks_trains_and_resumes(code, tmp_path, monkeypatch):
    def flock(*arguments):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("fcntl.flock", flock)
    run(logdir=tmp_path, steps=5)
    assert run(logdir=tmp_path, steps=9).agent.calls["load"] == 1
    assert latest_checkpoint(tmp_path).name == "ckpt-9"
