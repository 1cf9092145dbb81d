import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import goalrl
import goalrl.torch as networks
from goalrl.envs import RandomEnv
from goalrl.spaces import Box, Dict, Discrete, Image, MultiBinary, MultiDiscrete
from goalrl.spaces.batching import batch_columns
from goalrl.torch.export import write_onnx
from tests.outputs.onnx_files import assert_acts_alike

LOPSIDED = Box(np.float32([-1, 2]), np.float32([5, 3]))


def test_a_tensorflow_run_with_far_goals_and_lopsided_bounds(succeed, backends):
    far = Box(1000, 1000.05, (2,), np.float64)
    env = RandomEnv(Dict(observation=Box(-3, 3, (2, 2)), achieved_goal=far, desired_goal=far), LOPSIDED)
    spec = goalrl.EnvSpec(env.observation_space, LOPSIDED)
    policy = backends["tf"].ContinuousMLPPolicy(
        spec, hidden_sizes=(8,), relative_goal=True, output_w_init="fan_in_uniform"
    )
    spec.observation_space.seed(1)
    policy.inputs.observe(
        batch_columns(spec.observation_space, [spec.observation_space.sample() for _ in range(9)], "")
    )
    goalrl.train(env, algo="ddpg", policy=policy, replay_k=0, hidden_sizes=(8,), steps=0, logdir="run")
    assert succeed("export run --output a.onnx") == "Wrote a.onnx\n"
    assert not succeed.errors
    assert policy.inputs.normalizer.count
    assert_acts_alike(policy, "a.onnx", batch=1, steps=8)


def test_images_ids_and_nested_discrete_actions():
    observations = Dict(view=Image((8, 8, 1)), tokens=MultiDiscrete([5, 7]), inner=Dict(bits=MultiBinary(3)))
    spec = goalrl.EnvSpec(observations, Dict(first=Discrete(5, start=-2), second=MultiDiscrete([[2, 3]])))
    qf = networks.DiscreteMLPQFunction(spec, hidden_sizes=(16,), embedding_dim=3, dueling=True)
    qf.write_weights({name: 10 * value for name, value in qf.read_weights().items()})
    policy = networks.DiscreteQFArgmaxPolicy(spec, qf)
    write_onnx(policy, "a.onnx")
    assert_acts_alike(policy, "a.onnx", batch=16)


def test_a_recurrent_policy_takes_and_gives_its_memory():
    spec = goalrl.EnvSpec(Discrete(4, start=1), LOPSIDED)
    policy = networks.GaussianGRUPolicy(spec, hidden_sizes=(8,), hidden_dim=8)
    policy.write_weights({name: policy.generator.normal(size=old.shape) for name, old in policy.read_weights().items()})
    write_onnx(policy, "a.onnx")
    assert_acts_alike(policy, "a.onnx", steps=4)


@pytest.mark.parametrize("actions", [LOPSIDED, Discrete(5, start=-2)])
def test_a_policy_is_exported_from_python_in_float32_alone(actions):
    spec = goalrl.EnvSpec(Dict(place=Box(2, 3, (2,), np.float64), mode=Discrete(3)), actions)
    kind = networks.ContinuousMLPPolicy if actions is LOPSIDED else networks.CategoricalMLPPolicy
    policy = kind(spec, hidden_sizes=(8,))
    policy.write_weights({name: policy.generator.normal(size=old.shape) for name, old in policy.read_weights().items()})
    spec.observation_space.seed(0)
    observations = [spec.observation_space.sample() for _ in range(16)]
    columns = batch_columns(spec.observation_space, observations, "")
    policy.inputs.observe(columns)
    goalrl.export(policy, "a.onnx", float32=True)
    graph = onnx.shape_inference.infer_shapes(onnx.load("a.onnx")).graph
    assert {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)} == {onnx.TensorProto.FLOAT}
    inside = {value.type.tensor_type.elem_type for value in graph.value_info}
    assert onnx.TensorProto.DOUBLE not in inside | {tensor.data_type for tensor in graph.initializer}
    (found,) = onnxruntime.InferenceSession("a.onnx").run(None, {key: np.float32(columns[key]) for key in columns})
    np.testing.assert_allclose(found, policy.get_actions(observations, deterministic=True)[0], atol=1e-4)
    assert np.ptp(found, axis=0).max() > 1e-3


def test_what_cannot_be_exported_is_refused(succeed, refuse, point_run, monkeypatch):
    assert "must end in .onnx" in refuse(f"export {point_run} --output a.pt")
    assert "no folder robot" in refuse(f"export {point_run} --output robot/a.onnx")
    assert "holds no run" in refuse("export nowhere --output a.onnx")
    succeed("train goalrl/BitFlip-v0 --algo exp3 --lowest-reward -1 --steps 2 --logdir bandit")
    assert "no network to export" in refuse("export bandit --output a.onnx")
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert '".[export]"' in refuse(f"export {point_run} --output a.onnx")


def test_mixed_actions_are_exported():
    spec = goalrl.EnvSpec(Box(-3, 3, (4,)), Dict(gripper=Discrete(3, start=1), move=LOPSIDED))
    policy = networks.ContinuousMLPPolicy(spec, hidden_sizes=(8,), output_w_init="he_uniform")
    write_onnx(policy, "a.onnx")
    assert_acts_alike(policy, "a.onnx", batch=16)
