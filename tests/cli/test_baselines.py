"""The on-policy and demonstration agents, from the command line."""

import gymnasium
import minari
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer

import goalrl
from goalrl.run import latest_checkpoint


@pytest.fixture
def _cart_dataset(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    env = gymnasium.make("CartPole-v1")
    episode = EpisodeBuffer(
        observations=np.stack([env.reset(seed=0)[0], env.step(0)[0], env.step(1)[0]]),
        actions=np.array([0, 1]),
        rewards=[1.0, 1.0],
        terminations=[False, True],
        truncations=[False, False],
    )
    minari.create_dataset_from_buffers("cart-v0", [episode], env="CartPole-v1")


@pytest.mark.filterwarnings("ignore::UserWarning:minari", "error:The run resumes")
@pytest.mark.usefixtures("_cart_dataset")
@pytest.mark.parametrize(
    "flags",
    [
        "--algo ppo --rollouts 1 --rollout-length 8 --epochs 1",
        "--algo impala --rollouts 1 --rollout-length 8",
        "--algo dqfd --demonstrations cart-v0 --pretrain-updates 2 --batch-size 4",
    ],
    ids=lambda flags: flags.split()[1],
)
def test_they_train_and_resume(succeed, backend_name, flags):
    weights = []
    for steps in (12, 24):
        succeed(f"train CartPole-v1 {flags} --backend {backend_name} --steps {steps} --eval-episodes 1 --logdir run")
        assert latest_checkpoint("run").name == f"ckpt-{steps}"
        weights.append(goalrl.load_policy(latest_checkpoint("run")).read_weights()["head.bias"])
    assert not np.array_equal(*weights)
