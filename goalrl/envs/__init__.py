"""Envs: the adapter for any gymnasium env, wrappers that make goal envs, and tasks that need no simulator."""

import gymnasium

from goalrl.envs.gym_env import GymEnv
from goalrl.envs.tasks.dummies import DummyBoxEnv, DummyDictEnv, DummyDiscreteEnv, RandomEnv
from goalrl.envs.tasks.grid_world import GridWorld
from goalrl.envs.whole_states import WholeStateGoals
from goalrl.envs.wrappers import GoalWrapper, LatentGoalWrapper

__all__ = [
    "DummyBoxEnv",
    "DummyDictEnv",
    "DummyDiscreteEnv",
    "GoalWrapper",
    "GridWorld",
    "GymEnv",
    "LatentGoalWrapper",
    "RandomEnv",
    "WholeStateGoals",
]

gymnasium.register("goalrl/Bandit-v0", "goalrl.envs.tasks.bandit:BatchedBandit")
gymnasium.register("goalrl/BitFlip-v0", "goalrl.envs.tasks.bit_flip:BitFlip")
gymnasium.register("goalrl/GridWorld-v0", "goalrl.envs.tasks.grid_world:GridWorld", max_episode_steps=200)
gymnasium.register("goalrl/Maze-v0", "goalrl.envs.tasks.maze:Maze")
gymnasium.register("goalrl/MirrorReach-v0", "goalrl.envs.tasks.point_reach:MirrorReach", max_episode_steps=12)
gymnasium.register("goalrl/PointReach-v0", "goalrl.envs.tasks.point_reach:PointReach", max_episode_steps=20)
