"""Goal-conditioned reinforcement learning with hindsight, on PyTorch and TensorFlow."""

from goalrl.api.evaluation import evaluate
from goalrl.api.loading import load_policy
from goalrl.api.presets import PRESETS
from goalrl.api.training import train
from goalrl.envs.checker import check_env
from goalrl.errors import UsageError
from goalrl.seeding import set_seed
from goalrl.spec import EnvSpec

__all__ = ["PRESETS", "EnvSpec", "UsageError", "check_env", "evaluate", "load_policy", "set_seed", "train"]
