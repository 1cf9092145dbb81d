import pickle
from math import exp, log

import numpy as np
import pytest

import goalrl
from goalrl.agents import GuidedBC
from goalrl.errors import UsageError
from goalrl.networks.guided import GoalsInReach
from goalrl.spaces import Box, Dict, Discrete
from goalrl.spec import EnvSpec
from tests.agents.parts import assert_close
from tests.agents.test_losses import close, linear, train, windows
from tests.datasets.logs import TINY, Plane, as_file, as_paths, walks
from tests.datasets.test_offline_losses import CONTINUOUS, DISCRETE, SEEN
from tests.outputs.onnx_files import assert_acts_alike


def by_hand(backend_name, logits, evidence, shift=0.0, **settings):
    """Its two modes are the chunks (0, 0) and (1, 0.5). The evidence and the shift are for a goal of 1."""
    agent = linear(GuidedBC, CONTINUOUS, backend_name, relative_goal=False, chunk_length=2, modes=2, **settings)
    habit = {"habit_head.weight": np.array([[0, 9.0]] * 6), "habit_head.bias": np.array([*logits, 0, 0, 1, 0.5])}
    guide = {"guide_head.weight": np.outer([*evidence, 10 * shift, 10 * shift], [0, 1]), "guide_head.bias": np.zeros(4)}
    agent.actor.write_weights(habit | guide)  # The habit's weights on the goal must have no effect.
    return agent


def acted(policy, goal, steps=2):
    policy.reset()
    seen = {"achieved_goal": np.zeros(1), "desired_goal": np.full(1, goal)}
    return [policy.get_action(seen, deterministic=True)[0].item() for _ in range(steps)]


def steps_to(goals):
    """Two windows from the state 1, with the chunks (0.4, 0.4) and (0.6, ...). The second ends after one step."""
    batch = windows("F..", "FLL", action=[0.4, 0.6], rewards=(-1,))
    batch |= {"achieved_goal": batch.pop("observation"), "desired_goal": np.full((2, 3, 1), 5.0)}
    return batch | {"goals/actor/desired_goal": np.broadcast_to(np.reshape(goals, (-1, 1, 1)), (2, 3, 1))}


def test_the_loss(backend_name):
    result = train(by_hand(backend_name, (0, log(3)), (log(3), 0), shift=0.1), steps_to(1.0))
    # The nearest modes miss by (0.4, 0.4) and (0.4, unknown), so the variances are 0.16 and 0.08.
    first, second = 0.5 / 0.1612, 0.5 / 0.0812
    losses, gains = [], []
    for errors in (((0.4, 0.4), (-0.6, -0.1)), ((0.6, None), (-0.4, None))):
        joint = [
            log(odds) - first * a**2 - second * (b or 0) ** 2 for odds, (a, b) in zip((0.25, 0.75), errors, strict=True)
        ]
        share = 1 / (1 + exp(joint[1] - joint[0]))
        losses.append(-share * joint[0] - (1 - share) * joint[1])
        gains.append(share * log(0.5 / 0.25) + (1 - share) * log(0.5 / 0.75))  # The goal evens the odds.
        for precision, own, other in zip((first, second), *errors, strict=True):
            gains.append(0 if own is None else precision * (0.2 * (share * own + (1 - share) * other) - 0.01))
    assert (result.cloning_error, result.goal_information) == close((0.24, sum(gains) / 2))
    assert result.actor_loss == close((sum(losses) - sum(gains)) / 2)


@pytest.mark.parametrize(
    ("logits", "guidance", "chunk"), [((1, 0), 1, [0.1, 0.1]), ((1, 0), 3, [1, 0.6]), ((5, 0), 100, [0.1, 0.1])]
)
def test_guidance_picks_a_less_usual_mode_but_no_rare_one(logits, guidance, chunk):
    agent = by_hand("torch", logits, (0, 0.5), shift=0.1, guidance=guidance, fused=False)
    assert acted(agent.policy_network, 1.0) == close(chunk)


