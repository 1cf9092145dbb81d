"""A run's policy as an ONNX file."""

import importlib

from goalrl.api.loading import load_policy
from goalrl.api.outputs import check_output, drafting
from goalrl.errors import UsageError, require
from goalrl.networks.policy import Policy
from goalrl.run.checkpoints import read_record
from goalrl.run.storage import PathLike


def export(run: PathLike, output: PathLike, *, which: str = "latest") -> None:
    """Write the deterministic policy of a run of either back end. The weights pass through PyTorch."""
    path = check_output(output, (".onnx",))
    read_record(run)  # A wrong folder is named before the slow imports.
    for module in ("onnx", "onnxscript", "torch"):
        require(module, "export")
    policy = load_policy(run, backend="torch", which=which)
    if not isinstance(policy, Policy):
        raise UsageError(f"{run} holds no network to export: its agent is {type(policy).__name__}.")
    with drafting(path) as draft:
        importlib.import_module("goalrl.torch.export").write_onnx(policy, draft)
