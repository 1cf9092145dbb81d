import os
import signal
import time

import numpy as np
import psutil
import pytest

from goalrl.errors import UsageError
from goalrl.run import latest_checkpoint
from goalrl.run.ray import driver as ray_driver
from goalrl.stored import storage
from tests.run.parts import CountingEnv, ListLogger, NoisyAgent, run

pytestmark = pytest.mark.usefixtures("ray_cluster")


class PlacedEnv(CountingEnv):
    """Says where it runs."""

    def __init__(self, index):
        import ray

        super().__init__()
        node = ray.get_runtime_context().get_node_id()
        self.place = {
            "index": index,
            "pid": os.getpid(),
            "node": node,
            "threads": os.environ["OMP_NUM_THREADS"],
        }

    def step(self, action):
        *outcome, info = super().step(action)
        return *outcome, {**info, **self.place, "unpicklable": (item for item in ())}


class StampingAgent(NoisyAgent):
    """Stamps each row with its worker, and with the updates that it knew of."""

    def assign(self, worker, workers, seed):
        self.worker = worker

    def save_actor(self):
        return {"updates": self.calls["train"]}

    def load_actor(self, state):
        self.updates = state["updates"]

    def policy(self, carry, obs, mode="train"):
        stamps = {"worker": self.worker, "updates": self.updates}
        extras = {key: np.full(len(obs["count"]), value) for key, value in stamps.items()}
        return carry, super().policy(carry, obs)[1], extras


def places(state, key):
    return {info[key] for info in state.replay.infos if key in info}


def assert_whole_episodes(columns):
    expected = np.where(columns["is_first"][1:], 0, columns["count"][:-1] + 1)
    np.testing.assert_array_equal(columns["count"][1:], expected)
    np.testing.assert_array_equal(columns["is_last"], columns["count"] == 10)


def assert_gone(pids):
    processes = [process for process in psutil.process_iter() if process.pid in pids]
    assert not psutil.wait_procs(processes, timeout=10)[1]


