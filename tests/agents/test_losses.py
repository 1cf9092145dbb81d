"""Losses against numbers worked by hand.

Networks are linear in one observation `s` and one action `a`, and the discount is 0.5. The learning rate is 0,
so that the actor's loss sees the critic as it was set.
"""

import dataclasses
from math import atanh, log, pi
from types import SimpleNamespace

import numpy as np
import pytest
from pytest import approx

from goalrl import agents
from goalrl.spaces import Box, Discrete
from goalrl.spec import EnvSpec
from tests.agents.parts import assert_close, flags, gradients, played_batch, small_agent

CONTINUOUS = EnvSpec(Box(-10, 10, (1,)), Box(-1, 1, (1,)))
DISCRETE = EnvSpec(Box(-10, 10, (1,)), Discrete(2))


def linear(kind, spec, backend_name, **settings):
    plain = {"hidden_sizes": (), "normalize": False, "discount": 0.5, "learning_rate": 0, "max_gradient_norm": None}
    off_policy = {"averaging_rate": 1, "clip_targets": False, "actor_every": 1, "target_every": 100, "dueling": False}
    plain |= {name: value for name, value in off_policy.items() if name in kind.settings_type.names()}
    return kind(spec, backend=backend_name, precision="float32", **plain | settings)


def set_heads(agent, **heads):
    """Give each named network's last layer a row for each output: its weights, then its bias."""
    for name, rows in heads.items():
        rows = np.array(rows, float, ndmin=2)
        agent.networks[name].write_weights({"head.weight": rows[:, :-1], "head.bias": rows[:, -1]})


def line(at_one, at_two):
    """The weight and bias of an output with these values at s = 1 and s = 2."""
    return at_two - at_one, 2 * at_one - at_two


def fix_noise(agent, *values):
    agent.generator = SimpleNamespace(
        standard_normal=lambda shape, dtype: np.array(values, dtype).reshape(shape),
        bit_generator=agent.generator.bit_generator,
    )


def windows(*letters, action, rewards=(1,), **marks):
    """Windows over s = 1, 2, 3... `action` and `marks` hold one value for all windows, or one for each."""
    batch = flags(*letters)
    size, length = shape = batch["is_last"].shape
    batch |= {key: np.broadcast_to(np.reshape(value, (-1, 1)), shape) for key, value in marks.items()}
    action = np.broadcast_to(np.reshape(action, (-1, 1)), shape)
    return batch | {
        "observation": np.tile(np.arange(1.0, length + 1)[:, None], (size, 1, 1)),
        "action": action[..., None] if action.dtype.kind == "f" else action,
        "reward": np.pad(np.broadcast_to(rewards, (size, length - 1)), ((0, 0), (1, 0))).astype(np.float32),
    }


def train(agent, batch):
    _, outs, metrics = agent.train(None, batch)
    return SimpleNamespace(**{name: np.asarray(value).tolist() for name, value in (outs | metrics).items()})


def close(expected):
    return approx(expected, rel=1e-5, abs=1e-5)


def test_ddpg(backend_name):
    agent = linear(agents.DDPG, CONTINUOUS, backend_name, action_penalty=0.1)
    set_heads(agent, policy=line(atanh(0.5), 0), target_actor=line(0, atanh(-0.5)))
    set_heads(agent, critic_0=(1, 2, 0), target_critic_0=(3, 4, 0))
    result = train(agent, windows("F.", "FL", "FT", action=0.25))

    # Q(1, 0.25) = 1.5 and Q'(2, -0.5) = 4. The target is 1 + 0.5 * 4 = 3, at a time limit too, or else 1.
    assert result.q == close(1.5)
    assert result.priority == close([1.5, 1.5, 0.5])
    assert result.critic_loss == close((1.5**2 + 1.5**2 + 0.5**2) / 3)
    # The actor takes 0.5, and Q(1, 0.5) = 2. The slope of tanh there is 0.75.
    assert result.actor_loss == close(0.1 * 0.5**2 - 2)
    assert gradients(agent)["critics"]["critic_0/head.bias"] == close([2 * (-1.5 - 1.5 + 0.5) / 3])
    assert gradients(agent)["actor"]["head.bias"] == close([(2 * 0.1 * 0.5 - 2) * 0.75])


