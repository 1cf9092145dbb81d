"""An algorithm and an explorer of a user's, written with public names alone."""

import dataclasses
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import goalrl
from examples import own_algorithm
from examples.own_algorithm import MRN
from examples.own_explorer import FadingDrift
from goalrl.agents import DDPG, Algorithm, AlgorithmSettings, Explorer
from goalrl.envs import GymEnv
from goalrl.errors import UsageError
from goalrl.replay import ahead
from tests.agents.parts import assert_close
from tests.training.small import POINT, same_weights, train

SPEC = GymEnv(POINT).spec


@pytest.mark.filterwarnings("error:.*fast path")
def test_the_example_learns():
    assert own_algorithm.main(backend="torch") >= 0.9


@pytest.mark.filterwarnings("error:.*fast path")
def test_it_learns_the_same_on_both_back_ends(backends):
    runs = [train(algo=MRN, backend=name, seed=0) for name in backends]
    assert runs[0].agent.updates > 0
    assert_close(*(run.agent.save()["networks"] for run in runs), tolerance=1e-4)


def test_it_is_stored_resumed_and_opened_like_any_other(tmp_path, backends):
    whole = train(algo=MRN, code_size=3, steps=80)
    train(algo=MRN, code_size=3, steps=40, logdir=tmp_path)
    with pytest.raises(UsageError, match=r"examples.own_algorithm:MRN.*pass that class as algo="):
        goalrl.train(logdir=tmp_path, steps=80)
    resumed = goalrl.train(algo="examples.own_algorithm:MRN", logdir=tmp_path, steps=80)
    assert resumed.settings["code_size"] == 3
    assert same_weights(resumed.policy, whole.policy)
    assert same_weights(goalrl.load_policy(tmp_path, backend="tf"), whole.policy)
    observations = [GymEnv(POINT).reset(seed=0)[0]]
    for opened in (goalrl.load_agent(tmp_path, backend="tf", algo=MRN), pickle.loads(pickle.dumps(whole.agent))):
        assert_close(opened.save()["networks"], whole.agent.save()["networks"])
        np.testing.assert_allclose(opened.get_value(observations), whole.agent.get_value(observations), atol=1e-6)


class Cloning(Algorithm):
    def build(self):
        self.add_policy(self.backend.ContinuousMLPPolicy)
        self.add_loss("cloning", self.loss, trains="actor")

    def loss(self, batch):
        return self.ops.mean((self.actor.best_action(batch.observation) - batch.action) ** 2, axis=-1)


def varied(**methods):
    return type("Mine", (Cloning,), methods)


def with_a_critic(self, trains):
    Cloning.build(self)
    (critic,) = self.add_critics(self.backend.ContinuousMLPQFunction)
    self.add_loss("value", lambda batch: critic(batch.observation, batch.action)[:, 0], trains=trains)


def after_a_rarer_loss(self):
    self.add_policy(self.backend.ContinuousMLPPolicy)
    self.add_loss("rare", self.loss, trains="actor", every=2)
    self.add_loss("usual", lambda batch: self.loss(batch) * batch.metrics["rare_loss"], trains="actor")


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        (type("Mine", (Algorithm,), {}), "Mine has no method build"),
        (varied(build=lambda self: None), "Mine.build must call self.add_policy"),
        (varied(build=lambda self: self.add_target(self.actor)), "Mine.build must call self.add_policy, first"),
        (varied(build=lambda self: self.add_policy(self.backend.ContinuousMLPPolicy)), "must call self.add_loss"),
        (varied(loss=lambda self, b: self.actor(b.observation)[:, :1] - b.reward), r"loss 'cloning'.*\(7,\).*\(7, 7\)"),
        (varied(loss=lambda self, batch: None), r"loss 'cloning' must be a tensor"),
        (varied(loss=lambda self, batch: batch.reward), "No gradient of Mine's loss 'cloning' reaches the weights"),
        (
            varied(loss=lambda self, batch: self.ops.sine(batch.reward)),
            "loss 'cloning' failed with AttributeError.*sine",
        ),
        (varied(loss=lambda self, batch: batch.under("far").reward), "loss 'cloning'.*Unknown goal 'far'"),
        (varied(loss=lambda self, b: (Cloning.loss(self, b), {"rate": 0.5})), "metric 'rate'.*must be a tensor"),
        (varied(build=after_a_rarer_loss), "loss 'usual' failed with KeyError: 'rare_loss'"),
        (varied(build=lambda self: self.add_policy(self.backend.ContinuousMLPPolicy(SPEC))), "backend's classes"),
        (varied(build=lambda self: [self.add_scalar("rate", 1.0) for _ in "ab"]), "scalar 'rate': it is taken"),
        (varied(goals=lambda self: {"far": "futur"}), "Did you mean 'future'"),
        (varied(build=lambda self: with_a_critic(self, "actor")), "No gradient of Mine's loss 'value'"),
        (varied(build=lambda self: with_a_critic(self, "critic")), "'critic'. Did you mean 'critics'"),
    ],
)
def test_a_fault_is_refused_at_construction_by_name(backend_name, kind, cause):
    with pytest.raises(UsageError, match=cause):
        kind(SPEC, backend=backend_name, hidden_sizes=(3,))


