"""Begin a run on PyTorch, finish it on TensorFlow, and act with either."""

import tempfile

import goalrl

ENV = "goalrl/PointReach-v0"


def main(steps=2000):
    with tempfile.TemporaryDirectory() as logdir:
        # `steps` is the run's total. The weights, the optimisers and the buffer all carry over.
        goalrl.train(ENV, backend="torch", steps=steps // 2, preset="small", logdir=logdir)
        goalrl.train(ENV, backend="tf", steps=steps, preset="small", logdir=logdir)

        for backend in ("torch", "tf"):
            policy = goalrl.load_policy(logdir, backend=backend)
            print(f"Success rate: {goalrl.evaluate(policy, ENV, episodes=20).success_rate:.0%} on {backend}")


if __name__ == "__main__":
    main()