def test_targets_are_clipped_to_the_returns_of_the_envs_own_rewards(backend_name):
    agent = linear(agents.DDPG, CONTINUOUS, backend_name, clip_targets=True)
    fresh = agent.save()
    # Returns lie between twice the lowest reward and twice the highest, and an episode may end with 0.
    for rewards, next_value, targets in [
        ((-1, 0), 10, (0, 0)),
        ((-1, 0), -10, (-2, -2)),
        ((-1, 0), -1, (-1.5, -0.5)),
        ((0, 1), 10, (2, 2)),
        ((0, 1), -10, (0, 0)),
        ((0, 1), 1, (0.5, 1.5)),
        ((-3, 0.5), 10, (1, 1)),
        ((-3, 0.5), -20, (-6, -6)),
        ((-3, 0.5), -4, (-5, -1.5)),
        ((2, 3), -5, (0, 0.5)),
    ]:
        agent.load(fresh)
        set_heads(agent, critic_0=(0, 0, 8), target_critic_0=(0, 0, next_value))
        result = train(agent, windows("F.", "F.", action=0.0, rewards=np.reshape(rewards, (2, 1))))
        assert [8 - error for error in result.priority] == close(targets), (rewards, next_value)


def test_td3(backend_name):
    agent = linear(agents.TD3, CONTINUOUS, backend_name, action_penalty=0, target_noise=0.25, target_noise_limit=0.5)
    set_heads(agent, policy=line(atanh(0.5), 0), target_actor=line(0, atanh(0.75)))
    set_heads(agent, critic_0=(1, 2, 0), critic_1=(1, 0, 0), target_critic_0=(3, 4, 0), target_critic_1=(0, 1, 7.25))
    fix_noise(agent, -1, -4, 4, 0)
    weight = np.array([1, 0.5, 2, 0.5])
    result = train(agent, windows("F.", "F.", "FL", "FT", action=0.25, weight=weight))

    # The noise is clipped to -0.25, -0.5, 0.5, and the next actions to 0.5, 0.25, 1.
    # The target critics give 8, 7, 10 and 7.75, 7.5, 8.25.
    targets = 1 + 0.5 * np.array([7.75, 7, 8.25, 0])
    assert result.critic_loss == close(np.mean(weight * ((1.5 - targets) ** 2 + (1 - targets) ** 2)))
    # The actor climbs the first critic, although the second is lower.
    assert result.actor_loss == close(-2)


def set_squashed_gaussian(agent):
    """A deviation of 0.5 and noise of 2 give the action 0.6 at s = 1; noise of -2 gives -0.8 at s = 2."""
    set_heads(agent, policy=[line(atanh(0.6) - 1, atanh(-0.8) + 1), (0, log(0.5))])
    fix_noise(agent, 2, 2, -2, -2)


GAUSSIAN_SURPRISE = 0.5 * 2**2 + log(0.5) + 0.5 * log(2 * pi)
SURPRISE, NEXT_SURPRISE = GAUSSIAN_SURPRISE + log(1 - 0.6**2), GAUSSIAN_SURPRISE + log(1 - 0.8**2)
"""Minus the log-densities of those two actions."""


def test_sac(backend_name):
    agent = linear(agents.SAC, CONTINUOUS, backend_name, initial_temperature=0.2)
    set_squashed_gaussian(agent)
    set_heads(agent, critic_0=(1, 2, 0), critic_1=(2, 0, 0), target_critic_0=(3, 5, 0), target_critic_1=(2, 0, 0))
    result = train(agent, windows("FL", "FT", action=0.25))

    # The target critics give 6 - 4 = 2 and 4. The critics give 1.5 and 2, or 2.2 and 2 for the actor's action.
    targets = np.array([1 + 0.5 * (2 + 0.2 * NEXT_SURPRISE), 1])
    assert result.critic_loss == close(np.mean((1.5 - targets) ** 2 + (2 - targets) ** 2))
    assert result.actor_loss == close(-2 - 0.2 * SURPRISE)
    assert (result.entropy, result.temperature) == close((SURPRISE, 0.2))
    # The entropy is above its target of -1, so the temperature is to fall.
    assert gradients(agent)["temperature"]["log_temperature"] == close(SURPRISE + 1)


