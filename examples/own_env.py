"""Write a goal env, check it, and train on it."""

import gymnasium
import numpy as np

import goalrl


class Puck(gymnasium.Env):
    """Push a sliding puck to a goal, and keep it there."""

    def __init__(self):
        plane = gymnasium.spaces.Box(-1, 1, (2,), np.float64)
        self.observation_space = gymnasium.spaces.Dict(observation=plane, achieved_goal=plane, desired_goal=plane)
        self.action_space = gymnasium.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.uniform(-0.9, 0.9, (2, 2))
        self.velocity = np.zeros(2)
        return self.observe(), {}

    def step(self, action):
        self.velocity = 0.5 * self.velocity + 0.1 * action
        self.position = np.clip(self.position + self.velocity, -1, 1)
        reward = float(self.compute_reward(self.position, self.goal, {}))
        return self.observe(), reward, False, False, {"is_success": reward == 0}

    def observe(self):
        return {"observation": self.velocity, "achieved_goal": self.position, "desired_goal": self.goal}

    def compute_reward(self, achieved_goal, desired_goal, info):
        # Hindsight calls this with batches of other goals, so it reads nothing but its arguments.
        return np.where(np.linalg.norm(achieved_goal - desired_goal, axis=-1) < 0.15, 0.0, -1.0)


def main(steps=3000):
    print(goalrl.check_env(Puck, max_episode_length=30))
    run = goalrl.train(Puck, max_episode_length=30, steps=steps, preset="small")
    print(f"Success rate: {goalrl.evaluate(run.policy, Puck, episodes=20, max_episode_length=30).success_rate:.0%}")


if __name__ == "__main__":
    main()