def test_settings_that_are_no_dataclass_are_refused():
    undecorated = type("Undecorated", (AlgorithmSettings,), {"__annotations__": {"size": int}, "size": 1})
    with pytest.raises(UsageError, match=r"Mine\.settings.*@dataclass"):
        varied(__annotations__={"settings": undecorated})
    with pytest.raises(UsageError, match=r"subclass of goalrl.agents.Algorithm, not <class 'dict'>"):
        train(algo=dict)


def test_a_setting_may_not_hide_one_of_the_buffers():
    settings = dataclasses.make_dataclass("S", [("focus", float, 1.0)], bases=(AlgorithmSettings,), frozen=True)
    with pytest.raises(UsageError, match="Mine has a setting 'focus'"):
        train(algo=varied(__annotations__={"settings": settings}))


def test_a_scalar_may_share_its_name_with_a_part_of_the_state():
    kind = varied(build=lambda self: (Cloning.build(self), self.add_scalar("step", 0.5)))
    agent = kind(SPEC)
    agent.load(kind(SPEC).save())
    assert (agent.step, agent.backend.runtime.read(agent.scalars["step"])) == (0, 0.5)


class Swapping(Cloning):
    def goals(self):
        return {"near": ahead(1), "far": "final"}

    def loss(self, batch):
        ops, near, far = self.ops, batch.under("near"), batch.under("far")
        moved = near.observation.with_goal(far.observation.goal)
        return super().loss(far), {
            "swap_error": ops.abs(moved.inputs - far.observation.inputs),
            "state_error": ops.abs(near.observation.state - far.observation.state),
            "arrival_error": ops.abs(near.observation.goal - near.next_observation.achieved),
            "goals_differ": ops.abs(near.observation.goal - far.observation.goal),
            "near_reward": near.reward,
        }


def test_a_loss_gets_named_goals_and_may_pass_any_goal(backend_name):
    run = train(algo=Swapping, backend=backend_name)
    metrics = run.agent.train(None, run.replay.sample(64))[2]
    assert max(metrics[name] for name in ("swap_error", "state_error", "arrival_error", "near_reward")) < 1e-3
    assert metrics["goals_differ"] > 0.1
    with pytest.raises(UsageError, match=r"asks for the goals \['near', 'far'\]"):
        train(algo=Swapping, replay_k=0)


def test_the_trial_batch_has_the_columns_of_a_real_one():
    seen = []

    class Looking(Swapping):
        def prepare(self, batch):
            seen.append({key: (column.dtype, column.shape[1:]) for key, column in batch.items()})
            return super().prepare(batch)

    train(algo=Looking, steps=35)
    assert seen[0] == seen[-1] and len(seen) > 1
    weighing = varied(prepare=lambda self, batch: Cloning.prepare(self, batch) | {"own": batch["weight"][:, 0]})
    assert train(algo=weighing, prioritized=True, steps=35).agent.updates