def test_discrete_sac(backend_name):
    agent = linear(agents.SAC, DISCRETE, backend_name, initial_temperature=0.2, target_entropy=0.5)
    set_heads(agent, policy=[(0, 0), line(log(3), -log(4))])
    set_heads(agent, critic_0=[(1, 0), (4, 0)], critic_1=[(2, 0), (3, 0)])
    set_heads(agent, target_critic_0=[(2, 0), (0, 0)], target_critic_1=[(1, 0), (4, 0)])
    result = train(agent, windows("FL", "FT", action=[0, 1]))

    # At s = 2 the probabilities are 0.8 and 0.2, and the lowest values 2 and 0.
    target = 1 + 0.5 * (0.8 * 2 + 0.2 * -(0.8 * log(0.8) + 0.2 * log(0.2)))
    assert result.critic_loss == close(((1 - target) ** 2 + (2 - target) ** 2 + (4 - 1) ** 2 + (3 - 1) ** 2) / 2)
    # At s = 1 they are 0.25 and 0.75, and 1 and 3.
    entropy = -(0.25 * log(0.25) + 0.75 * log(0.75))
    assert result.actor_loss == close(-(0.25 * 1 + 0.75 * 3) - 0.2 * entropy)
    assert gradients(agent)["temperature"]["log_temperature"] == close(entropy - 0.5)


def test_tqc(backend_name):
    temperature = 1 / NEXT_SURPRISE
    agent = linear(
        agents.TQC, CONTINUOUS, backend_name, quantiles=2, dropped_quantiles=1, initial_temperature=temperature
    )
    set_squashed_gaussian(agent)
    set_heads(agent, critic_0=[(1, 0, 0), (2, 0, 0)], critic_1=[(2, 0, 0), (4, 0, 0)])
    set_heads(agent, target_critic_0=[(3, 0, 0), (4, 0, 0)], target_critic_1=[(1, 0, 0), (0, 0, 0)])
    result = train(agent, windows("FL", "FT", action=0.25))

    # Of 6, 8, 2 and 0 the lowest two stay, and the entropy adds 1: the targets are 1.5 and 2.5, or else 1 and 1.
    # The quantiles 1, 2, 2, 4 stand at the levels 0.25, 0.75, 0.25, 0.75. A target below counts 1 - level.
    going = 0.25 * (0.125 + 1) + (0.25 + 0.75) * 0.125 + (0.75 + 0.25) * 0.125 + 0.25 * (2 + 1)
    ended = 2 * (0 + 0.25 * 0.5 + 0.75 * 0.5 + 0.25 * 2.5)
    assert result.priority == close([going / 8, ended / 8])
    assert result.critic_loss == close((going + ended) / 16)
    # The actor climbs the mean of all quantiles.
    assert result.actor_loss == close(-(1 + 2 + 2 + 4) / 4 - temperature * SURPRISE)


@pytest.mark.parametrize(("double", "error", "huber"), [(False, 2.5, 2.5 - 0.5), (True, 0.5, 0.5 * 0.5**2)])
def test_dqn(backend_name, double, error, huber):
    agent = linear(agents.DQN, DISCRETE, backend_name, double=double)
    set_heads(agent, policy=[line(1.5, 5), line(2, 3)], target_actor=[line(0, 2), line(0, 6)])
    result = train(agent, windows("F.", "FL", "FT", action=0, weight=[1, 0.5, 2]))

    # Q = 1.5. The target network's best gives 1 + 0.5 * 6 = 4; the trained network's pick, 1 + 0.5 * 2 = 2.
    assert result.priority == close([error, error, 0.5])
    assert result.critic_loss == close((1 * huber + 0.5 * huber + 2 * 0.125) / 3)


