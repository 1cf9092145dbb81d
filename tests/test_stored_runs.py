"""The second promise: stored runs open whole. `python -m tests.test_stored_runs` makes any missing fixture."""

import json
import pickle
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest

import goalrl
from goalrl.run.storage import FORMAT_VERSION

FIXTURES = Path(__file__).parent / "fixtures"
SMALL = {"hidden_sizes": (3,), "batch_size": 4, "progress": False, "seed": 0}
_POINT = {"env": "goalrl/PointReach-v0", "warmup_steps": 10}
_BITS = {"env": "goalrl/BitFlip-v0", "env_kwargs": {"n_bits": 2}, "warmup_steps": 10}
_FLIP = {
    "observations": [{"observation": [0, 0], "achieved_goal": [0, 0], "desired_goal": [1, 0]}],
    "next_observations": [{"observation": [1, 0], "achieved_goal": [1, 0], "desired_goal": [1, 0]}],
    "actions": [0],
    "rewards": [0.0],
    "terminals": [True],
}
CALLS = {
    "ddpg": {"env": "goalrl/PointReach-v0", "warmup_steps": 10},
    "ppo": {"env": "goalrl/PointReach-v0", "algo": "ppo", "rollouts": 1, "rollout_length": 8, "epochs": 1},
    **{algo: {**_POINT, "algo": algo} for algo in ("td3", "sac")},
    "tqc": {**_POINT, "algo": "tqc", "quantiles": 3, "practice": 0.5, "prioritized": True},
    "recurrent_td3": {**_POINT, "algo": "recurrent_td3", "hidden_dim": 2, "sequence_length": 2},
    "dqn": {**_BITS, "algo": "dqn"},
    "dqfd": {**_BITS, "algo": "dqfd", "pretrain_updates": 2, "demonstrations": [_FLIP]},
    "impala": {"env": _POINT["env"], "algo": "impala", "rollouts": 1, "rollout_length": 8, "batch_size": None},
    "exp3": {"env": "goalrl/Bandit-v0", "algo": "exp3", "hidden_sizes": None, "batch_size": None},
}


def keywords_of(name):
    return {key: value for key, value in (SMALL | CALLS[name]).items() if value is not None}


def action_of(policy):
    observation = {
        key: np.full(space.shape, 0.25).astype(space.dtype) for key, space in policy.env_spec.observation_space.items()
    }
    return policy.get_action(observation, deterministic=True)[0]


@pytest.mark.parametrize(
    "stored", sorted(FIXTURES.glob("runs_v*/*.zip")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_a_stored_run_acts_the_same_and_goes_on(stored, backend_name, tmp_path):
    call, logdir = keywords_of(stored.stem), tmp_path
    shutil.unpack_archive(stored, logdir)
    expected = json.loads((logdir / "expected.json").read_text())
    policies = [goalrl.load_policy(logdir, backend=backend_name)]
    agents = [goalrl.load_agent(logdir, backend=backend_name), *map(unpickle, logdir.glob("agent.pickle"))]
    for policy in policies + [agent.policy_network for agent in agents]:
        np.testing.assert_allclose(action_of(policy), expected["action"], atol=1e-6)

    run = goalrl.train(**call, logdir=logdir, backend=backend_name, steps=40)
    assert (run.steps, getattr(run.agent, "updates", None)) == (40, expected["updates_by_step_40"])
    assert getattr(run.replay, "n_transitions_stored", 40) == 40 + ("demonstrations" in call)
    assert goalrl.train(logdir=logdir, steps=50).steps == 50


def unpickle(path):
    return pickle.loads(path.read_bytes())


def store(call, archive):
    with tempfile.TemporaryDirectory() as name:
        logdir = Path(name)
        run = goalrl.train(**call, logdir=logdir, steps=20)
        action, updates = action_of(run.policy), getattr(goalrl.train(**call, steps=40).agent, "updates", None)
        (logdir / "agent.pickle").write_bytes(pickle.dumps(run.agent))
        (logdir / "expected.json").write_text(json.dumps({"action": action.tolist(), "updates_by_step_40": updates}))
        for spare in ("ckpt-0", "tensorboard"):
            shutil.rmtree(logdir / spare)
        shutil.make_archive(archive.with_suffix(""), "zip", logdir)


if __name__ == "__main__":
    for name in CALLS:
        if not (archive := FIXTURES / f"runs_v{FORMAT_VERSION}" / f"{name}.zip").exists():
            store(keywords_of(name), archive)