def test_a_class_declares_that_it_does_without_split_goals_and_its_subclasses_have_them_again():
    class Lean(Swapping, splits_goals=False): ...

    with pytest.raises(UsageError, match="splits_goals=False"):
        Lean(SPEC)
    assert type("Full", (Lean,), {})(SPEC).goal_size == 2


def test_an_explorers_state_is_saved_and_a_run_with_one_resumes_exactly(tmp_path):
    def explorers(usual):
        return [*usual, FadingDrift(0.5, 2)]

    whole = train(explorers=explorers, steps=80)
    train(explorers=explorers, steps=40, logdir=tmp_path)
    with pytest.raises(UsageError, match="Pass explorers= again"):
        goalrl.train(logdir=tmp_path, steps=80)
    with pytest.raises(UsageError, match="Pass explorers= again"):
        train(logdir=tmp_path, steps=80)
    with pytest.warns(UserWarning, match="had explorers of your own"):
        goalrl.load_agent(tmp_path)
    resumed = train(explorers=explorers, steps=80, logdir=tmp_path)
    assert same_weights(resumed.policy, whole.policy)
    assert not same_weights(train(steps=80).policy, whole.policy)
    assert pickle.loads(pickle.dumps(resumed.agent)).explorers[-1].episodes == whole.agent.explorers[-1].episodes >= 4


def test_a_list_replaces_the_explorers_but_for_the_warm_up():
    agent = DDPG(SPEC, explorers=[], warmup_steps=5)
    obs = {key: np.zeros((50, 2)) for key in SPEC.observation_space} | {"is_first": np.ones(50, bool)}
    for step, distinct in ((4, 50), (5, 1)):
        agent.set_step(step)
        assert len(np.unique(agent.policy(agent.init_policy(50), obs)[1]["action"], axis=0)) == distinct
    with pytest.raises(UsageError, match="explorers must be a list of"):
        DDPG(SPEC, explorers=[print])
    with pytest.raises(UsageError, match=r"Typo.saved must be a tuple of attributes"):
        DDPG(SPEC, explorers=[type("Typo", (Explorer,), {"saved": ("cuont",)})()])
    with pytest.raises(UsageError, match=r"Blind.show must give the observation"):
        train(explorers=[type("Blind", (Explorer,), {"show": lambda self, turn, observation: None})()])
    with pytest.raises(UsageError, match=r"Flat.adjust must give an array \(1, 2\)"):
        train(explorers=[type("Flat", (Explorer,), {"adjust": lambda self, turn, action: action[0]})()])


def test_rates_follow_their_schedules_and_the_critic_has_its_own(backend_name):
    rates = {"learning_rate": {0: 0.0, 100: 0.02}, "critic_learning_rate": lambda step: 1e-5 * step}
    settings = {"hidden_sizes": (3,), "critic_hidden_sizes": (5, 4), "averaging_rate": 1, "actor_every": 1}
    agent = DDPG(SPEC, backend=backend_name, smooth_critic=False, **rates, **settings)
    batch = train().replay.sample(8)
    assert dataclasses.replace(agent.critics[0].options, hidden_sizes=(3,)) == agent.actor.options
    assert agent.critics[0].options.hidden_sizes == (5, 4)
    before = agent.get_weights()
    agent.set_step(50)
    agent.train(None, batch)
    # Adam's first step is as long as the rate.
    moves = {part: max(abs(new[k] - before[part][k]).max() for k in new) for part, new in agent.get_weights().items()}
    assert moves == pytest.approx({"policy_weights": 0.01, "value_function_weights": 5e-4}, rel=1e-3)


def test_mypy_catches_a_mistyped_setting_or_op(tmp_path):
    source = Path(own_algorithm.__file__).read_text()
    (tmp_path / "typos.py").write_text(
        source.replace("settings.action_penalty", "settings.penalty").replace("ops.relu", "ops.rellu")
    )
    done = subprocess.run([sys.executable, "-m", "mypy", tmp_path / "typos.py"], capture_output=True, text=True)
    errors = [line for line in done.stdout.splitlines() if "typos.py" in line and "error" in line]
    assert len(errors) == 2
    assert '"Ops" has no attribute "rellu"' in errors[0]
    assert '"MRNSettings" has no attribute "penalty"' in errors[1]
