"""What is left when `train` returns, and what a later call makes of it."""

import json
import pickle
import signal

import gymnasium
import numpy as np
import pytest
import torch

import goalrl
from goalrl.agents import DDPG, TD3
from goalrl.envs import GymEnv
from goalrl.envs.instances.making import make_env
from goalrl.replay import SequenceBuffer
from goalrl.run import latest_checkpoint
from goalrl.torch import ContinuousMLPPolicy, ContinuousMLPQFunction
from tests.training.small import POINT, same_weights, snapshot, train

FEEDING = {"steps": 40, "batch_size": 8, "warmup_steps": 30, "progress": False}


def test_a_run_that_met_its_target_trains_no_further(tmp_path):
    settings = {"logdir": tmp_path, "steps": 30, "eval_every": 10, "eval_episodes": 1}
    assert [train(**settings, target_success=0).steps for _ in range(2)] == [10, 10]
    assert train(**settings | {"eval_episodes": 2}, target_success=0).steps == 20
    assert train(**settings).steps == 30


@pytest.mark.parametrize(("role", "kind"), [("policy", ContinuousMLPPolicy), ("qf", ContinuousMLPQFunction)])
def test_a_changed_network_is_refused_even_if_the_weights_fit(role, kind, tmp_path):
    spec = GymEnv(POINT).spec
    train(logdir=tmp_path, steps=5, **{role: kind(spec, hidden_sizes=(4,))})
    before = snapshot(tmp_path)
    with pytest.raises(goalrl.UsageError, match="hidden_nonlinearity=tanh"):
        train(logdir=tmp_path, steps=10, **{role: kind(spec, hidden_sizes=(4,), hidden_nonlinearity="tanh")})
    assert snapshot(tmp_path) == before
    assert train(logdir=tmp_path, steps=10, **{role: kind(spec, hidden_sizes=(4,), hidden_w_init="zeros")}).steps == 10


def test_a_second_warm_up_of_one_agent_is_pointed_out():
    agent = DDPG(GymEnv(POINT).spec, hidden_sizes=(4,))
    goalrl.train(POINT, agent=agent, **FEEDING)
    with pytest.warns(UserWarning, match="trained before"):
        goalrl.train(POINT, agent=agent, **FEEDING)


class Resets(gymnasium.Wrapper):
    def __init__(self, interrupt_at=None):
        super().__init__(make_env(POINT))
        self.seeds, self.interrupt_at = [], interrupt_at

    def reset(self, *, seed=None, options=None):
        self.seeds.append(seed)
        if len(self.seeds) == self.interrupt_at:
            signal.raise_signal(signal.SIGINT)
        return super().reset(seed=seed, options=options)


def test_ctrl_c_cuts_an_evaluation_short_and_saves(tmp_path):
    env = Resets(interrupt_at=2)
    with pytest.raises(KeyboardInterrupt):
        train(logdir=tmp_path, eval_env=env, eval_every=10, eval_episodes=100)
    assert (len(env.seeds), latest_checkpoint(tmp_path).name) == (2, "ckpt-10")
    assert not (tmp_path / "best").exists()


def test_evaluation_leaves_alone_the_one_env_that_a_function_gives(tmp_path):
    env = Resets()
    train(lambda: env, logdir=tmp_path, steps=10, eval_every=5, eval_episodes=1, check=False)
    assert len(env.seeds) == 1
    lines = map(json.loads, (tmp_path / "metrics.jsonl").read_text().splitlines())
    assert sum("eval/mean_return" in line for line in lines) == 2


def test_a_buffer_with_long_windows_does_not_change_n_step():
    spec = GymEnv(POINT).spec
    run = goalrl.train(POINT, agent=DDPG(spec, hidden_sizes=(4,)), replay=SequenceBuffer(5, 100), **FEEDING)
    batch, twin = run.replay.sample(8), pickle.loads(pickle.dumps(run.agent))
    short = {key: column[:, :2] for key, column in batch.items()}
    np.testing.assert_array_equal(run.agent.train(None, batch)[1]["priority"], twin.train(None, short)[1]["priority"])
    with pytest.raises(goalrl.UsageError, match="windows of 4 rows"):
        DDPG(spec, hidden_sizes=(4,), n_step=3).train(None, short)


def test_a_pickled_agent_learns_on_as_the_original_does(backend_name):
    run = train(algo="sac", backend=backend_name, steps=33)
    twin, batch = pickle.loads(pickle.dumps(run.agent)), run.replay.sample(16)
    for agent in (run.agent, twin):
        agent.train(None, batch)
    assert all(same_weights(network, twin.networks[name]) for name, network in run.agent.networks.items())


def test_an_agent_pickles_with_functions_that_build_its_networks():
    def critic():
        return torch.nn.LazyLinear(1)

    agent = TD3(GymEnv(POINT).spec, qf=[critic, critic], hidden_sizes=(4,))
    assert same_weights(pickle.loads(pickle.dumps(agent)).critics[1], agent.critics[1])
    with pytest.raises(goalrl.UsageError, match="version 99"):
        agent.__setstate__({"state": agent.save() | {"version": 99}})


def test_a_stored_agent_opens(pytestconfig):
    agent = pickle.loads((pytestconfig.rootpath / "tests/fixtures/agent-1.pkl").read_bytes())
    assert (type(agent), agent.updates, agent.settings.hidden_sizes) == (DDPG, 3, (2,))
