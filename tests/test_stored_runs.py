"""The second promise: stored runs open whole. `python -m tests.test_stored_runs` makes any missing fixture."""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest

import goalrl
from goalrl.envs import GymEnv
from goalrl.run.storage import FORMAT_VERSION

FIXTURES = Path(__file__).parent / "fixtures"
SMALL = {"hidden_sizes": (3,), "batch_size": 4, "progress": False, "seed": 0}
CALLS = {
    "ddpg": {"env": "goalrl/PointReach-v0", "warmup_steps": 10},
    "ppo": {"env": "goalrl/PointReach-v0", "algo": "ppo", "rollouts": 1, "rollout_length": 8, "epochs": 1},
}


def action_of(policy, env):
    observation = {key: np.full(space.shape, 0.25) for key, space in GymEnv(env).observation_space.items()}
    return policy.get_action(observation, deterministic=True)[0]


@pytest.mark.parametrize(
    "stored", sorted(FIXTURES.glob("runs_v*/*.zip")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_a_stored_run_acts_the_same_and_goes_on(stored, backend_name, tmp_path):
    call, logdir = CALLS[stored.stem], tmp_path
    shutil.unpack_archive(stored, logdir)
    expected = json.loads((logdir / "expected.json").read_text())
    policy = goalrl.load_policy(logdir, backend=backend_name)
    np.testing.assert_allclose(action_of(policy, call["env"]), expected["action"], atol=1e-6)

    run = goalrl.train(**call, **SMALL, logdir=logdir, backend=backend_name, steps=40)
    assert (run.steps, run.agent.updates) == (40, expected["updates_by_step_40"])
    assert getattr(run.replay, "n_transitions_stored", 40) == 40


def store(call, archive):
    with tempfile.TemporaryDirectory() as name:
        logdir = Path(name)
        action = action_of(goalrl.train(**call, **SMALL, logdir=logdir, steps=20).policy, call["env"])
        updates = goalrl.train(**call, **SMALL, steps=40).agent.updates
        (logdir / "expected.json").write_text(json.dumps({"action": action.tolist(), "updates_by_step_40": updates}))
        for spare in ("ckpt-0", "tensorboard"):
            shutil.rmtree(logdir / spare)
        shutil.make_archive(archive.with_suffix(""), "zip", logdir)


if __name__ == "__main__":
    for name, call in CALLS.items():
        if not (archive := FIXTURES / f"runs_v{FORMAT_VERSION}" / f"{name}.zip").exists():
            store(call, archive)