def test_more_workers_than_cores_on_two_nodes():
    import ray

    logger = ListLogger()
    state = run(
        agent=StampingAgent,
        env=PlacedEnv,
        logger=lambda: logger,
        steps=1200,
        train_ratio=2,
        envs=2,
        workers=3,
        worker_rounds=8,
    )
    assert state.steps == 1200
    assert state.updates == 600
    assert places(state, "index") == set(range(6))
    nodes = {info["index"] // 2: info["node"] for info in state.replay.infos if "node" in info}
    assert nodes[0] == nodes[2] != nodes[1]
    assert places(state, "threads") == {"1"}
    for env in range(6):
        columns = state.replay.columns(env)
        assert_whole_episodes(columns)
        assert set(columns["worker"]) == {env // 2}
        # Each fragment has newer weights than the one before, once the first two are in.
        assert (np.diff(columns["updates"][8::8]) > 0).all()
    assert set(logger.values("worker/2/return")) == {10}
    assert logger.values("worker/0/steps_per_second") and logger.values("log/speed")
    assert ray.is_initialized()
    assert_gone(places(state, "pid"))


def test_a_worker_whose_node_has_just_left_goes_to_another(monkeypatch):
    import ray

    gone = {"NodeID": ray.NodeID.from_random().hex(), "Alive": True, "Resources": {"CPU": 64}}
    listings = iter([[gone], ray.nodes()])
    monkeypatch.setattr(ray, "nodes", lambda: next(listings))
    with pytest.warns(UserWarning, match="Worker 0 died"):
        state = run(env=PlacedEnv, steps=20, workers=1)
    assert state.steps == 20


def test_a_killed_worker_is_replaced(tmp_path):
    killed = []

    def kill_then_wait(state):
        rows, info = state.replay.rows[0], state.replay.infos[-1]
        if not killed and len(rows) > 20 and info.get("index") == 0:
            killed.append(info["pid"])
            os.kill(info["pid"], signal.SIGKILL)
        return len(rows) > 100

    with pytest.warns(UserWarning, match="Worker 0 died"):
        state = run(
            env=PlacedEnv,
            callbacks=[kill_then_wait],
            steps=10**6,
            workers=1,
            worker_rounds=7,
            logdir=tmp_path,
        )
    columns = state.replay.columns()
    assert len(places(state, "pid")) == 2
    assert_whole_episodes(columns)
    assert (columns["is_first"][1:] & ~columns["is_last"][:-1]).sum() == 1
    assert not columns["is_terminal"].any()
    starts = columns["noise"][columns["is_first"]]
    assert len(np.unique(starts, axis=0)) == len(starts)


def test_a_cluster_is_joined_by_its_address_and_left_running(ray_cluster):
    import ray

    ray.shutdown()
    try:
        assert run(workers=1, ray_address=ray_cluster).steps == 40
        assert not ray.is_initialized()
    finally:
        ray.init(address=ray_cluster)


def test_a_users_exception_arrives_with_its_traceback_after_a_save(tmp_path):
    class Env(CountingEnv):
        def step(self, action):
            return self.explode() if self.steps == 18 else super().step(action)

        def explode(self):
            raise KeyError("the gripper fell off")

    with pytest.raises(KeyError) as caught:
        run(env=lambda index: Env(), workers=1, worker_rounds=1, logdir=tmp_path)
    assert latest_checkpoint(tmp_path).name == "ckpt-18"
    assert "the gripper fell off" in str(caught.value) and "in explode" in str(caught.value)


def test_nan_in_a_worker_is_named():
    class Env(CountingEnv):
        def step(self, action):
            return self.observation, np.nan, False, False, {}

    with pytest.raises(UsageError, match=r"^Env 0 gave NaN in 'reward'"):
        run(env=lambda index: Env(), workers=1)


@pytest.mark.filterwarnings("ignore:Worker 0 died")
def test_a_worker_that_always_dies_is_given_up():
    with pytest.raises(RuntimeError, match="died 3 times in a row"):
        run(env=lambda index: os._exit(1), workers=1)


class TallyingAgent(StampingAgent):
    """Its exploration is a count of the rounds that this worker has played, from a start of its own."""

    def assign(self, worker, workers, seed):
        self.tally = np.array([1000 * worker])

    def save_exploration(self):
        return {"tally": self.tally}

    def load_exploration(self, state):
        self.tally = state["tally"]

    def policy(self, carry, obs, mode="train"):
        self.tally += 1
        return carry, {"action": np.zeros(1, int)}, {"tally": self.tally}


def test_exploration_and_env_attributes_outlast_a_worker_and_exploration_a_run(tmp_path):
    killed = []

    def shorten_then_kill(state):
        if state.steps == 1:
            state.set_env_attr("length", 3)
            with pytest.raises(UsageError, match="value of length"):
                state.set_env_attr("length", (item for item in ()))
        if not killed and state.steps > 30 and (pid := state.replay.infos[-1].get("pid")):
            killed.append(pid)
            os.kill(pid, signal.SIGKILL)

    def tallies():
        saved = storage.read_state(latest_checkpoint(tmp_path), "exploration")
        return {worker: part["tally"].item() for worker, part in saved.items()}

    settings = {"agent": TallyingAgent, "env": PlacedEnv, "logdir": tmp_path, "worker_rounds": 4}
    with pytest.warns(UserWarning, match="Worker 0 died"):
        state = run(steps=80, workers=1, callbacks=[shorten_then_kill], **settings)
    columns = state.replay.columns()
    assert len(places(state, "pid")) == 2
    assert columns["count"][12:].max() == 3
    assert columns["tally"].tolist() == list(range(1, len(columns["tally"]) + 1))

    saved = tallies()["0"]
    both_have_sent = lambda state: len(state.replay.rows[0]) > len(columns["tally"]) and state.replay.rows.get(1)  # noqa: E731
    state = run(steps=10**6, workers=2, callbacks=[both_have_sent], **settings)
    assert state.replay.columns(0)["tally"][len(columns["tally"])] == saved + 1
    assert state.replay.columns(1)["tally"][0] == 1001

    before = tallies()
    run(steps=state.steps + 1, workers=1, **settings)
    assert tallies() == {"0": before["0"] + 4, "1": before["1"]}


@pytest.mark.parametrize(("limit", "cause"), [("_PROCESS_SECONDS", "its process"), ("_BUILDING_SECONDS", "its agent")])
def test_a_worker_that_does_not_start_is_given_up_with_the_cause(limit, cause, monkeypatch, tmp_path):
    monkeypatch.setattr(ray_driver, limit, 0)
    monkeypatch.setattr(ray_driver, "_CLOSING_SECONDS", 0)
    with pytest.raises(UsageError, match=f"Worker 0 has not started .*{cause}"):
        run(env=lambda index: time.sleep(600), workers=1, logdir=tmp_path / "run")
    assert not (tmp_path / "run").exists()
