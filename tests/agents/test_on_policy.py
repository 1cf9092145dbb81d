"""PPO and IMPALA in the loop."""

import gymnasium
import numpy as np
import pytest

import goalrl
from goalrl import agents
from goalrl.errors import UsageError
from goalrl.spaces import Box, Discrete
from tests.agents.parts import CONTINUOUS, DISCRETE, GRID, QUIET, played_batch, small_agent


class Cue(gymnasium.Env):
    """Pays for answering with the sign that was shown `delay` steps ago, at the episode's start."""

    observation_space = Box(-1, 1, (1,))

    def __init__(self, discrete, delay):
        self.action_space, self.delay = Discrete(2) if discrete else Box(-1, 1, (1,)), delay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign, self.wait = self.np_random.choice([-1, 1]), self.delay
        return np.array([self.sign], np.float32), {}

    def step(self, action):
        self.wait -= 1
        success = bool(self.wait < 0 and (np.sum(action) > 0) == (self.sign > 0))
        return np.zeros(1, np.float32), float(success), self.wait < 0, False, {"is_success": success}


@pytest.mark.parametrize(("algo", "envs", "steps"), [("ppo", 16, 3072), ("impala", 4, 4000)])
def test_the_grid_is_learned(backend_name, algo, envs, steps):
    run = goalrl.train(**GRID, algo=algo, backend=backend_name, envs=envs, steps=steps, **QUIET)
    chances = run.policy.get_actions([0, 1])[1]["prob"]
    down, right = 2, 1
    assert chances[0, down] >= 0.95
    assert chances[1, right] >= 0.95


@pytest.mark.parametrize(
    ("discrete", "settings"),
    [
        (True, {"share_trunk": True}),
        (True, {"policy_type": "gru"}),
        (True, {"policy_type": "lstm"}),
        (False, {"policy_type": "mlp"}),
        (False, {"policy_type": "beta"}),
        (False, {"policy_type": "gru"}),
    ],
    ids=str,
)
def test_every_kind_of_policy_learns_by_ppo(backend_name, discrete, settings):
    recurrent = settings.get("policy_type") in ("gru", "lstm")
    small = {"hidden_sizes": (8,), "hidden_dim": 8, "rollout_length": 3, "rollouts": 32, "epochs": 6}

    def make_env():
        return Cue(discrete, delay=int(recurrent))

    run = goalrl.train(
        make_env, algo="ppo", backend=backend_name, steps=600, envs=8, learning_rate=0.02, **small, **settings, **QUIET
    )
    assert goalrl.evaluate(run.policy, make_env, episodes=20, seed=1).success_rate == 1
    assert (run.agent.critic.trunk is run.policy.trunk) == (recurrent or "share_trunk" in settings)


@pytest.mark.parametrize("policy_type", ["gru", "lstm"])
def test_a_rollout_that_starts_within_an_episode_is_replayed_as_it_was_played(policy_type):
    agent = small_agent("impala", "torch", policy_type=policy_type, hidden_dim=4, rollout_length=5)
    agent.set_weights({name: 5 * array for name, array in agent.get_weights()["policy_weights"].items()})
    batch = {key: column[:, 2:] for key, column in played_batch(agent, seed=0).items()}
    assert agent.train(None, batch)[2]["lag"] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(("spec", "policy_type"), [(DISCRETE, "beta"), (CONTINUOUS, "lstm")])
def test_a_policy_type_that_does_not_fit_names_those_that_do(spec, policy_type):
    with pytest.raises(UsageError, match=f"{policy_type}.*mlp.*gru"):
        agents.PPO(spec, backend="torch", policy_type=policy_type)


def test_networks_that_do_not_fit_are_refused(backend):
    with pytest.raises(UsageError, match=r"Gaussian.*not a ContinuousMLPPolicy"):
        agents.PPO(CONTINUOUS, backend.ContinuousMLPPolicy(CONTINUOUS, hidden_sizes=()))
    policy, other = (backend.CategoricalMLPPolicy(DISCRETE, hidden_sizes=(2,)) for _ in range(2))
    with pytest.raises(UsageError, match="own policy"):
        agents.IMPALA(DISCRETE, policy, backend.ValueFunction(DISCRETE, policy=other))
