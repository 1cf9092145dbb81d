"""A policy as an ONNX file."""

import copy
import importlib
import os

from goalrl.errors import UsageError, require
from goalrl.networks.compute.backends import backend_of
from goalrl.networks.description import describe, rebuild
from goalrl.networks.perception import PretrainedFeatures
from goalrl.networks.policy import Policy
from goalrl.networks.stages import ActionChunks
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
    encoder: object = None,
) -> None:
    """Write the `which` policy of a run's logdir, or a policy, as an `.onnx` that acts deterministically.

    With `float32`, inputs, outputs and arithmetic all have that type. The weights pass through PyTorch.
    The file holds every stage, unless `network_only` says to keep only those that read sensors or play chunks.
    A run with a pretrained `encoder` needs it again.
    """
    path = check_output(output, (".onnx",))
    if isinstance(source, str | os.PathLike):
        read_record(source)  # A wrong folder is named before the slow imports.
    for module in ("onnx", "onnxscript", "torch"):
        require(module, "export")
    policy = source
    if isinstance(source, str | os.PathLike):
        policy = load_policy(source, backend="torch", which=which, encoder=encoder)
    elif encoder is not None:
        raise UsageError("A policy has its encoder already. Pass encoder only with a logdir.")
    if not isinstance(policy, Policy):
        raise UsageError(f"{source!s:.80} holds no network to export: it acts by a {type(policy).__name__}.")
    policy = _on_torch(policy)
    for stage in list(policy.stages) if network_only else []:
        if not (isinstance(stage, ActionChunks) or stage.reads_the_env):
            policy.stages.drop(type(stage))
    with drafting(path) as draft:
        importlib.import_module("goalrl.torch.export").write_onnx(policy, draft, float32=float32)


def _on_torch(policy: Policy) -> Policy:
    """A copy with its stages, in float32 on the CPU, wherever the policy trains."""
    if backend_of(policy) == "torch":
        return copy.deepcopy(policy)
    if (description := describe(policy))["arguments"] is None:
        raise UsageError("A Keras network of your own cannot pass through PyTorch. Use Keras's export for it.")
    twin = rebuild(description, policy.env_spec, "torch")
    twin.load(policy.save())
    twin.use_encoder(next((stage.encoder for stage in policy.stages if isinstance(stage, PretrainedFeatures)), None))
    return twin
