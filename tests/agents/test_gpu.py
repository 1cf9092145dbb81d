"""On a real GPU. Each test is skipped where its framework has none."""

import importlib.util
import os
import pickle
import subprocess
import sys

import cloudpickle
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

import goalrl
from goalrl import agents
from goalrl.envs import GymEnv
from goalrl.errors import UsageError
from goalrl.networks.compute.backends import FRAMEWORKS, load_backend
from tests.agents.parts import CONTINUOUS, GRID, QUIET, SMALL, assert_close, gradients, played_batch, small_agent
from tests.fused.test_updates import images_and_ids

REACH, BITS = "goalrl/PointReach-v0", "goalrl/BitFlip-v0"
OBSERVATION = np.array([0.1, -0.2, 0.3], np.float32)
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU.")


@pytest.fixture(scope="module", params=FRAMEWORKS)
def on_gpu(request):
    """The name of a back end that has one."""
    if not importlib.util.find_spec(FRAMEWORKS[request.param]):
        pytest.skip("The framework is not installed.")
    if request.param == "tf":
        request.getfixturevalue("backends")
    try:
        load_backend(request.param).runtime.prepare(["cuda"])
    except UsageError as error:
        pytest.skip(str(error))
    return request.param


def assert_like_the_cpu(there, here, batch):
    there.load(here.save())
    assert_close(*(dict(enumerate(agent.train(None, batch)[1:])) for agent in (there, here)), tolerance=1e-5)
    assert_close(gradients(there), gradients(here), tolerance=1e-5)


@pytest.mark.parametrize("name", SMALL)
def test_an_update_agrees_with_the_cpus(on_gpu, name):
    there, here = small_agent(name, on_gpu, device="cuda"), small_agent(name, on_gpu)
    for seed in range(2):
        assert_like_the_cpu(there, here, played_batch(here, seed))
        assert_close(there.save(), here.save(), tolerance=2e-5)


def test_so_does_one_on_images_and_ids(on_gpu):
    spec, batch = images_and_ids()
    there, here = (agents.DQN(spec, backend=on_gpu, embedding_dim=3, device=device) for device in ("cuda", "cpu"))
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        assert_like_the_cpu(there, here, batch)


@pytest.mark.parametrize(
    ("algo", "env", "settings"),
    [
        *((algo, REACH, {}) for algo in ("ddpg", "td3", "sac", "tqc", "recurrent_td3", "gcbc", "gciql", "crl")),
        *((algo, BITS, {}) for algo in ("dqn", "sac")),
        *((algo, REACH, {"rollout_length": 16}) for algo in ("ppo", "impala")),
        ("ddpg", REACH, {"precision": "bfloat16", "prioritized": True, "max_gradient_norm": 1.0}),
        ("ddpg", REACH, {"planning": True}),
    ],
    ids=str,
)
def test_a_run_trains_and_its_policy_opens_on_the_cpu(on_gpu, algo, env, settings, tmp_path):
    settings = settings | QUIET | ({} if "rollout_length" in settings else {"warmup_steps": 300})
    run = goalrl.train(env, algo=algo, backend=on_gpu, device="cuda", steps=350, logdir=tmp_path, **settings)
    assert run.agent.updates
    observation, opened = GymEnv(env).reset(seed=0)[0], goalrl.load_policy(tmp_path, backend=on_gpu)
    run.policy.reset()
    assert_allclose(*(each.get_action(observation, deterministic=True)[0] for each in (run.policy, opened)), atol=1e-4)


