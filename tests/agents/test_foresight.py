"""What DDPG's and TD3's critics add: the head that predicts what an action does, and smoothness."""

import json
from math import log

import numpy as np
import pytest
from pytest import approx

import goalrl
from goalrl import agents
from goalrl.agents.core import foresight
from goalrl.envs import GymEnv
from goalrl.networks.compute.backends import load_backend
from tests.agents.parts import CONTINUOUS, QUIET, flags, played_batch, small_agent
from tests.agents.test_losses import CONTINUOUS as LINE
from tests.agents.test_losses import close, linear, train, windows

POINT = "goalrl/PointReach-v0"
TINY = {"hidden_sizes": (4,), "batch_size": 8, "warmup_steps": 10}


def test_the_losses_by_hand(backend_name):
    plain = {"hidden_sizes": (1,), "layer_normalization": False, "action_penalty": 0, "imitation": 0}
    agent = linear(agents.DDPG, LINE, backend_name, foresight=2, nearing=5, smooth_critic=False, **plain)
    given = {"foresight": {"head.weight": [[3]]}, "critic_0": {"hidden_0.weight": [[1, 1]]}}  # The feature: s + a.
    for name, network in agent.networks.items():
        zeros = {key: np.zeros_like(value) for key, value in network.read_weights().items()}
        network.write_weights(zeros | {key: np.array(rows, float) for key, rows in given.get(name, {}).items()})
    result = train(agent, windows("F.", "FT", action=0.5))

    # Every value is 0 and its target 1. The feature is 1.5, so the head says 4.5. There is no goal to near.
    assert result.critic_loss == close(1 + 2 * (4.5 - 1 / 1.001) ** 2)
    assert result.actor_loss == close(0)


def steps(achieved, dtype=np.float32):
    """Windows of two rows, whose goal is the origin."""
    achieved = np.array(achieved, dtype)
    return flags(*["F."] * len(achieved)) | {"achieved_goal": achieved, "desired_goal": np.zeros_like(achieved)}


def test_moves_are_measured_in_strides_and_gaps_in_usual_distances(backend_name):
    agent = agents.DDPG(GymEnv(POINT).spec, backend=backend_name, **TINY)
    data = agent._foresight.prepare(steps([[[3, 0], [1, 0]], [[0, 1], [0, 2]], [[2, 0], [2, 0]]]))
    across, up = np.sqrt([1 / 3, 0.25 / 3]) + 0.001  # The usual distance is 2.
    np.testing.assert_allclose(data["gap"], [[-1.5, 0], [0, -0.5], [-1, 0]])
    np.testing.assert_allclose(data["stride"], [across, up])
    np.testing.assert_allclose(data["move"], [[-1 / across, 0], [0, 0.5 / up], [0, 0]])
    assert data["directness"] == approx(2 * 2 / 3 - 1)  # Two of the three goals move.


def test_the_losses_of_nearing_by_hand(backend_name):
    spec = GymEnv(POINT).spec
    plain = {"foresight": 0, "action_penalty": 0, "imitation": 0, "actor_every": 1, "learning_rate": 1e-12}
    prepared = {"gap": [[5, 8]], "stride": [1, 0.5], "move": [[0, 1]], "directness": 0.5}

    def losses(nearing):
        agent = agents.DDPG(spec, backend=backend_name, nearing=nearing, **plain, **TINY)
        for name, network in agent.networks.items():
            weights = {key: np.zeros_like(value) for key, value in network.read_weights().items()}
            if name == "foresight":
                weights["head.bias"][-2:] = 1, 4
            network.write_weights(weights)
        batch = steps([[[1, 0], [2, 0]]]) | {"reward": np.ones((1, 2)), "action": np.zeros((1, 2, 2))}
        batch["observation"] = np.zeros((1, 2, *spec.observation_space["observation"].shape))
        if nearing:
            agent._foresight.prepare = lambda *_: {key: np.array(each, float) for key, each in prepared.items()}
        metrics = agent.train(None, batch)[2]
        return np.array([metrics["critic_loss"], metrics["actor_loss"]])

    # The head is off by (1, 3). Two of its moves, of (1, 2) each, leave a gap of (3, 4).
    left = np.hypot(5, foresight.NEAR_ENOUGH)
    assert losses(6) - losses(0) == approx([6 * 0.5 * (1 + 9) / 2, 6 * 0.5 * log(left)], rel=1e-4)


@pytest.mark.parametrize("settings", [{"foresight": 0, "nearing": 0}, {"hidden_sizes": ()}])
def test_there_is_no_head_without_a_use_for_one(settings, backend_name):
    assert "foresight" in small_agent("ddpg", backend_name).networks
    assert "foresight" not in small_agent("ddpg", backend_name, **settings).networks


