"""Comparing an exported file with its policy."""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

import goalrl
from goalrl import rows
from goalrl.spaces.batching import batch_columns


def assert_acts_alike(policy, path=None, *, batch=3, steps=1, observe=None):
    """The file, which is made if none is given, acts as the policy does, and this is no constant.

    `observe(step)` gives the envs' observations, which are otherwise random. Half way, the first env begins an episode.
    """
    with tempfile.TemporaryDirectory() as folder:
        if path is None:
            goalrl.export(policy, path := Path(folder, "policy.onnx"))
        session = onnxruntime.InferenceSession(path)
    space, seen = policy.observation_space, []
    inputs, names = {each.name: each for each in session.get_inputs()}, [each.name for each in session.get_outputs()]
    memory = {"memory": np.zeros((batch, inputs["memory"].shape[1]), np.float32)} if "memory" in inputs else {}
    space.seed(0)
    policy.reset()
    for step in range(steps):
        if memory and step == steps // 2 + 1:
            memory["memory"][0] = 0
            policy.reset(np.arange(batch) == 0)
        observations = observe(step) if observe else [space.sample() for _ in range(batch)]
        columns = batch_columns(space, observations, rows.observation_name(space)) | memory
        outputs = dict(zip(names, session.run(None, {name: columns[name] for name in inputs}), strict=True))
        memory = memory and {"memory": outputs.pop("next_memory")}
        actions = policy.get_actions(observations, deterministic=True)[0]
        expected = rows.to_columns(policy.env_spec.action_space, actions, "action")
        assert outputs.keys() == expected.keys()
        for name, value in expected.items():
            np.testing.assert_allclose(outputs[name], value, atol=1e-4, strict=True, err_msg=f"At step {step}")
        seen += list(outputs[names[0]])
    assert np.ptp(seen, axis=0).max() > 1e-3
