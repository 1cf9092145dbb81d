"""Train PyTorch modules of your own. Keras models go in the same way."""

import torch
from torch import nn

import goalrl
from goalrl.envs import GymEnv

ENV = "goalrl/PointReach-v0"


def layers(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, outputs))


class Critic(nn.Module):
    """Gets flat, normalised observations, and actions scaled to [-1, 1]."""

    def __init__(self, observation_size, action_size):
        super().__init__()
        self.layers = layers(observation_size + action_size, 1)

    def forward(self, observations, actions):
        return self.layers(torch.cat([observations, actions], -1))


def main(steps=2000):
    goalrl.set_seed(0)  # The modules draw their weights before `train` seeds anything.
    spec = GymEnv(ENV).spec
    sizes = spec.observation_space.flat_dim, spec.action_space.flat_dim
    # The policy gives raw numbers: goalrl squashes them into the action space.
    run = goalrl.train(ENV, algo="ddpg", policy=layers(*sizes), qf=Critic(*sizes), steps=steps, warmup_steps=200)
    print(f"Success rate: {goalrl.evaluate(run.policy, ENV, episodes=20).success_rate:.0%}")


if __name__ == "__main__":
    main()
