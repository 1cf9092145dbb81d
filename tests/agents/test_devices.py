"""What a GPU needs, on stand-ins: PyTorch's meta device, which holds no numbers, and TensorFlow's second CPU."""

import functools
import pickle

import numpy as np
import pytest
import threadpoolctl
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import goalrl
from goalrl import agents
from goalrl.errors import UsageError
from goalrl.networks.pickling import portable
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


def test_workers_get_a_users_module_on_the_cpu():
    module = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2)).to("meta")
    module.scale, module[0].bias.requires_grad = torch.ones(2, device="meta"), False
    sent = pickle.loads(pickle.dumps(portable(module)))
    assert all(tensor.is_cpu for tensor in (*sent.state_dict().values(), sent.scale))
    assert [weight.requires_grad for weight in sent.parameters()] == [True, False, True, True]
    assert module[0].weight.is_meta


@pytest.mark.parametrize(("device", "may_return_early"), [("cuda:0", True), ("mps", False)])
def test_only_cuda_copies_an_array_without_blocking(device, may_return_early, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "to", lambda _, device, non_blocking: non_blocking)
    assert goalrl.torch.runtime.as_tensor(np.zeros(2), device) is may_return_early


@pytest.mark.filterwarnings("ignore:TensorFlow has started")
def test_numpy_obeys_threads(backend_name):
    with threadpoolctl.threadpool_limits(2, "blas"):
        small_agent("dqn", backend_name, threads=1)
        assert {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"} == {1}


def test_a_batch_whose_activations_cannot_fit_is_refused_before_the_first_step(monkeypatch):
    monkeypatch.setattr("goalrl.replay.checks.total_memory", lambda: 10**9)
    agent = small_agent("dqn", "torch", hidden_sizes=(4096,))
    agent.init_train(2**14)
    with pytest.raises(UsageError, match=r"batch_size of 32,768 needs 1\.1 GB"):
        agent.init_train(2**15)
