"""The loop with the package's own envs and buffers."""

import shutil
import tracemalloc

import numpy as np

from goalrl.envs import GymEnv
from goalrl.replay import OnlineHERBuffer, RolloutQueue, SequenceBuffer
from goalrl.run.sampling import Sampler
from tests.run.parts import NoisyAgent, run


class GoalAgent(NoisyAgent):
    def train(self, carry, batch):
        return super().train(carry, {"noise": np.stack([batch["desired_goal"][..., 0], batch["reward"]], -1)})


def test_hindsight_resumes_exactly(tmp_path):
    def train():
        env = GymEnv("goalrl/BitFlip-v0")
        replay = OnlineHERBuffer(env.spec, 50, 4, env.compute_reward, seed=0)
        settings = {"steps": 70, "logdir": tmp_path, "save_every": 0, "keep_checkpoints": 3}
        return run(agent=GoalAgent, replay=lambda: replay, env=lambda index: env, **settings)

    alone = train()
    for checkpoint in sorted(tmp_path.glob("ckpt-*"), key=lambda path: int(path.name[5:]))[1:]:
        shutil.rmtree(checkpoint)
    resumed = train()
    assert 0 < resumed.agent.calls["train"] < alone.updates == resumed.updates
    np.testing.assert_array_equal(resumed.agent.weights, alone.agent.weights)


def test_a_queue_gives_each_row_once():
    # 200 steps are 220 rows, and a window of 6 takes 5 new ones.
    state = run(replay=lambda: RolloutQueue(6), envs=2, steps=400, train_ratio=None, batch_length=6)
    assert state.updates == 219 // 5


def test_saving_a_buffer_takes_little_memory(tmp_path):
    class Agent(NoisyAgent):
        def policy(self, carry, obs, mode="train"):
            return carry, super().policy(carry, obs)[1], {"bulk": np.zeros((1, 50_000), np.uint8)}

    def trace_the_last_save(state):
        if state.steps == 450:
            tracemalloc.start()

    settings = {"steps": 450, "train_ratio": 0, "logdir": tmp_path, "callbacks": [trace_the_last_save]}
    run(agent=Agent, replay=lambda: SequenceBuffer(2, 400), **settings)
    added = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0 < added < 0.3 * 400 * 50_000


def test_batches_are_drawn_ahead_only_from_a_sample_that_declares_it():
    class Counting(SequenceBuffer):
        def sample(self, batch_size):
            sizes.append(batch_size)
            return super().sample(batch_size)

    for expected in ([2] * 7, [2, 4, 8]):
        sizes, buffer = [], Counting(1, 10)
        buffer.add({"value": np.zeros(1)})
        sampler = Sampler(buffer, 2, may_draw_ahead=True)
        assert [len(sampler.next()["value"]) for _ in range(7)] == [2] * 7
        assert sizes == expected
        Counting.sample.draws_independently = SequenceBuffer.sample.draws_independently
