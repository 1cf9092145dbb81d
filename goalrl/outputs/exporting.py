"""A policy as an ONNX file."""

import importlib
import os

from goalrl.errors import UsageError, require
from goalrl.networks.compute.backends import backend_of
from goalrl.networks.description import describe, rebuild
from goalrl.networks.policy import Policy
from goalrl.outputs.outputs import check_output, drafting
from goalrl.run.checkpoints import read_record
from goalrl.stored.storage import PathLike
from goalrl.training.loading import load_policy


def export(
    source: PathLike | Policy,
    output: PathLike,
    *,
    which: str = "latest",
    float32: bool = False,
    network_only: bool = False,
) -> None:
    """Write the `which` policy of a run's logdir, or a policy, as an `.onnx` that acts deterministically.

    With `float32`, inputs, outputs and arithmetic all have that type. The weights pass through PyTorch.
    A policy with stages, such as a planner, is refused unless `network_only` says to leave them out.
    """
    path = check_output(output, (".onnx",))
    if isinstance(source, str | os.PathLike):
        read_record(source)  # A wrong folder is named before the slow imports.
    for module in ("onnx", "onnxscript", "torch"):
        require(module, "export")
    policy = load_policy(source, backend="torch", which=which) if isinstance(source, str | os.PathLike) else source
    if not isinstance(policy, Policy):
        raise UsageError(f"{source!s:.80} holds no network to export: it acts by a {type(policy).__name__}.")
    if policy.chunk_length > 1:
        raise UsageError("The policy's stage ActionChunks cannot be exported. Act through load_policy.")
    if policy.stages and not network_only:
        raise UsageError(
            f"The policy's stage {' and '.join(policy.stages.names)} cannot be exported, and its network acts "
            "otherwise without it. Act through load_policy. Or pass network_only=True (--network-only), and do "
            "its work yourself: for a planner, give the file policy.waypoint(observation) as its desired_goal."
        )
    with drafting(path) as draft:
        importlib.import_module("goalrl.torch.export").write_onnx(_on_torch(policy), draft, float32=float32)


def _on_torch(policy: Policy) -> Policy:
    """A copy in float32 on the CPU, wherever the policy trains. One with a user's own module can only be itself."""
    description = describe(policy)
    if backend_of(policy) == "torch":
        return policy if description["arguments"] is None else policy.clone()
    if description["arguments"] is None:
        raise UsageError("A Keras network of your own cannot pass through PyTorch. Use Keras's export for it.")
    copy = rebuild(description, policy.env_spec, "torch")
    copy.load(policy.save())
    return copy
