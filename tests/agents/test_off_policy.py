"""Exploration, targets and learning of the agents that use replay."""

import numpy as np
import pytest

import goalrl
from goalrl import agents
from goalrl.errors import UsageError
from tests.agents.parts import CONTINUOUS, DISCRETE, GRID, QUIET, TWO_DEVICES, assert_close, played_batch, small_agent


@pytest.mark.parametrize(("settings", "steps"), [({"prioritized": True}, 2000), (TWO_DEVICES, 5000)], ids=str)
def test_dqn_learns_the_values_of_the_grid(backend_name, settings, steps):
    def error(policy):
        return np.abs(policy.qf.get_qval([0, 1]) - [[0.8, -5, 0.9, 0.8], [0.8, 1.0, 0.9, 0.9]]).max()

    def is_learned(state):
        return state.steps % 25 == 0 and error(state.agent.policy_network) < 0.05

    settings = {"n_step": 1, "discount": 1, "steps": steps, "callback": is_learned, **settings}
    run = goalrl.train(**GRID, algo="dqn", backend=backend_name, **settings, **QUIET)
    assert error(run.policy) < 0.1


@pytest.mark.parametrize(("hindsight", "lowest", "highest"), [({}, 0.9, 1), ({"replay_k": 0}, 0, 0.3)], ids=str)
def test_dqn_flips_bits_only_with_hindsight(backend_name, hindsight, lowest, highest):
    task = {"env": "goalrl/BitFlip-v0", "env_kwargs": {"n_bits": 9}}
    small = {"hidden_sizes": (64,), "batch_size": 128, "learning_rate": 5e-3, "updates_per_step": 0.4}
    run = goalrl.train(**task, algo="dqn", backend=backend_name, steps=1600, envs=8, **small, **hindsight, **QUIET)
    assert lowest <= goalrl.evaluate(run.policy, **task, episodes=40, seed=1).success_rate <= highest


def test_epsilon_falls_linearly_after_the_warm_up():
    schedule = {"warmup_steps": 100, "epsilon_start": 0.8, "epsilon_end": 0.2, "epsilon_steps": 200}
    agent = small_agent("dqn", "torch", **schedule)
    obs = {"observation": np.ones((4000, 3), np.float32), "is_first": np.ones(4000, bool)}
    greedy = agent.policy(agent.init_policy(4000), obs, mode="eval")[1]["action"]
    for step, epsilon in {99: 1, 100: 0.8, 200: 0.5, 300: 0.2, 900: 0.2}.items():
        agent.set_step(step)
        actions = agent.policy(agent.init_policy(4000), obs)[1]["action"]
        assert np.mean(actions != greedy) == pytest.approx(epsilon * 2 / 3, abs=0.025)


def test_each_ape_x_worker_has_an_epsilon_of_its_own():
    agent = small_agent("dqn", "torch", worker_epsilons=True)
    obs = {"observation": np.ones((20_000, 3), np.float32), "is_first": np.ones(20_000, bool)}
    carry = agent.init_policy(20_000)
    greedy = agent.policy(carry, obs, mode="eval")[1]["action"]
    actor = agent.worker_recipe()()
    actor.set_step(1000)
    for worker, exponent in enumerate([1, 4.5, 8]):
        actor.assign(worker, 3, seed=0)
        share = np.mean(actor.policy(carry, obs)[1]["action"] != greedy)
        assert share == pytest.approx(0.4**exponent * 2 / 3, rel=0.1, abs=4e-4)


def test_holding_random_actions_leaves_their_share_as_set():
    agent = small_agent("ddpg", "torch", warmup_steps=0, action_noise=0, random_actions=0.3, hold_probability=0.6)
    obs = {"observation": np.ones((4000, 3), np.float32), "is_first": np.zeros(4000, bool)}
    carry, history = agent.init_policy(4000), []
    greedy = agent.policy(carry, obs, mode="eval")[1]["action"][:, 0]
    for _ in range(15):
        carry, actions, _ = agent.policy(carry, obs)
        history.append(actions["action"][:, 0])
    was_random = history[-2] != greedy
    assert was_random.mean() == pytest.approx(0.3, abs=0.025)
    assert (history[-1] == history[-2])[was_random].mean() == pytest.approx(0.6, abs=0.04)


def test_an_agent_with_no_exploration_collects_from_a_goal_env(backend_name):
    still = {"warmup_steps": 0, "action_noise": 0, "random_actions": 0, "learning_rate": 0, "normalize": False}
    small = {"hidden_sizes": (4,), "batch_size": 4, "actor_every": 1, "target_every": 1}
    run = goalrl.train(
        "goalrl/PointReach-v0", algo="ddpg", backend=backend_name, steps=45, replay_k=0, **still, **small, **QUIET
    )
    assert run.replay.n_transitions_stored == 45
    batch = {key: column[:, 0] for key, column in run.replay.sample(32).items()}
    observations = {key: batch[key] for key in ("observation", "achieved_goal", "desired_goal")}
    np.testing.assert_allclose(batch["action"], run.policy.get_actions(observations)[0], atol=1e-6)


def test_the_actor_and_the_targets_move_at_their_own_pace(backend_name):
    agent = small_agent("ddpg", backend_name, actor_every=2, target_every=2, target_rate=0.25, averaging_rate=1)
    batch = played_batch(agent, seed=0)

    def weights():
        return {name: network.read_weights()["head.weight"] for name, network in agent.networks.items()}

    start = weights()
    agent.train(None, batch)
    assert [name for name, array in weights().items() if (array != start[name]).any()] == ["critic_0", "foresight"]
    agent.train(None, batch)
    end = weights()
    assert (end["policy"] != start["policy"]).any()
    for target, leader in {"target_actor": "policy", "target_critic_0": "critic_0"}.items():
        assert_close(end[target], 0.75 * start[target] + 0.25 * end[leader], tolerance=1e-7)


@pytest.mark.parametrize(
    ("kind", "spec", "settings", "cause"),
    [
        (agents.DQN, CONTINUOUS, {}, "DQN needs discrete.*SAC"),
        (agents.DQfD, CONTINUOUS, {}, "DQfD needs discrete"),
        (agents.TD3, DISCRETE, {}, "TD3 needs continuous.*DQN"),
        (agents.TQC, DISCRETE, {}, "TQC needs continuous.*SAC"),
        (agents.RecurrentTD3, DISCRETE, {}, "PPO"),
        (agents.RecurrentTD3, CONTINUOUS, {"n_step": 3}, "n_step"),
        (agents.TQC, CONTINUOUS, {"quantiles": 2, "dropped_quantiles": 2}, "dropped_quantiles"),
        (agents.DQN, DISCRETE, {"duelling": True}, "Did you mean 'dueling'"),
    ],
)
def test_what_does_not_fit_is_refused_with_the_cause(kind, spec, settings, cause):
    with pytest.raises(UsageError, match=cause):
        kind(spec, backend="torch", **settings)


def test_dqn_takes_a_policy_only_with_its_own_qf(backend):
    qf, other = (backend.DiscreteMLPQFunction(DISCRETE, hidden_sizes=()) for _ in range(2))
    policy = backend.DiscreteQFArgmaxPolicy(DISCRETE, qf)
    assert agents.DQN(DISCRETE, policy, qf).policy_network is policy
    with pytest.raises(UsageError, match="of the given qf"):
        agents.DQN(DISCRETE, policy, other)
