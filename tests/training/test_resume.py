import os
import shutil
import signal
import subprocess
import sys

import pytest

import goalrl
from goalrl.run import latest_checkpoint
from tests.training.small import same_weights, snapshot, train

KILLED = """
import os, signal, sys
from tests.training.small import train

def kill(state):
    if state.steps == 91:
        if keras := sys.modules.get("keras"):
            print(keras.backend.backend(), os.environ["TF_FORCE_GPU_ALLOW_GROWTH"], flush=True)
        os.kill(os.getpid(), signal.SIGKILL)

train(backend=sys.argv[1], logdir=sys.argv[2], steps=130, save_every=0, callback=kill)
"""


def test_a_killed_run_ends_with_the_weights_of_one_left_alone(backend_name, tmp_path, tmp_path_factory, pytestconfig):
    """A fresh process is dear, so this one also shows how a framework starts."""
    (home := tmp_path_factory.mktemp("keras")).joinpath("keras.json").write_text('{"backend": "jax"}')
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("KERAS", "TF_C", "TF_F"))}
    variables["KERAS_HOME"] = str(home)
    command = [sys.executable, "-c", KILLED, backend_name, tmp_path]
    killed = subprocess.run(command, cwd=pytestconfig.rootpath, env=variables, capture_output=True, text=True)
    assert (killed.returncode, killed.stderr) == (-signal.SIGKILL, "")  # Nor does a framework's start make a noise.
    # Keras runs on TensorFlow whatever its file says, and TensorFlow claims no whole GPU.
    assert killed.stdout.split() == (["tensorflow", "true"] if backend_name == "tf" else [])
    assert latest_checkpoint(tmp_path).name == "ckpt-80"
    resumed, alone = train(backend=backend_name, logdir=tmp_path, steps=130), train(backend=backend_name, steps=130)
    assert all(same_weights(network, alone.agent.networks[name]) for name, network in resumed.agent.networks.items())


class Crash(Exception):
    pass


def crash(state):
    if state.steps == 91:
        raise Crash


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("goalrl/PointReach-v0", {"algo": "sac", "prioritized": True, "n_step": 3, "updates_per_step": 0.3}),
        ("goalrl/MirrorReach-v0", {"algo": "recurrent_td3", "hidden_dim": 4, "updates_per_step": 0.1}),
        ("goalrl/BitFlip-v0", {"algo": "dqn"}),
        ("CartPole-v1", {"algo": "ppo", "policy_type": "gru", "rollouts": 2, "rollout_length": 8, "epochs": 1}),
    ],
)
def test_other_agents_resume_exactly(env, settings, tmp_path):
    settings = {"steps": 130, "hidden_sizes": (8,), "batch_size": 16, "eval_episodes": 1, "progress": False, **settings}
    settings |= {} if settings["algo"] == "ppo" else {"warmup_steps": 30}
    with pytest.raises(Crash):
        goalrl.train(env, logdir=tmp_path, save_every=0, callback=crash, **settings)
    shutil.rmtree(latest_checkpoint(tmp_path))  # As after a kill, which leaves only the scheduled saves.
    assert latest_checkpoint(tmp_path).name != "ckpt-0"
    assert same_weights(goalrl.train(env, logdir=tmp_path, **settings).policy, goalrl.train(env, **settings).policy)


def test_a_run_goes_on_in_the_other_back_end(backend_name, tmp_path):
    other = "tf" if backend_name == "torch" else "torch"
    first = train(backend=backend_name, logdir=tmp_path)
    assert same_weights(train(backend=other, logdir=tmp_path).policy, first.policy)
    second = train(backend=other, logdir=tmp_path, steps=80)
    assert (second.steps, second.agent.updates, second.replay.n_transitions_stored) == (80, 50, 80)
    assert not same_weights(second.policy, first.policy)


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"seed": 1}, "seed"),
        ({"algo": "td3"}, "algo"),
        ({"target_rate": 0.5}, "target_rate"),
        ({"replay_k": 1}, "replay_k"),
        ({"env": "goalrl/MirrorReach-v0"}, "env was"),
        ({"max_episode_length": 5}, "max_episode_length"),
    ],
)
def test_a_different_run_is_refused_by_name(change, name, tmp_path):
    train(logdir=tmp_path, steps=20)
    before = snapshot(tmp_path)
    with pytest.raises(goalrl.UsageError, match=name):
        train(logdir=tmp_path, **change)
    assert snapshot(tmp_path) == before


def test_recorded_settings_repeat_a_run():
    run = train(seed=5)
    assert same_weights(goalrl.train(**run.settings).policy, run.policy)
