"""Fill hindsight buffers in other processes, then merge them and train in this one."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import goalrl
from goalrl.envs import GymEnv
from goalrl.replay import OnlineHERBuffer

ENV = "goalrl/PointReach-v0"


def explore(buffer, steps, seed):
    """Add random play. The buffer arrives and leaves as a pickle, with its reward function."""
    env = GymEnv(ENV)
    env.action_space.seed(seed)
    observation, _ = env.reset(seed=seed)
    for _ in range(steps):
        action = env.action_space.sample()
        step = env.step(action)
        buffer.add_transition(
            observation=observation,
            action=action,
            reward=step.reward,
            next_observation=step.observation,
            terminal=step.terminated,
            truncated=step.truncated,
        )
        observation = env.reset()[0] if step.terminated or step.truncated else step.observation
    return buffer


def main(steps=1500):
    env = GymEnv(ENV)
    buffer = OnlineHERBuffer(env.spec, capacity_in_transitions=100_000, replay_k=4, reward_fn=env.compute_reward)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        collected = list(pool.map(explore, [buffer] * 2, [steps // 2] * 2, range(2)))
    for other in collected:
        buffer.extend(other)
    print(f"The other processes added {buffer.n_transitions_stored} transitions in {len(buffer.paths())} episodes.")

    run = goalrl.train(env, replay=buffer, steps=steps, preset="small", warmup_steps=0)
    print(f"Success rate: {goalrl.evaluate(run.policy, ENV, episodes=20).success_rate:.0%}")


if __name__ == "__main__":
    main()
