"""The algorithms. Each is written once, and runs on the back end of its networks."""

from goalrl.agents.core.off_policy import Algorithm
from goalrl.agents.core.settings import AlgorithmSettings
from goalrl.agents.core.transitions import Transitions
from goalrl.agents.crl import CRL
from goalrl.agents.dqfd import DQfD
from goalrl.agents.dqn import DQN
from goalrl.agents.exp3 import Exp3
from goalrl.agents.gcbc import GCBC
from goalrl.agents.gciql import GCIQL
from goalrl.agents.guided_bc import GuidedBC
from goalrl.agents.impala import IMPALA
from goalrl.agents.ppo import PPO
from goalrl.agents.recurrent_td3 import RecurrentTD3
from goalrl.agents.sac import SAC
from goalrl.agents.td3 import DDPG, TD3
from goalrl.agents.tqc import TQC
from goalrl.exploration.actor import Explorer, Turn
from goalrl.exploration.approach import Approach
from goalrl.exploration.explorers import ActionNoise, RandomActions
from goalrl.networks.chain import Stage
from goalrl.networks.coding.observation import Observation
from goalrl.networks.stages import Subgoals
from goalrl.settings import setting

__all__ = [
    "CRL",
    "DDPG",
    "DQN",
    "GCBC",
    "GCIQL",
    "IMPALA",
    "PPO",
    "SAC",
    "TD3",
    "TQC",
    "ActionNoise",
    "Algorithm",
    "AlgorithmSettings",
    "Approach",
    "DQfD",
    "Exp3",
    "Explorer",
    "GuidedBC",
    "Observation",
    "RandomActions",
    "RecurrentTD3",
    "Stage",
    "Subgoals",
    "Transitions",
    "Turn",
    "setting",
]