def test_it_learns_from_demonstrations_and_datasets(on_gpu, tmp_path):
    common = {"backend": on_gpu, "device": "cuda", **QUIET}
    path = {
        "observations": [0, 1],
        "actions": [2, 1],
        "rewards": [0, 1],
        "terminals": [0, 1],
        "next_observations": [1, 3],
    }
    run = goalrl.train(**GRID, algo="dqfd", demonstrations=[path], pretrain_updates=100, steps=20, **common)
    assert run.policy.get_action(0, deterministic=True)[0] == 2
    moves = np.random.default_rng(0).uniform(-1, 1, (20, 30, 2)).astype(np.float32)
    places, ends = 0.1 * (moves.cumsum(1) - moves), np.arange(600) % 30 == 29
    np.savez(
        log := tmp_path / "log.npz", observations=places.reshape(-1, 2), actions=moves.reshape(-1, 2), terminals=ends
    )
    assert goalrl.train(dataset=log, updates=20, **common).agent.updates == 20


def test_it_learns_and_resumes_on_either_device(on_gpu, tmp_path):
    for steps, device in (1500, "cuda"), (1600, "cpu"), (3000, "cuda"):
        run = goalrl.train(REACH, backend=on_gpu, device=device, steps=steps, logdir=tmp_path, **QUIET)
    assert run.agent.devices == ("cuda",)
    assert goalrl.evaluate(run.policy, REACH, episodes=20).success_rate >= 0.9


@needs_cuda
def test_a_batch_may_be_split_over_a_gpu_and_the_cpu():
    there, here = small_agent("dqn", "torch", devices=["cuda", "cpu"]), small_agent("dqn", "torch")
    assert_like_the_cpu(there, here, played_batch(here, seed=0))


@needs_cuda
def test_a_batch_too_large_for_the_gpu_is_refused():
    policy = goalrl.torch.ContinuousMLPPolicy(CONTINUOUS, hidden_sizes=(2**16,)).cuda()
    with pytest.raises(UsageError, match=r"memory of 'cuda.*batch_size"):
        policy.get_actions(np.zeros((2**22, 3), np.float32))


@needs_cuda
def test_a_policy_acts_wherever_it_is_moved():
    policy = goalrl.torch.GaussianMLPPolicy(CONTINUOUS, output_w_init="fan_in_uniform")
    expected = policy.get_action(OBSERVATION, deterministic=True)[0]
    for device in "cuda", "cpu":
        assert_allclose(policy.to(device).get_action(OBSERVATION, deterministic=True)[0], expected, atol=1e-5)
    assert policy._cache.functions["_step"].is_fused


@pytest.fixture
def own_agent():
    policy = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.GELU(), nn.Linear(4, 2))
    agent = small_agent("td3", "torch", policy=policy.cuda(), qf=nn.Linear(5, 1), averaging_rate=1, device="cuda")
    agent.train(None, played_batch(agent, seed=0))
    return agent


@needs_cuda
def test_pickles_and_workers_of_a_users_module_need_no_gpu(own_agent, tmp_path):
    parts = own_agent, own_agent.policy_network, cloudpickle.dumps(own_agent.worker_recipe())
    (tmp_path / "parts").write_bytes(pickle.dumps(parts))
    script = f"""
import pickle, numpy
agent, policy, recipe = pickle.load(open("parts", "rb"))
worker = pickle.loads(recipe)()
worker.load_actor(agent.save_actor())
policies = agent.policy_network, policy, worker.network
numpy.save("actions", [each.get_action(numpy.float32({OBSERVATION.tolist()}))[0] for each in policies])
"""
    variables = os.environ | {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=variables, check=True)
    assert_allclose(np.load(tmp_path / "actions.npy"), [own_agent.policy_network.get_action(OBSERVATION)[0]] * 3, 1e-5)
    assert pickle.loads(pickle.dumps(own_agent)).devices == ("cuda",)


@needs_cuda
def test_export_leaves_the_policy_on_the_gpu(own_agent, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    for policy in own_agent.policy_network, small_agent("sac", "torch", device="cuda").policy_network:
        goalrl.export(policy, path := tmp_path / f"{type(policy).__name__}.onnx")
        (actions,) = onnxruntime.InferenceSession(path).run(None, {"observation": OBSERVATION[None]})
        assert_allclose(actions[0], policy.get_action(OBSERVATION, deterministic=True)[0], atol=1e-5)
        assert all(weight.is_cuda for weight in policy.parameters())
