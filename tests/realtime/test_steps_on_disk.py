"""No finished step of a real-time run is lost."""

import array
import shutil
import signal

import numpy as np
import pytest

import goalrl
from goalrl import UsageError
from goalrl.stored import journal
from tests.realtime.arms import LENGTH, Arm, demonstrations, stored, train


def killed(tmp_path, step, **settings):
    """The folder that a kill at the command of this step would leave, and the arm."""

    def copy(arm):
        if len(arm.actions) == step:
            shutil.copytree(tmp_path / "run", tmp_path / "killed")
            raise ConnectionError

    with pytest.raises(ConnectionError):
        train(arm := Arm(copy, takeovers={2, 5}), logdir=tmp_path / "run", **settings)
    return tmp_path / "killed", arm


def assert_holds(replay, actions, places):
    np.testing.assert_array_equal(stored(replay)[0][-len(actions) :], actions)
    np.testing.assert_array_equal(stored(replay)[1][-len(places) :], places)


@pytest.mark.parametrize("step", [1, LENGTH, LENGTH + 3])
def test_a_resume_has_every_step_after_a_kill_or_an_exception(step, tmp_path):
    folder, arm = killed(tmp_path, step)
    for logdir in (folder, tmp_path / "run"):
        run = goalrl.train(again := Arm(), logdir=logdir, steps=step + 2, progress=False)
        assert again.calls == ["reset", "step", "step"]
        assert run.steps == run.replay.n_transitions_stored == step + 2
        assert_holds(run.replay, arm.actions + again.actions, arm.places + again.places)


def test_a_checkpoint_within_an_episode_is_completed(tmp_path):
    train(first := Arm(), logdir=tmp_path / "short", steps=2)
    folder, arm = killed(tmp_path, 4)
    shutil.copytree(tmp_path / "short" / "ckpt-2", folder / "ckpt-2")
    np.testing.assert_array_equal(first.actions, arm.actions[:2])
    run = train(Arm(), logdir=folder, steps=4)
    assert run.replay.n_transitions_stored == 4
    assert_holds(run.replay, arm.actions, arm.places)


def test_a_dataset_has_the_demonstrations_and_every_step(tmp_path):
    options = {"demonstrations": demonstrations(count=1), "pretrain_updates": 0, "capacity": LENGTH + 4}
    folder, arm = killed(tmp_path, 2 * LENGTH + 1, **options)
    for logdir in (folder, tmp_path / "run"):
        run = goalrl.train(dataset=logdir, updates=0, hidden_sizes=(4,), progress=False)
        assert run.replay.n_transitions_stored == 3 * LENGTH + 1
        assert_holds(run.replay, arm.actions, arm.places)


def test_a_torn_record_costs_one_step_and_damage_is_told(tmp_path):
    folder, _ = killed(tmp_path, 4)
    (file,) = (folder / "steps").iterdir()
    file.write_bytes(data := file.read_bytes()[:-5])
    assert [len(entries) for _, entries in journal.read_episodes(folder)] == [4]
    file.write_bytes(data[: len(data) // 2] + b"?" + data[len(data) // 2 + 1 :])
    with pytest.warns(UserWarning, match="is damaged"):
        assert train(Arm(), logdir=folder, steps=0).steps == 1


def test_a_step_that_was_refused_does_not_stop_every_resume(tmp_path):
    class Glitch(Arm):
        def step(self, action):
            seen, *rest = super().step(action)
            return seen | ({"observation": np.full(2, np.inf)} if len(self.actions) == 3 else {}), *rest

    with pytest.raises(UsageError, match="infinity"):
        train(Glitch(), logdir=tmp_path, steps=5, check=False)
    with pytest.warns(UserWarning, match="used up to step 2"):
        assert train(Arm(), logdir=tmp_path, steps=8).steps == 8
    assert goalrl.train(dataset=tmp_path, updates=0, progress=False).replay.n_transitions_stored >= 5


def test_ctrl_c_saves_every_step(tmp_path):
    arm = Arm(lambda arm: len(arm.actions) == 3 and signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        train(arm, logdir=tmp_path)
    assert (len(arm.actions), goalrl.run.latest_checkpoint(tmp_path).name) == (4, "ckpt-4")


def test_training_goes_on_when_steps_cannot_be_written(tmp_path):
    (tmp_path / "steps").touch()
    with pytest.warns(UserWarning, match="Could not write a step"):
        assert train(Arm(), logdir=tmp_path, steps=3).steps == 3


def test_a_run_cannot_leave_real_time(tmp_path):
    train(Arm(), logdir=tmp_path, steps=1)
    with pytest.raises(UsageError, match="realtime was True"):
        train(Arm(), logdir=tmp_path, realtime=False, check=False, eval_every=None)


def test_an_info_keeps_its_data_and_nothing_else(tmp_path):
    info = {"forces": np.eye(2, dtype=np.float16), "deep": {"name": "left\n", "on": np.True_}, "handle": object()}
    file = journal.EpisodeWriter(tmp_path, 7)
    for _ in range(2):
        file.write(journal.Entry({"reward": np.float32(1)}, info))
    file.close()
    ((first, (entry, _)),) = journal.read_episodes(tmp_path)
    np.testing.assert_equal((first, entry.info), (7, info | {"handle": None}))


def test_a_ros_array_reaches_the_disk_and_secrets_do_not(tmp_path):
    class Chatty(Arm):
        def step(self, action):
            *outcome, info = super().step(action)
            if "intervene_action" in info:
                info["intervene_action"] = array.array("d", info["intervene_action"])
            link = {"token": "hunter2", "bags": np.array(["/home/me/a.bag"])}
            return *outcome, info | {"link": link, "phase": "grasp"}

    train(arm := Chatty(takeovers={1}), logdir=tmp_path, steps=3)
    assert_holds(goalrl.train(dataset=tmp_path, updates=0, progress=False).replay, arm.actions, arm.places)
    ((_, entries),) = journal.read_episodes(tmp_path)
    assert entries[-1].info["link"] == {"token": "<secret>", "bags": ["<path to a.bag>"]}
    assert entries[-1].info["phase"] == "grasp"
