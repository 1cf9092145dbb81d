"""Teach a robot arm to reach a goal, then load the policy and act with it. Needs the `robotics` extra."""

import gymnasium

import goalrl


def main(steps=4000, logdir="runs/reach"):
    # Hindsight is on for any goal env. The same call on the same logdir resumes.
    run = goalrl.train("FetchReach-v4", steps=steps, eval_every=500, logdir=logdir)
    print(f"Success rate: {goalrl.evaluate(run.policy, 'FetchReach-v4', episodes=10).success_rate:.0%}")

    # Later, or elsewhere: the policy needs neither the buffer nor the env.
    policy = goalrl.load_policy(logdir)
    with gymnasium.make("FetchReach-v4") as env:
        observation, _ = env.reset(seed=0)
        action, _ = policy.get_action(observation, deterministic=True)
    print(f"First action: {action}")


if __name__ == "__main__":
    main()