def test_goals_are_clipped_to_the_distances_of_training():
    agent = by_hand("torch", (1, 0), (0, 0), shift=0.1, reach=0.5, fused=False)
    assert acted(agent.policy_network, -9.0, 1) == close([-0.9])
    train(agent, steps_to([3.0, -3.0]))  # They are 2 and 4 away.
    assert [acted(agent.policy_network, goal, 1)[0] for goal in (-9.0, 2.0, 9.0)] == close([-0.3, 0.2, 0.3])
    assert GoalsInReach.__name__ not in GuidedBC(CONTINUOUS, backend="torch", reach=1).policy_network.stages.names


def test_it_learns_to_reach_goals_from_random_walks():
    settings = {"updates": 400, "hidden_sizes": (32,), "batch_size": 64, "learning_rate": 0.01, "threads": 1}
    settings |= {"algo": "guided_bc", "chunk_length": 2, "modes": 4, "backend": "torch", "progress": False}
    run = goalrl.train(dataset=as_paths(walks(300)), **settings)
    assert goalrl.evaluate(run.policy, Plane, episodes=30, max_episode_length=10).success_rate > 0.6


def test_a_run_resumes_exactly_and_its_policy_is_stored_whole(tmp_path, backend_name):
    settings = TINY | {
        "algo": "guided_bc",
        "backend": backend_name,
        "dataset": as_file(walks(20), tmp_path),
        "guidance": 7,
    }
    whole = goalrl.train(**settings | {"updates": 7})
    goalrl.train(**settings, logdir=tmp_path / "run")
    assert_close(goalrl.train(logdir=tmp_path / "run", updates=7).agent.save(), whole.agent.save())
    seen = {"achieved_goal": np.zeros(2), "observation": np.zeros(2), "desired_goal": np.array([50, 0.1])}
    expected = [whole.policy.get_action(seen)[0] for _ in range(6)]
    whole.policy.reset()
    for copy in goalrl.load_policy(tmp_path / "run", backend="torch"), pickle.loads(pickle.dumps(whole.policy)):
        assert copy.guidance == 7
        np.testing.assert_allclose([copy.get_action(seen)[0] for _ in range(6)], expected, atol=1e-5)


def test_mixed_actions_are_cloned_past_the_blank_one_of_a_last_row():
    agent = GuidedBC(
        EnvSpec(SEEN, Dict(grip=Discrete(2, start=1), move=Box(-1, 1, (1,)))), backend="torch", chunk_length=2
    )
    batch = steps_to(1.0)
    batch |= {"action/move": batch.pop("action"), "action/grip": np.array([[1, 2, 2], [2, 0, 0]])}
    data = agent.prepare(batch)
    assert (data["chunk"] * data["is_known"]).tolist() == [
        close([0.4, 1, -1, 0.4, -1, 1]),
        close([0.6, -1, 1, 0, 0, 0]),
    ]


def test_it_trains_on_an_env_with_images():
    small = {"hidden_sizes": (4,), "batch_size": 4, "steps": 14, "warmup_steps": 10, "eval_every": None, "fused": False}
    env = {"env": "goalrl/PointReach-v0", "env_kwargs": {"images": True, "image_size": 8}}
    run = goalrl.train(**env, algo="guided_bc", backend="torch", progress=False, **small)
    assert run.agent.updates > 0
    assert run.policy.env_spec.action_space.contains(run.policy.get_action(run.policy.observation_space.sample())[0])


def test_refusals():
    with pytest.raises(UsageError, match=r"continuous.*GCIQL"):
        GuidedBC(DISCRETE, backend="torch")
    with pytest.raises(UsageError, match="needs a GuidedMLPPolicy"):
        GuidedBC(CONTINUOUS, goalrl.torch.ContinuousMLPPolicy(CONTINUOUS, chunk_length=5))
    with pytest.raises(UsageError, match="modes"):
        GuidedBC(CONTINUOUS, backend="torch", modes=0)


def test_its_policy_exports():
    assert_acts_alike(goalrl.train(dataset=as_paths(walks()), algo="guided_bc", chunk_length=2, **TINY).policy, steps=4)