def test_n_step_dqn(backend_name):
    agent = linear(agents.DQN, DISCRETE, backend_name, double=False, n_step=3)
    set_heads(agent, policy=[(0, 0), (0, 0)], target_actor=[(1, 0), (0, 0)])
    result = train(agent, windows("F...", "F.LL", "F.TT", "FTTT", action=0, rewards=(1, 2, 4)))

    # Q = 0, and the target network gives s.
    targets = [1 + 0.5 * 2 + 0.25 * 4 + 0.125 * 4, 1 + 0.5 * 2 + 0.25 * 3, 1 + 0.5 * 2, 1]
    assert result.priority == close(targets)
    assert result.critic_loss == close(np.mean(targets) - 0.5)


def test_dqfd(backend_name):
    weights = {"n_step_weight": 2, "margin_weight": 3, "margin": 0.8, "demo_priority": 1}
    agent = linear(agents.DQfD, DISCRETE, backend_name, n_step=2, **weights)
    set_heads(agent, policy=[(0, 1), (0, 1.5)], target_actor=[(0, 0), (2, 0)])
    result = train(agent, windows("F..", "FTT", "FLL", action=[0, 0, 1], rewards=(1, 2), is_demo=[True, False, True]))

    # Q = 1 against the targets 1 + 0.5 * 4 = 3 and 1 + 0.5 * 2 + 0.25 * 6 = 3.5. The rival stands at 1.5 + 0.8.
    first = 1.5 + 2 * 2.0 + 3 * (2.3 - 1)
    # The second meets its target of 1, and is no demonstration. In the third, Q = 1.5 and both targets are 3.
    third = 1.0 + 2 * 1.0 + 3 * (1.8 - 1.5)
    assert result.critic_loss == close((first + 0 + third) / 3)
    assert result.margin_loss == close((1.3 + 0.3) / 3)
    assert result.priority == close([2 + 1, 0, 1.5 + 1])


def rollout(agent):
    """Three steps of two episodes, with V(s) = s and both actions at 0.5.

    The errors are 1 + 0.5 * 2 - 1 = 1; at the time limit, 2 + 0.5 * 3 - 2 = 1.5; and at the terminal, -1 - 1 = -2.
    The action had the probabilities 0.8, 0.25 and 0.8, so the ratios are 0.625, 2 and 0.625.
    """
    set_heads(agent, policy=[(0, 0), (0, 0)], critic=(1, 0))
    chances = np.array([[0.8, 0.25, 0.01, 0.8, 0.01]])
    return flags("F.LFT") | {
        "observation": np.array([[[1.0], [2], [3], [1], [2]]]),
        "reward": np.array([[0.0, 1, 2, 0, -1]]),
        "action": np.zeros((1, 5), int),
        "policy/sample": np.tile([1.0, 0.0], (1, 5, 1)),
        "policy/raw": np.log(np.stack([chances, 1 - chances], axis=-1)),
    }


def test_ppo(backend_name):
    settings = {"epochs": 1, "gae_lambda": 0.5, "clip_range": 0.2, "value_weight": 0.25, "normalize_advantages": False}
    agent = linear(agents.PPO, DISCRETE, backend_name, **settings)
    result = train(agent, rollout(agent))

    advantages = np.array([1 + 0.5 * 0.5 * 1.5, 1.5, -2])
    # A ratio is clipped only where that lowers the objective, and then it passes no gradient.
    ratios = np.array([0.625, 1.2, 0.8])
    assert result.actor_loss == close(-np.mean(ratios * advantages))
    assert result.critic_loss == close(np.mean(advantages**2))
    assert result.entropy == close(log(2))
    assert gradients(agent)["all"]["policy/head.bias"] == close(np.array([-0.5, 0.5]) * 0.625 * advantages[0] / 3)
    assert gradients(agent)["all"]["critic/head.bias"] == close([0.25 * 2 * -advantages.mean()])

    agent.settings = dataclasses.replace(agent.settings, normalize_advantages=True)
    scaled = train(agent, rollout(agent))
    assert scaled.actor_loss == close(-np.mean(ratios * (advantages - advantages.mean()) / advantages.std()))
    assert scaled.critic_loss == close(result.critic_loss)


