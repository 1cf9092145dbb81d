import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest

import goalrl
from goalrl.cli import settings
from goalrl.envs.tasks.bit_flip import BitFlip
from goalrl.run import latest_checkpoint
from goalrl.studies.sweeping import _make_setting
from goalrl.studies.variations import combinations, folder_name
from tests.studies.quick import quick_processes  # noqa: F401

BANDIT = {"algo": "exp3", "lowest_reward": -1, "steps": 6, "eval_episodes": 1, "progress": False}
POINT = "sweep goalrl/PointReach-v0 --logdir study"


@pytest.mark.parametrize(
    ("flags", "hint"),
    [
        ("--vary replay_kk=0,4", "Did you mean 'replay_k'"),
        ("--vary replay_k=0,many", "With replay_k=many: replay_k must be a number"),
        ("--vary algo=ddpg,sack", "Did you mean 'sac'"),
        ("--vary algo=ddpg,ppo --vary replay_k=0,4", "has no effect here"),
        ("--vary algo=ddpg,dqn", "With algo=dqn: DQN needs discrete actions"),
        ("--vary env_kwargs.colour=red", "colour"),
        ("--vary steps=5,-1", "steps must be"),
        ("--vary replay_k=4,4.0", "comes twice"),
        ("--vary replay_k=0,", "--vary takes"),
        ("--vary replay_k", "--vary takes"),
        ("--vary focus=0 --vary focus=1", "names focus twice"),
        ("--vary seed=0,1", "Give seeds instead"),
        ("--seeds 0", "seeds must be"),
        ("--seeds 9000 --vary focus=0,1", "to 10,000 runs"),
        ("--processes 0", "processes must be"),
    ],
)
def test_a_wrong_name_or_value_is_refused_before_any_run(refuse, flags, hint):
    assert hint in refuse(f"{POINT} {flags}")


def test_values_are_read_as_their_flags_read_them():
    words = ["hidden-sizes=[8,8],4", "eval_every=none, 1e3", "env_kwargs.myName='a,b',c", "strategy=final,{'future':1}"]
    assert settings.parse_vary(words) == {
        "hidden_sizes": [[8, 8], [4]],
        "eval_every": [None, 1000],
        "env_kwargs.myName": ["a,b", "c"],
        "strategy": ["final", {"future": 1}],
    }


def test_any_value_gives_one_folder_of_its_own():
    values = ["../../x", "a/b", "A/b", "a\\b:*\0", "a.", "a", "\ud800", "x" * 300, "x" * 301]
    values += ["1", 1, None, "none", [8, 8], range(2), range(3), Path("b.npz"), Path("c.npz")]
    names = [folder_name({"key": value}) for value in values]
    assert len({name.lower().rstrip(".") for name in names}) == len(values)
    for name in names:
        Path(name).mkdir()
    assert sorted(path.name for path in Path().iterdir()) == sorted(names)


def test_a_folder_names_no_absolute_path():
    names = [folder_name(shown) for _, shown in combinations({"dataset": ["/home/ann/a.npz", "/home/bob/a.npz"]}, 1)]
    assert [name.partition("~")[0] for name in names] == ["dataset=a.npz"] * 2
    assert names[0] != names[1]


@pytest.mark.usefixtures("quick_processes")
def test_a_failed_run_stops_no_other_and_only_it_is_tried_again():
    def fail(state):
        if Path("broken").exists():
            raise RuntimeError("The rig broke.")

    def call():
        vary = {"callback": [fail, None]}
        return goalrl.sweep(lambda: BitFlip(2), logdir="study", seeds=[7], vary=vary, processes=1, **BANDIT)

    Path("broken").touch()
    with pytest.warns(UserWarning, match="The rig broke"):
        failed, finished = call()
    assert (failed.error, finished.error) == ("RuntimeError: The rig broke.", None)
    assert "Traceback" in (failed.logdir / "output.log").read_text()
    assert finished.logdir == Path("study/callback=none/seed-7").absolute()
    written = (finished.logdir / "run.json").stat().st_mtime_ns
    Path("broken").unlink()
    assert [trial.error for trial in call()] == [None, None]
    assert (finished.logdir / "run.json").stat().st_mtime_ns == written


