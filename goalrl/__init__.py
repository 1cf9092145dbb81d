"""Goal-conditioned reinforcement learning with hindsight, on PyTorch and TensorFlow."""

from goalrl.api.evaluation import evaluate
from goalrl.api.exporting import export
from goalrl.api.loading import load_agent, load_policy
from goalrl.api.plotting import plot
from goalrl.api.presets import PRESETS
from goalrl.api.sweeping import sweep
from goalrl.api.tables import table
from goalrl.api.training import train
from goalrl.api.video import record
from goalrl.envs.checker import check_env
from goalrl.errors import UsageError
from goalrl.seeding import set_seed
from goalrl.spec import EnvSpec

__all__ = [
    "PRESETS",
    "EnvSpec",
    "UsageError",
    "check_env",
    "evaluate",
    "export",
    "load_agent",
    "load_policy",
    "plot",
    "record",
    "set_seed",
    "sweep",
    "table",
    "train",
]
