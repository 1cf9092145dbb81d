"""The algorithms. Each is written once, and runs on the back end of its networks."""

from goalrl.agents.dqfd import DQfD
from goalrl.agents.dqn import DQN
from goalrl.agents.exp3 import Exp3
from goalrl.agents.impala import IMPALA
from goalrl.agents.ppo import PPO
from goalrl.agents.recurrent_td3 import RecurrentTD3
from goalrl.agents.sac import SAC
from goalrl.agents.td3 import DDPG, TD3
from goalrl.agents.tqc import TQC

__all__ = ["DDPG", "DQN", "IMPALA", "PPO", "SAC", "TD3", "TQC", "DQfD", "Exp3", "RecurrentTD3"]
