"""Comparing an exported file with its policy."""

import numpy as np
import onnxruntime
import torch

from goalrl import rows
from goalrl.outputs.exporting import _on_torch
from goalrl.spaces.batching import batch_columns
from goalrl.torch.export import _Acting


def opened(path):
    """The shapes of a file's inputs, the names of its outputs, and the function between them."""
    session = onnxruntime.InferenceSession(path)
    shapes, names = {each.name: each.shape for each in session.get_inputs()}, session.get_outputs()
    return shapes, [each.name for each in names], lambda inputs: session.run(None, inputs)


def on_stand_ins(policy):
    """The same of what an export would trace. This spares the many seconds that tracing takes."""
    acting = _Acting(_on_torch(policy), float32=False).eval()
    run = torch.no_grad()(lambda inputs: [each.numpy() for each in acting(list(map(torch.tensor, inputs.values())))])
    return {name: each.shape for name, each in acting.inputs.items()}, acting.outputs, run


def assert_acts_alike(policy, path=None, *, batch=3, steps=1, observe=None):
    """The file, or without one the policy on stand-ins, acts as the policy does, and this is no constant.

    `observe(step)` gives the envs' observations, which are otherwise random. Half way, the first env begins an episode.
    """
    (inputs, names, run), space, seen = opened(path) if path else on_stand_ins(policy), policy.observation_space, []
    memory = {"memory": np.zeros((batch, inputs["memory"][1]), np.float32)} if "memory" in inputs else {}
    space.seed(0)
    policy.reset()
    for step in range(steps):
        if memory and step == steps // 2 + 1:
            memory["memory"][0] = 0
            policy.reset(np.arange(batch) == 0)
        observations = observe(step) if observe else [space.sample() for _ in range(batch)]
        columns = batch_columns(space, observations, rows.observation_name(space)) | memory
        outputs = dict(zip(names, run({name: columns[name] for name in inputs}), strict=True))
        memory = memory and {"memory": outputs.pop("next_memory")}
        actions = policy.get_actions(observations, deterministic=True)[0]
        expected = rows.to_columns(policy.env_spec.action_space, actions, "action")
        assert outputs.keys() == expected.keys()
        for name, value in expected.items():
            np.testing.assert_allclose(outputs[name], value, atol=1e-4, strict=True, err_msg=f"At step {step}")
        seen += list(outputs[names[0]])
    assert np.ptp(seen, axis=0).max() > 1e-3