def test_impala(backend_name):
    agent = linear(agents.IMPALA, DISCRETE, backend_name, rho_limit=1.5, trace_limit=0.5)
    result = train(agent, rollout(agent))

    # The errors count 0.625, 1.5 and 0.625 times, and the first step's trace is cut to 0.5.
    corrections = np.array([0.625 * 1 + 0.5 * 0.5 * (1.5 * 1.5), 1.5 * 1.5, 0.625 * -2])
    advantages = np.array([0.625 * (1 + 0.5 * (2 + corrections[1]) - 1), 1.5 * 1.5, 0.625 * -2])
    assert result.critic_loss == close(np.mean(corrections**2))
    assert result.actor_loss == close(-log(0.5) * advantages.mean())
    assert result.lag == close((-2 * log(0.625) + log(2)) / 3)


def test_the_entropy_bonus_evens_out_the_policy(backend_name):
    agent = linear(agents.IMPALA, DISCRETE, backend_name, entropy_weight=0.1)
    batch = rollout(agent) | {"reward": np.zeros((1, 5))}
    set_heads(agent, policy=[(0, log(3)), (0, 0)], critic=(0, 0))
    train(agent, batch)

    # There is no advantage, and the entropy's slope in the first logit is -0.75 * 0.25 * log(3).
    assert gradients(agent)["all"]["policy/head.bias"] == close(0.1 * 0.75 * 0.25 * log(3) * np.array([1, -1]))


def test_recurrent_td3_learns_only_from_the_steps_that_were_taken(backend_name):
    agent = linear(agents.RecurrentTD3, CONTINUOUS, backend_name, hidden_dim=2, critics=1, action_penalty=1)
    for name, bias in {"policy": atanh(0.5), "critic_0": 1, "target_critic_0": 4}.items():
        network = agent.networks[name]
        network.write_weights({key: 0 * array for key, array in network.read_weights().items()} | {"head.bias": [bias]})
    result = train(agent, windows("F..L", "FTTT", "F.LL", action=0.0, rewards=[(1, 2, 3), (3, 9, 9), (1, 1, 9)]))

    # Q = 1 and Q' = 4. The six targets are 3, 4, 5; a terminal 3; and 3, 3.
    assert result.critic_loss == close((2**2 + 3**2 + 4**2 + 2**2 + 2**2 + 2**2) / 6)
    assert result.priority == close([3, 2, 2])
    assert result.actor_loss == close(0.5**2 - 1)


def test_padding_does_not_reach_the_gradients_of_recurrent_td3():
    agent = small_agent("recurrent_td3", "torch", sequence_length=3, normalize=False)
    batch = played_batch(agent, seed=0, size=3) | flags("F..L", "FTTT", "F.LL")
    fresh, seen = agent.save(), []
    for padding in (0, 7):
        for key in ("observation", "reward"):
            batch[key][1, 2:] = batch[key][2, 3:] = padding
        batch["action"][batch["is_last"]] = padding / 7
        agent.load(fresh)
        train(agent, batch)
        seen.append(gradients(agent))
    assert_close(*seen, tolerance=1e-7)


def test_recurrent_td3_imitates_the_steps_up_to_a_hindsight_goal(backend_name):
    agent = linear(agents.RecurrentTD3, CONTINUOUS, backend_name, hidden_dim=2, action_penalty=0, imitation=2)
    for network in agent.networks.values():
        network.write_weights({key: 0 * array for key, array in network.read_weights().items()})
    rewards = [(-1, 0, 0), (-1, 0, 0), (-1, 0, 0)]
    batch = windows("F..L", "F..L", "FLLL", action=0.5, rewards=rewards, leads_to_goal=[True, False, True])

    # Of seven steps, two of the first window and one of the third count. The actor takes 0, and Q = 0.
    assert train(agent, batch).actor_loss == close(2 * 3 * 0.5**2 / 7)
