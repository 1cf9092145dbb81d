"""What a GPU needs, on stand-ins: PyTorch's meta device, which holds no numbers, and TensorFlow's second CPU."""

import functools
import json
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import goalrl
from goalrl import agents
from goalrl.errors import UsageError
from goalrl.run import LoopArgs, LoopState
from goalrl.run.trainer import Trainer
from tests.agents.parts import CONTINUOUS, assert_close, played_batch, small_agent


class Traffic(TorchDispatchMode):
    """Counts copies to the device. Reading from it raises, and it has no fused Adam."""

    copies = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if "fused_adam" in str(function):
            return None
        result = function(*args, **kwargs or {})
        self.copies += "copy" in str(function) and result.is_meta and any(getattr(x, "is_cpu", False) for x in args)
        return result


class OneBatch:
    def __init__(self, batch):
        self.sample, self.ready, self.update = (
            lambda size: batch | {"stepid": batch["reward"]},
            lambda size: True,
            lambda *_: None,
        )


@pytest.mark.parametrize("name", ["ddpg", "sac", "tqc", "dqfd", "recurrent_td3"])
def test_an_update_is_one_copy_to_the_device_and_none_back(name, monkeypatch):
    with monkeypatch.context() as building:  # Targets start as copies.
        building.setattr("goalrl.torch.runtime.read", lambda variable: np.zeros(variable.shape, np.float32))
        agent = small_agent(name, "torch", device="meta")
    state = LoopState(agent=agent, replay=OneBatch(played_batch(small_agent(name, "torch"), seed=0)))
    trainer = Trainer(state, LoopArgs(steps=1, batch_size=6))
    with Traffic() as traffic:
        trainer.train(4)
        trainer.wait()
    assert (state.updates, traffic.copies) == (4, 4)
    state.steps = 1
    with pytest.raises(NotImplementedError, match="meta tensor"):
        trainer.log()


def test_tensorflow_keeps_weights_and_moments_on_the_device(backends):
    agent = small_agent("sac", "tf", device="cpu:1")
    moments = [each for adam in agent.optimizers.values() for each in (*adam.means, *adam.squares, adam.count)]
    variables = [*agent.variables_of(*agent.networks).values(), *moments]
    assert {variable.device.rpartition("device:")[2] for variable in variables} == {"CPU:1"}
    here = small_agent("sac", "tf")
    batch = played_batch(here, seed=0)
    agent.load(here.save())
    assert_close(agent.train(None, batch)[2], here.train(None, batch)[2], tolerance=1e-5)


def test_tensorflow_starts_whatever_keras_json_says_and_claims_no_whole_gpu(tmp_path):
    (tmp_path / "keras.json").write_text(json.dumps({"backend": "jax"}))
    script = "import os, goalrl.tf, keras; print(keras.backend.backend(), os.environ['TF_FORCE_GPU_ALLOW_GROWTH'])"
    variables = {key: value for key, value in os.environ.items() if not key.startswith(("KERAS", "TF_FORCE"))}
    done = subprocess.run(
        [sys.executable, "-c", script], env=variables | {"KERAS_HOME": str(tmp_path)}, capture_output=True
    )
    assert done.stdout.split() == [b"tensorflow", b"true"]


def test_tensorflow_says_why_it_may_see_no_gpu(backends):
    with pytest.raises(UsageError, match=r"CUDA's libraries.*and-cuda"):
        small_agent("ddpg", "tf", device="cuda:7")


def test_a_recurrent_layer_stays_fit_for_cudnns_backward_pass():
    module = goalrl.torch.runtime.adopt(torch.nn.Sequential(torch.nn.GRU(2, 2, 2, dropout=0.5), torch.nn.Dropout()))
    assert (module[0].training, module[0].dropout, module[1].training) == (True, 0, False)


LATER_SETTINGS = {"fused": True, "planning": False, "foresight": 0.0, "nearing": 0.0, "smooth_critic": False}


class FirstFormat:
    """Pickles as the first release did."""

    def __init__(self, agent):
        self.agent = agent

    def __reduce__(self):
        newer = (*LATER_SETTINGS, "explorers")
        keywords = {name: value for name, value in self.agent.keywords().items() if name not in newer}
        return functools.partial(agents.DDPG, **keywords), (CONTINUOUS,), self.agent.__getstate__()


@pytest.mark.parametrize("wrap", [lambda agent: agent, FirstFormat])
def test_an_agent_pickled_on_a_gpu_opens_without_one(backend_name, wrap):
    agent = small_agent("ddpg", backend_name, **LATER_SETTINGS)
    object.__setattr__(agent.settings, "device", "cuda:7")
    with pytest.warns(UserWarning, match="opens on the CPU"):
        opened = pickle.loads(pickle.dumps(wrap(agent)))
    assert_close(opened.save(), agent.save())
    assert np.isfinite(opened.train(None, played_batch(opened, seed=0))[2]["q"])
