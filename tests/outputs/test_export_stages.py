import copy
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import goalrl
import goalrl.torch as networks
from goalrl.agents import Stage, Subgoals
from goalrl.networks.stages import SubgoalPlanner
from goalrl.planning.graph import Graph
from goalrl.spaces import Box, Dict
from goalrl.torch.arrays import Array, Trace
from tests.agents import cameras
from tests.outputs.onnx_files import assert_acts_alike

FAR = 1e9
PLACE = Box(FAR - 1, FAR + 5, (2,), np.float64)
SPEC = goalrl.EnvSpec(Dict(achieved_goal=PLACE, desired_goal=PLACE), Box(-2, 1, (2,)))


class Steadying(Stage):
    after_network = True

    def step(self, observation, memory, generator):
        action = 0.5 * memory.get("last", 0.0) + 0.5 * observation["action"]
        return observation | {"action": action}, {"last": action}


def policy_with(*stages, kind=networks.ContinuousMLPPolicy, **options):
    policy, space = kind(SPEC, hidden_sizes=(8,), output_w_init="he_uniform", **options), copy.deepcopy(PLACE)
    space.seed(0)
    policy.inputs.observe({key: np.array([space.sample() for _ in range(9)]) for key in SPEC.observation_space})
    for stage in stages:
        policy.stages.put(stage)
    return policy


def stage_of(step):
    return type("Mine", (Stage,), {"step": step, "after_network": True})()


def test_subgoals_and_recurrence_share_one_memory():
    policy = policy_with(kind=networks.ContinuousGRUPolicy, hidden_dim=4)
    high = networks.MLP(SPEC, width=policy.inputs.size, outputs=2, hidden_sizes=(4,), output_w_init="he_uniform")
    high.inputs = policy.inputs
    policy.stages.put(Subgoals(high, every=2))
    assert_acts_alike(policy, steps=12)


@pytest.mark.parametrize(
    "settings", [{}, {"privileged_keys": ("achieved_goal", "side")}, {"encoder": torch.nn.Flatten()}]
)
def test_a_policy_that_sees_can_be_traced(settings):
    assert_acts_alike(goalrl.train(cameras.Spot, **cameras.TINY, **settings, fused=False, backend="torch").policy)


def test_one_file_plans_round_what_fails_plays_chunks_runs_a_stage_of_ones_own_and_holds_no_path():
    generator, graph = np.random.default_rng(0), Graph(0.5)
    for _ in range(12):
        walk = generator.uniform(0, 3, 2) + generator.normal(0, 0.15, (60, 2)).cumsum(axis=0)
        graph.add(FAR + walk.clip(0, 3), np.arange(60) > 0)
    policy = policy_with(SubgoalPlanner(graph), Steadying(), chunk_length=2)
    goals = FAR + generator.uniform(-1, 5, (24, 2))
    places, detours = FAR + generator.uniform(0, 3, (24, 2)), []

    def observe(step):
        """Envs stand still, but for a rare move."""
        places[:] += generator.normal(0, 0.4, places.shape) * (generator.random((24, 1)) < 0.1)
        if routes := policy.stages.memory.get("SubgoalPlanner"):
            detours.append(
                [(routes["via"] != routes["exit"]).any(), (routes["has_failed"] & routes["is_leaping"]).any()]
            )
        return [{"achieved_goal": place, "desired_goal": goal} for place, goal in zip(places, goals, strict=True)]

    goalrl.export(policy, "a.onnx")
    assert_acts_alike(policy, "a.onnx", batch=24, steps=100, observe=observe)
    assert np.any(detours, axis=0).all()
    assert not [text for text in (b".py", b"site-packages", bytes(Path.cwd())) if text in Path("a.onnx").read_bytes()]


def test_a_memory_may_hold_infinity():
    def step(_, seen, memory, __):
        before = memory.get("gap", np.zeros_like(seen["achieved_goal"]))
        gap = seen["desired_goal"] - seen["achieved_goal"]
        return seen | {"action": np.where(before > 0, seen["action"], 0.5)}, {"gap": np.where(gap > 0, np.inf, gap)}

    assert_acts_alike(policy_with(stage_of(step)), steps=3)


def test_a_stage_that_counts_its_envs_gives_a_file_for_one():
    policy = policy_with(
        stage_of(lambda _, seen, *__: (seen | {"action": seen["action"] * np.ones((len(seen["action"]), 1))}, {}))
    )
    with pytest.warns(UserWarning, match="batch of one"):
        goalrl.export(policy, "a.onnx")
    assert onnxruntime.InferenceSession("a.onnx").get_inputs()[0].shape == [1, 2]
    assert_acts_alike(policy, "a.onnx", batch=1, steps=3)


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (lambda _, seen, *__: (seen if seen["action"].any() else None, {}), "values in Python"),
        (lambda _, seen, *__: (seen | {"action": np.flip(seen["action"], 1)}, {}), "NumPy's flip"),
        (lambda self, seen, *_: (seen, vars(self).update(last=seen["action"]) or {}), "changes its attributes"),
        (lambda _, seen, memory, __: (seen, {"b" if memory else "a": seen["action"]}), "same keys"),
    ],
)
def test_a_stage_that_cannot_be_exported_is_refused_by_name(step, cause):
    with pytest.raises(goalrl.UsageError, match=f"stage Mine cannot be exported.*{cause}"):
        goalrl.export(policy_with(stage_of(step)), "a.onnx")
    assert not list(Path().iterdir())


def written(x):
    x = x.copy()
    x[:, :1] *= 2
    x[x > 1] = 0
    return x


USES = [
    lambda x: x.argsort(axis=1) // 2 + (x > 0).cumsum(1) % 2,
    lambda x: np.broadcast_to(x[:, :1], x.shape).clip(-0.5, None) - x.round(),
    lambda x: np.concatenate([x, x > 0, np.ones((4, 1))], -1),
    lambda x: np.einsum("ij,jk->ik", x, np.eye(3)) @ np.arange(3) + np.linalg.norm(x, axis=-1),
    lambda x: np.moveaxis(np.expand_dims(x, 0), 0, 2).swapaxes(0, 1).squeeze(2).T,
    lambda x: np.full_like(x, 2, int) / 3 + np.ones_like(x) + np.empty_like(x, shape=(4, 0)).sum(1, keepdims=True),
    lambda x: np.repeat(x, 2, -1) - np.tile(np.sort(x), 2) + np.zeros_like(x, shape=6),
    lambda x: np.stack([x.min(1), x.max(1), x.mean(1), x.argmin(1), (x > 0).argmax(1), (x > 0).sum(1)]),
    lambda x: np.take_along_axis(np.transpose(np.reshape(x, (2, 2, 3)), (2, 0, 1)), np.array([[[1]]]), 1),
    lambda x: np.where((x > 0).any(1), (x < 1).all(axis=1), ~(x[:, 0] == 0)),
    lambda x: x[:, [2, 0]] ** 2 - x[..., np.array([True, False, True])],
    written,
]


@pytest.mark.parametrize("use", USES)
def test_stand_ins_give_numpys_values_and_types(use):
    values = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)
    found = use(Array(torch.tensor(values), Trace(float32=False))).tensor.numpy()
    np.testing.assert_allclose(found, use(values), atol=1e-6, strict=True)
