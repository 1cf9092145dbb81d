"""Goal-conditioned reinforcement learning with hindsight, on PyTorch and TensorFlow."""

from goalrl.diagnosis import diagnose
from goalrl.envs.checker import check_env
from goalrl.errors import UsageError
from goalrl.evaluation.evaluation import evaluate
from goalrl.outputs.exporting import export
from goalrl.outputs.video import record
from goalrl.seeding import set_seed
from goalrl.spec import EnvSpec
from goalrl.studies.plotting import plot
from goalrl.studies.sweeping import sweep
from goalrl.studies.tables import table
from goalrl.training.loading import load_agent, load_policy
from goalrl.training.presets import PRESETS
from goalrl.training.training import train

__all__ = [
    "PRESETS",
    "EnvSpec",
    "UsageError",
    "check_env",
    "diagnose",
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
