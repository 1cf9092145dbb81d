import os

import psutil
import pytest

import goalrl
from goalrl.envs.tasks.bit_flip import BitFlip
from tests.studies.quick import quick_processes  # noqa: F401


@pytest.mark.usefixtures("quick_processes")
def test_a_sweep_completes_on_two_nodes(ray_cluster, tmp_path):
    def note_the_node(state):
        raylet = next(parent for parent in psutil.Process().parents() if parent.name() == "raylet")
        (tmp_path / f"node-{raylet.pid}-process-{os.getpid()}").touch()

    trials = goalrl.sweep(
        lambda: BitFlip(2),
        logdir=tmp_path / "study",
        vary={"learning_rate": [0.1, 2]},
        ray_address=ray_cluster,
        callback=note_the_node,
        algo="exp3",
        lowest_reward=-1,
        steps=6,
        eval_episodes=1,
    )
    assert [trial.error for trial in trials] == [None] * 6
    nodes = [path.name.split("-")[1] for path in tmp_path.glob("node-*")]
    assert (len(nodes), len(set(nodes))) == (6, 2)
    assert [row["runs"] for row in goalrl.table(tmp_path / "study").rows] == [3, 3]