def test_a_state_moves_between_agents_with_and_without_the_head(backend_name):
    for first, second in ((0, 1), (1, 0)):
        source = small_agent("td3", backend_name, foresight=first, nearing=first)
        target = small_agent("td3", backend_name, foresight=second, nearing=second)
        target.load(source.save())
        np.testing.assert_equal(target.critics[0].read_weights(), source.critics[0].read_weights())
    with pytest.raises(goalrl.UsageError, match="critic_2"):
        agents.TD3(CONTINUOUS, backend=backend_name, hidden_sizes=(5,), critics=3).load(source.save())


def test_a_built_agent_resumes_a_run_only_with_its_settings(backend_name, tmp_path):
    def run(steps, **settings):
        agent = agents.DDPG(GymEnv(POINT).spec, backend=backend_name, **TINY, **settings)
        return goalrl.train(POINT, agent=agent, steps=steps, logdir=tmp_path, **QUIET)

    run(20, foresight=0, nearing=0, smooth_critic=False)
    with pytest.raises(goalrl.UsageError, match=r"foresight was 0\.0"):
        run(30, foresight=0.25)
    kept = run(25)  # What was left at its default follows the stored run.
    assert (kept.steps, kept.agent.settings.foresight, kept.agent.settings.nearing) == (25, 0, 0)
    agent = goalrl.load_agent(tmp_path, backend=backend_name)
    resumed = goalrl.train(POINT, agent=agent, steps=30, logdir=tmp_path, **QUIET)
    assert (resumed.steps, resumed.agent.settings.foresight, resumed.agent.settings.nearing) == (30, 0, 0)
    assert resumed.agent.critics[0].options.hidden_nonlinearity == "relu"


@pytest.mark.parametrize(("given", "critic"), [("relu", "silu"), ("tanh", "tanh")])
def test_only_a_relu_critic_is_made_smooth(given, critic, backend_name):
    agent = small_agent("td3", backend_name, hidden_nonlinearity=given)
    assert agent.policy_network.options.hidden_nonlinearity == given
    assert {each.options.hidden_nonlinearity for each in (*agent.critics, *agent.target_critics)} == {critic}


@pytest.mark.parametrize("smooth", [False, True])
def test_a_loaded_critic_keeps_the_nonlinearity_that_it_was_trained_with(smooth, backend_name):
    source, target = (small_agent("ddpg", backend_name, smooth_critic=each) for each in (smooth, not smooth))
    batch, seen = played_batch(source, 0), np.ones((2, 3), np.float32)
    target.get_value(seen), target.train(None, batch)  # What it has compiled must not outlive the load.
    target.load(source.save())
    np.testing.assert_allclose(target.get_value(seen), source.get_value(seen), atol=1e-6)
    first, second = (agent.train(None, batch)[2]["critic_loss"] for agent in (source, target))
    assert first == approx(second, rel=1e-5)


@pytest.mark.parametrize(
    ("dtype", "before", "after", "gap", "move"),
    [(np.float16, 1000, 500, -1, -0.5 / 0.501), (np.float32, 0, 1, 0, 1 / 1.001), (np.float32, 0, 0, 0, 0)],
)
def test_nearing_stays_moderate_at_extreme_distances(dtype, before, after, gap, move, backend_name):
    agent = agents.DDPG(GymEnv(POINT).spec, backend=backend_name, **TINY)
    data = agent._foresight.prepare(steps([[[before, 0], [after, 0]]], dtype))
    np.testing.assert_allclose([data["gap"][0], data["move"][0]], [[gap, 0], [move, 0]])


@pytest.mark.filterwarnings("ignore:.*misses the fast path")
@pytest.mark.parametrize("fused", [False, True])
def test_a_hook_on_the_critic_is_called(fused):
    pytest.importorskip("torch")
    agent = small_agent("ddpg", "torch", fused=fused)
    agent.critics[0].register_forward_hook(lambda module, inputs, values: 0 * values + 7)
    assert agent.train(None, played_batch(agent, 0))[2]["q"] == 7


def test_the_head_adds_no_encoding_to_networks_that_were_given(backend_name):
    spec, backend = GymEnv(POINT).spec, load_backend(backend_name)
    options = {"hidden_sizes": (4,), "observation_keys": ("observation", "desired_goal")}
    agent = agents.DDPG(
        spec, backend.ContinuousMLPPolicy(spec, **options), backend.ContinuousMLPQFunction(spec, **options)
    )
    assert "foresight" in agent.networks
    assert {network.inputs for network in agent.networks.values()} == {agent.actor.inputs}


def test_a_run_from_before_the_head_cannot_gain_one_on_a_resume(backend_name, tmp_path):
    goalrl.train(POINT, backend=backend_name, steps=5, logdir=tmp_path, foresight=0, nearing=0, **TINY, **QUIET)
    run = json.loads((path := tmp_path / "run.json").read_text())
    for part in ("record", "identity"):
        del run[part]["foresight"], run[part]["nearing"]
    path.write_text(json.dumps(run | {"version": 1}))
    with pytest.raises(goalrl.UsageError, match=r"foresight was 0.0 and is now 3.0"):
        goalrl.train(logdir=tmp_path, steps=6, foresight=3)
    assert goalrl.train(logdir=tmp_path, steps=6).settings["foresight"] == 0
