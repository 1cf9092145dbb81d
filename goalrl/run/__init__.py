"""The one training loop, for any agent and buffer that follow its protocols."""

from goalrl.run.args import LoopArgs
from goalrl.run.checkpoints import latest_checkpoint
from goalrl.run.layout import row_spaces
from goalrl.run.logging.loggers import default_logger
from goalrl.run.logging.trackers import MLflowLogger, WandbLogger
from goalrl.run.loop import train_loop
from goalrl.run.protocols import Agent, Logger, Replay
from goalrl.run.state import LoopState

__all__ = [
    "Agent",
    "Logger",
    "LoopArgs",
    "LoopState",
    "MLflowLogger",
    "Replay",
    "WandbLogger",
    "default_logger",
    "latest_checkpoint",
    "row_spaces",
    "train_loop",
]