@pytest.mark.usefixtures("quick_processes")
def test_an_id_of_the_script_is_seen_and_its_secrets_stay_out_of_the_study(monkeypatch):
    def connect(api_token, url):
        print(f"Connecting to {url} with {api_token}")
        return BitFlip(2)

    monkeypatch.setitem(gymnasium.registry, "Rig-v0", gymnasium.envs.registration.EnvSpec("Rig-v0", connect))
    task = {"env_kwargs": {"url": "sim://me:DUMMY-WORD@rig.invalid"}, "seeds": 1, **BANDIT}
    trials = goalrl.sweep("Rig-v0", logdir="study", vary={"env_kwargs.api_token": ["DUMMY-A", "DUMMY-B"]}, **task)
    assert [(trial.error, *trial.varied.values()) for trial in trials] == [(None, "DUMMY-A"), (None, "DUMMY-B")]
    assert "Connecting to <secret> with <secret>" in (trials[0].logdir / "output.log").read_text()
    assert [row["env_kwargs.api_token"] for row in goalrl.table("study", "study/a.csv").rows] == [
        "secret-1",
        "secret-2",
    ]
    for path in Path("study").rglob("*"):
        assert "DUMMY" not in path.name and (path.is_dir() or b"DUMMY" not in path.read_bytes())


@pytest.mark.usefixtures("quick_processes")
def test_a_study_is_not_finished_for_another_task():
    goalrl.sweep(lambda: BitFlip(2), logdir="study", seeds=1, **BANDIT)
    with pytest.raises(goalrl.UsageError, match=r"study.seed-0 holds"):
        goalrl.sweep(lambda: BitFlip(3), logdir="study", seeds=1, **BANDIT)


HALTING = """
import os, pathlib, time, gymnasium
from goalrl.envs.tasks.bit_flip import BitFlip

class Halting(BitFlip):
    def step(self, action):
        if pathlib.Path("halt").exists() and any(pathlib.Path("killed/learning_rate=2/seed-1").glob("ckpt-1?")):
            pathlib.Path(f"halted-{os.getpid()}").touch()
            time.sleep(600)
        return super().step(action)

gymnasium.register("Halting-v0", Halting, kwargs={"n_bits": 2})
"""


@pytest.mark.usefixtures("quick_processes")
def test_a_killed_sweep_ends_with_the_table_of_one_left_alone(succeed):
    Path("halting.py").write_text(HALTING)
    Path("halt").touch()
    line = (
        "sweep halting:Halting-v0 --algo exp3 --lowest-reward -1 --steps 24 --eval-every 8 --eval-episodes 9 "
        "--save-every 0 --seeds 2 --vary learning_rate=0.1,2 --processes 2 --logdir"
    )
    with subprocess.Popen([sys.executable, "-m", "goalrl", *shlex.split(line), "killed"]) as command:
        while not (marks := list(Path().glob("halted-*"))) and command.poll() is None:
            time.sleep(0.05)
        halted = psutil.Process(int(marks[0].name.removeprefix("halted-")))
        command.kill()
    while halted.is_running() and halted.status() != psutil.STATUS_ZOMBIE:  # It ends with its parent.
        time.sleep(0.05)
    Path("halt").unlink()
    for name in ("killed", "alone"):
        assert "Finished 4 of 4 runs" in succeed(f"{line} {name}")
    rows = goalrl.table("killed", target=0.3).rows
    assert rows == goalrl.table("alone", target=0.3).rows
    assert [(row["learning_rate"], row["runs"]) for row in rows] == [(0.1, 2), (2, 2)]
    killed, alone = (goalrl.load_policy(f"{name}/learning_rate=2/seed-1").save() for name in ("killed", "alone"))
    np.testing.assert_equal(killed, alone)


@pytest.mark.usefixtures("quick_processes")
def test_a_signal_saves_each_run_at_its_episodes_end():
    def interrupt(state):
        if state.steps == 6 and not Path("signalled").exists():
            Path("signalled").touch()
            os.kill(os.getppid(), signal.SIGTERM)
            while not state._is_leaving:  # Until the sweep has passed it on.
                time.sleep(0.01)

    def call(logdir):
        task = BANDIT | {"steps": 24, "max_episode_length": 4, "callback": interrupt}
        return goalrl.sweep(lambda: BitFlip(9), logdir=logdir, seeds=1, **task)[0].logdir

    with pytest.raises(SystemExit, match="143"):
        call("stopped")
    assert latest_checkpoint("stopped/seed-0").name == "ckpt-8"
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    np.testing.assert_equal(*(goalrl.load_policy(call(name)).save() for name in ("stopped", "alone")))


@pytest.mark.parametrize(("given", "threads"), [({}, 1), ({"threads": 3}, 3)])
def test_a_run_has_one_thread_unless_told_otherwise(given, threads):
    assert _make_setting({"env": "goalrl/PointReach-v0", **given}, {}, {}, None).keywords["threads"] == threads
