"""Learning from demonstrations."""

import numpy as np
import pytest

import goalrl
from goalrl.agents import DQfD
from goalrl.envs import GymEnv
from goalrl.envs.tasks.bit_flip import BitFlip
from goalrl.errors import UsageError
from goalrl.run.checkpoints import read_record
from goalrl.spaces import Box, Dict, Discrete
from goalrl.spec import EnvSpec
from tests.agents.parts import QUIET

TOKENS = EnvSpec(Box(0, 99, (10,), np.int64), Dict({key: Discrete(3) for key in "abc"}))
TINY = {"hidden_sizes": (), "batch_size": 4, "pretrain_updates": 2}


def token_path(steps=20):
    generator = np.random.default_rng(0)
    observations = generator.integers(100, size=(steps + 1, 10))
    return {
        "observations": observations[:-1],
        "next_observations": observations[1:],
        "actions": {key: generator.integers(3, size=steps) for key in "abc"},
        "rewards": generator.random(steps),
        "terminals": np.arange(steps) == steps - 1,
    }


def expert_path(env, seed):
    """An episode of BitFlip that always flips the first wrong bit."""
    observation, steps, done = env.reset(seed=seed)[0], [], False
    while not done:
        action = np.argmax(observation["achieved_goal"] != observation["desired_goal"])
        following, reward, done, *_ = env.step(action)
        steps.append((observation, action, reward, done, following))
        observation = following
    keys = ("observations", "actions", "rewards", "terminals", "next_observations")
    return dict(zip(keys, map(list, zip(*steps, strict=True)), strict=True))


def test_it_reproduces_twenty_demonstrations(backend_name):
    agent, path = DQfD(TOKENS, backend=backend_name), token_path()
    assert agent.get_weights()["policy_weights"]["embedding_0.weight"].shape[0] == 100
    agent.observe_demos([path])

    def reproduced():
        actions = agent.policy_network.get_actions(path["observations"])[0]
        return all((actions[key] == path["actions"][key]).all() for key in "abc")

    assert not reproduced()
    while agent.updates < 5000 and not reproduced():
        assert np.isfinite(agent.update_from_demos(50)["margin_loss"])
    assert reproduced()


def test_it_solves_bit_flipping_with_hindsight(backend_name):
    env = BitFlip(6)
    demonstrations = [expert_path(env, seed) for seed in range(60)]
    small = {"hidden_sizes": (64,), "batch_size": 64, "learning_rate": 1e-2, "pretrain_updates": 200}
    run = goalrl.train(
        env, algo="dqfd", backend=backend_name, demonstrations=demonstrations, steps=200, **small, **QUIET
    )
    assert goalrl.evaluate(run.policy, BitFlip(6), episodes=40, seed=1000).success_rate >= 0.9
    assert run.agent.updates == pytest.approx(400, abs=2)


def test_observed_demonstrations_are_copied_and_stay_in_the_runs_buffer():
    env = GymEnv(BitFlip(6))
    agent = DQfD(env.spec, backend="torch", **TINY)
    path = expert_path(env, seed=0)
    agent.observe_demos([path])
    shown = set(path["actions"])
    path["actions"].clear()

    batch = goalrl.train(env, agent=agent, steps=60, capacity=20, replay_k=0, **QUIET).replay.sample(500)
    assert set(batch["action"][batch["is_demo"][:, 0], 0]) == shown


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"observations": np.zeros((20, 9), int)}, "observations.*shape"),
        ({"observations": np.full((20, 10), 100)}, "100"),
        ({"actions": {key: np.zeros(20, int) for key in "ab"}}, "c"),
        ({"actions": {key: np.full(20, 3) for key in "abc"}}, "3.*outside"),
        ({"terminals": [[False], [False, True]]}, "terminals"),
        ({"truncations": [[False], [False, True]]}, "truncations"),
        ({"rewards": np.zeros(19)}, "rewards"),
        ({"rewards": np.full(20, np.nan)}, "rewards"),
    ],
)
def test_demonstrations_that_do_not_fit_are_refused_and_change_nothing(backend_name, change, cause):
    agent = DQfD(TOKENS, backend=backend_name, hidden_sizes=(), batch_size=4)
    with pytest.raises(UsageError, match=f"Demonstration 1 .*{cause}"):
        agent.observe_demos([token_path(), token_path() | change])
    assert agent.demonstrations == []
    with pytest.raises(UsageError, match="observe_demos"):
        agent.update_from_demos()


def test_bits_other_than_zero_and_one_are_refused(backend_name):
    path = expert_path(BitFlip(6), seed=0)
    path["observations"] = [{key: 2 * bits - 1 for key, bits in each.items()} for each in path["observations"]]
    with pytest.raises(UsageError, match=r"Demonstration 0 .*-1, outside MultiBinary"):
        DQfD(GymEnv(BitFlip(6)).spec, backend=backend_name).observe_demos([path])


def test_a_built_agent_gets_priorities_unless_its_stored_run_has_none(backend_name, tmp_path):
    def train(**settings):
        env = GymEnv(BitFlip(6))
        agent = DQfD(env.spec, backend=backend_name, **TINY)
        agent.observe_demos([expert_path(env, seed=0)])
        return goalrl.train(env, agent=agent, **settings, **QUIET)

    assert train(steps=2).settings["prioritized"]
    train(steps=2, logdir=tmp_path, prioritized=False)
    resumed = train(steps=4, logdir=tmp_path)
    assert (resumed.steps, resumed.settings["prioritized"]) == (4, False)


@pytest.mark.filterwarnings("error:The run resumes")
def test_a_resume_keeps_its_demonstrations_and_refuses_others(backend_name, tmp_path):
    paths = [expert_path(BitFlip(6), seed) for seed in range(3)]

    def train(steps, given):
        run = goalrl.train(
            BitFlip(6),
            algo="dqfd",
            backend=backend_name,
            demonstrations=given,
            steps=steps,
            logdir=tmp_path,
            **TINY,
            **QUIET,
        )
        assert run.replay.n_transitions_stored == steps + sum(len(path["actions"]) for path in paths[:2])
        assert read_record(tmp_path)["demonstrations"] == "<2 episodes>"

    train(2, paths[:2])
    train(4, paths[:2])
    train(6, None)
    with pytest.raises(UsageError, match=r"other episodes.*from_checkpoint"):
        train(8, paths)
    with pytest.raises(UsageError, match="now nothing-v0"):
        train(10, "nothing-v0")


def test_it_needs_demonstrations():
    with pytest.raises(UsageError, match=r"needs demonstrations.*dqn"):
        goalrl.train("goalrl/BitFlip-v0", algo="dqfd", backend="torch", steps=10, **QUIET)
