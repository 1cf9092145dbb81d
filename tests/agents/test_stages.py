"""Policies as chains of stages, and the actor that runs them in a worker."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest

import goalrl
from examples.two_level_agent import TwoLevel
from goalrl.agents import DDPG, PPO, ActionNoise, Algorithm, Stage, Subgoals
from goalrl.envs import GymEnv
from goalrl.errors import UsageError
from goalrl.networks import chain
from goalrl.networks.compute.adam import Adam
from goalrl.networks.critic import Critic
from goalrl.networks.network import Network
from tests.agents.parts import played_batch, small_agent
from tests.training.small import POINT, train

SPEC = GymEnv(POINT).spec
PLACES = np.random.default_rng(0).uniform(-1, 1, (6, 2)).astype(np.float32)
SEEN = [{"observation": place, "achieved_goal": place, "desired_goal": -PLACES[0]} for place in PLACES]
IN_A_FRESH_PROCESS = """
import json, pickle, sys, goalrl
policy = goalrl.load_policy(sys.argv[1])
print(json.dumps([policy.get_action(seen, deterministic=True)[0].tolist() for seen in pickle.load(sys.stdin.buffer)]))
"""


def actions(policy):
    policy.reset()
    return np.array([policy.get_action(seen, deterministic=True)[0] for seen in SEEN])


def columns(seen, is_first):
    return {key: np.array([value] * len(is_first)) for key, value in seen.items()} | {"is_first": np.array(is_first)}


def collected(actor):
    carry, taken = actor.init_policy(1), []
    for step, seen in enumerate(SEEN):
        carry, action, _ = actor.policy(carry, columns(seen, [step == 0]))
        taken.append(action["action"][0])
    return np.array(taken)


def in_a_worker(agent):
    actor = pickle.loads(pickle.dumps(agent.worker_recipe()))()
    actor.assign(0, 1, seed=0)
    return actor


class Chunking(Algorithm):
    def build(self):
        self.add_policy(self.backend.ContinuousMLPPolicy, chunk_length=self.settings.n_step)
        self.add_loss("cloning", self.loss, trains="actor")

    def prepare(self, batch):
        return super().prepare(batch) | {"chunk": self.actions.encode(batch)[:, :-1].reshape(len(batch["reward"]), -1)}

    def loss(self, batch):
        return self.ops.mean((self.actor.best_action(batch.observation) - batch["chunk"]) ** 2, axis=-1)


class Smoothing(Stage):
    after_network = True

    def __init__(self, share):
        self.share = share

    def step(self, observation, memory, generator):
        action = self.share * memory.get("last", 0) + (1 - self.share) * observation["action"]
        return observation | {"action": action}, {"last": action}


def with_stage(make):
    return type("Mine", (Chunking,), {"build": lambda self: (Chunking.build(self), self.add_stage(make(self)))})


def test_a_two_level_policy_acts_the_same_wherever_it_is_opened(backend_name, tmp_path):
    run = train(algo=TwoLevel, backend=backend_name, subgoal_every=2, logdir=tmp_path, eval_every=1000)
    expected = actions(run.policy)
    opened = [goalrl.load_policy(tmp_path, backend="torch", which=which) for which in ("latest", "best")]
    for policy in (*opened, pickle.loads(pickle.dumps(run.policy))):
        np.testing.assert_allclose(actions(policy), expected, atol=1e-6)
    if backend_name == "tf":  # The run of one back end is enough for a process's start.
        command = [sys.executable, "-c", IN_A_FRESH_PROCESS, tmp_path]
        done = subprocess.run(command, input=pickle.dumps(SEEN), capture_output=True, check=True)
        np.testing.assert_allclose(json.loads(done.stdout), expected, atol=1e-6)
    run.policy.stages.drop(Subgoals)
    assert np.abs(actions(run.policy) - expected).max() > 1e-4


def test_an_agent_that_was_given_its_low_level_pickles_with_one_high_level():
    agent = TwoLevel(SPEC, DDPG(SPEC).policy_network)
    opened = pickle.loads(pickle.dumps(agent))
    assert opened.policy_network.stages["Subgoals"].network is opened.high
    np.testing.assert_array_equal(actions(opened.policy_network), actions(agent.policy_network))


def test_a_two_level_run_resumes_exactly(tmp_path):
    train(algo=TwoLevel, steps=40, logdir=tmp_path)
    resumed, whole = (train(algo=TwoLevel, steps=80, logdir=logdir) for logdir in (tmp_path, None))
    np.testing.assert_array_equal(actions(resumed.policy), actions(whole.policy))


def test_a_subgoal_is_a_coded_move_from_the_achieved_goal_and_is_kept_for_its_steps():
    agent = train(algo=TwoLevel, subgoal_every=2, steps=35).agent
    weights = agent.high.read_weights()
    agent.high.write_weights(weights | {"head.weight": 0 * weights["head.weight"], "head.bias": np.array([0.5, -0.25])})
    policy = agent.policy_network
    policy.reset()
    shown = [policy.waypoint(seen) for seen in SEEN[:3]]
    np.testing.assert_array_equal(shown[0], shown[1])
    inputs, seen = policy.inputs, columns(SEEN[2] | {"desired_goal": shown[2]}, [True])
    move = (inputs(seen) - inputs.as_reached(seen)[0])[0, inputs.goal_segments[0].span]
    assert move == pytest.approx([0.5, -0.25], abs=1e-4)


def test_a_worker_collects_through_the_stages_with_the_learners_newest_weights():
    agent = TwoLevel(SPEC, explorers=[], averaging_rate=1, warmup_steps=0, subgoal_every=2)
    worker = in_a_worker(agent)
    agent.high.write_weights({name: 1 + weight for name, weight in agent.high.read_weights().items()})
    assert not np.allclose(collected(worker), actions(agent.policy_network))
    worker.load_actor(agent.save_actor())
    for actor in (worker, agent):
        np.testing.assert_allclose(collected(actor), actions(agent.policy_network), atol=1e-6)


def test_a_chunk_is_played_out_in_training_and_after_loading(tmp_path):
    run = train(algo=Chunking, n_step=3, averaging_rate=1, explorers=[], logdir=tmp_path)
    policy = goalrl.load_policy(tmp_path)
    chunks = [policy.step(columns(SEEN[step], [True]), {}, None)[0]["action"] for step in (0, 3)]
    expected = policy.actions.decode(np.reshape(chunks, (6, 2)))["action"]
    for taken in (actions(policy), actions(run.policy), collected(run.agent)):
        np.testing.assert_allclose(taken, expected, atol=1e-6)
    with pytest.raises(UsageError, match="chunk_length is 1, not 3"):
        DDPG(SPEC, policy)


@pytest.mark.parametrize("by_flag", [False, True])
def test_a_new_episode_clears_the_memory_of_its_env_alone(by_flag):
    agent = Chunking(SPEC, n_step=3, averaging_rate=1)
    policy, expected = agent.policy_network, actions(agent.policy_network)
    policy.reset()
    if by_flag:
        carry = agent.policy(agent.init_policy(2), columns(SEEN[0], [True, True]), mode="eval")[0]
        taken = agent.policy(carry, columns(SEEN[3], [False, True]), mode="eval")[1]["action"]
    else:
        policy.get_actions([SEEN[0]] * 2)
        policy.reset([False, True])
        taken = policy.get_actions([SEEN[3]] * 2)[0]
    np.testing.assert_allclose(taken, expected[[1, 3]], atol=1e-6)


def test_a_stage_of_ones_own_is_stored_and_its_class_is_asked_for_by_name(tmp_path, monkeypatch):
    run = train(algo=with_stage(lambda agent: Smoothing(0.75)), steps=35, logdir=tmp_path)
    smooth = actions(goalrl.load_policy(tmp_path))
    with pytest.raises(UsageError, match="PPO cannot train a policy through its stage Smoothing"):
        PPO(SPEC, gaussian_with(Smoothing(0.5)))
    run.policy.stages.drop(Smoothing)
    plain = actions(run.policy)
    np.testing.assert_allclose(smooth[:2], [plain[0] / 4, 0.75 * plain[0] / 4 + plain[1] / 4], atol=1e-6)
    monkeypatch.delitem(chain._KINDS, "Smoothing")
    with pytest.raises(UsageError, match=r"stage 'Smoothing'.*Import the module"):
        goalrl.load_policy(tmp_path)


def gaussian_with(stage):
    policy = PPO(SPEC).policy_network
    policy.stages.put(stage)
    return policy


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda agent: print, "must be a goalrl.agents.Stage"),
        (lambda agent: Smoothing(print), r"Smoothing\.share"),
        (lambda agent: agent.add_stage(Smoothing(0.5)) or Smoothing(0.1), "has a Smoothing already"),
        (lambda agent: Subgoals(agent.add_mlp("high", 3, 2)), "8 inputs and 2 outputs"),
        (lambda agent: type("Subgoals", (Stage,), {})(), "Rename your class"),
        (lambda agent: type("Mute", (Stage,), {"step": lambda *_: None})(), "Mute.step must give two dicts"),
        (lambda agent: type("Lossy", (Stage,), {"step": lambda *_: ({}, {})})(), "pass on every column"),
        (lambda agent: type("Count", (Stage,), {"step": lambda _, seen, *__: (seen, {"n": 1})})(), "'n' as an array"),
    ],
)
def test_a_faulty_stage_is_refused_when_the_agent_is_built(make, cause):
    with pytest.raises(UsageError, match=cause):
        with_stage(make)(SPEC)


@pytest.mark.parametrize("name", ["td3", "recurrent_ppo"])
def test_a_worker_builds_one_policy_and_no_critic_or_optimiser(name, monkeypatch):
    agent = small_agent(name, "torch")
    recipe, built = agent.worker_recipe(), []
    for kind in (Network, Adam):
        monkeypatch.setattr(
            kind, "__init__", lambda self, *a, _init=kind.__init__, **k: built.append(self) or _init(self, *a, **k)
        )
    actor = recipe()
    assert built == [actor.network] and not isinstance(actor.network, Critic)
    actor.window = agent.window
    assert played_batch(actor, seed=0).keys() == played_batch(agent, seed=0).keys()


def test_an_agent_that_acts_in_its_own_way_is_refused_for_workers():
    with pytest.raises(UsageError, match="a stage or an explorer"):
        type("Mine", (DDPG,), {"policy": lambda *_: None})(SPEC).worker_recipe()


def test_a_pickle_holds_built_in_explorers_as_data():
    agent = DDPG(SPEC, planning=True, explorers=lambda usual: [*usual, ActionNoise(0.4)])
    pickled = pickle.dumps(agent)
    assert not any(module in pickled for module in (b"agents.explorers", b"agents.approach", b"goalrl.planning"))
    opened = pickle.loads(pickled).explorers
    assert list(map(type, opened)) == list(map(type, agent.explorers))
    assert (opened[-2].deviation, opened[-1].is_forced) == (0.4, True)
