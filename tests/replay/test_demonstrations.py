import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

from goalrl.errors import UsageError
from goalrl.replay import OnlineHERBuffer
from tests.replay.corridor import LINE, assert_same, filled, outcomes, snapshot, sparse, walk


def with_cost(achieved, desired, info):
    return sparse(achieved, desired) - info["cost"]


@pytest.mark.parametrize("keep", [True, False])
@pytest.mark.parametrize("prioritized", [True, False])
def test_demonstrations_are_relabelled_and_can_be_kept(kind, keep, prioritized):
    buffer = filled(kind, walk(range(100, 150)), capacity=30, replay_k=8, prioritized=prioritized)
    assert "is_demo" not in buffer.sample(1)
    buffer.add_demonstrations([walk([0, 1, 2])], keep=keep)
    buffer.add_demonstrations([walk([5, 6])], keep=keep)
    assert outcomes(buffer)[0, 1] == (0, False)
    buffer.add_path(walk(range(200, 250)))
    batch = buffer.sample(2000)
    starts = batch["observation"][:, 0, 0]
    assert buffer.n_transitions_stored == 30
    assert set(starts[starts < 200]) == ({0, 1, 5} if keep else set())
    assert (batch["is_demo"][:, 0] == (starts < 200)).all()


def test_kept_demonstrations_stay_in_focus():
    buffer = filled(OnlineHERBuffer, walk([50, 51, 52]), capacity=6, focus=1.0)
    buffer.add_demonstrations([walk([0, 1, 1])])
    buffer.add_path(walk([20, 21, 22, 23, 24, 25, 25, 25]))
    assert set(buffer.sample(200)["observation"][:, 0, 0]) == {0, 23, 24}


def test_a_step_is_a_demonstration_only_of_its_own_goal_or_a_later_one():
    buffer = filled(OnlineHERBuffer, strategy={"episode": 1, "random": 1, "desired": 1}, replay_k=4)
    buffer.add_demonstrations([walk([0, 1, 2, 3]), walk([10, 11, 12], -5)])
    batch = buffer.sample(3000)
    starts, goals, shown = (
        batch["observation"][:, 0, 0],
        batch["desired_goal"][:, 0, 0],
        batch["is_demo"][:, 0],
    )
    own = goals == np.where(starts < 10, -9, -5)
    assert (shown == ((starts < goals) & (goals < starts + 5)))[~own].all()
    assert shown[own].any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"actions": np.zeros((2, 3))}, "action"),
        ({"rewards": [0.0]}, "rewards have shape"),
        ({"rewards": [0.0, np.nan]}, "NaN"),
        ({"observations": [{"observation": [0.0]}] * 2}, "achieved_goal"),
        ({"infos": None}, "cost"),
        ({"infos": [{"cost": 0}]}, "infos"),
    ],
)
def test_a_malformed_episode_is_named_and_nothing_is_added(kind, change, message):
    good = walk([0, 1, 2], infos=[{"cost": 0}] * 2)
    buffer = filled(kind, good, reward_fn=with_cost, replay_k=2)
    before = snapshot(buffer)
    with pytest.raises(UsageError, match=f"Demonstration 1 .*{message}"):
        buffer.add_demonstrations([good, good | change])
    assert_same(buffer.save(), before)


def test_kept_demonstrations_must_leave_room():
    with pytest.raises(UsageError, match=r"keep_demonstrations=False to train.* keep=False"):
        filled(OnlineHERBuffer, capacity=3).add_demonstrations([walk(range(4))])


@pytest.mark.filterwarnings("ignore:.*is set to None", "ignore:.*env_spec")
def test_a_minari_dataset_or_its_id(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    positions = np.arange(4.0)[:, None]
    episode = EpisodeBuffer(
        observations={
            "observation": positions,
            "achieved_goal": positions,
            "desired_goal": np.full((4, 1), 3.0),
        },
        actions=positions[:-1],
        rewards=[-1.5, -1.0, 0.0],
        terminations=[False, False, True],
        truncations=[False] * 3,
        infos={"cost": np.array([99, 0.5, 0, 0]), "contacts": np.arange(2), "more": {"frames": np.arange(9)}},
    )
    space = spaces.Dict(observation=LINE, achieved_goal=LINE, desired_goal=LINE)
    dataset = minari.create_dataset_from_buffers("corridor-v0", [episode], observation_space=space, action_space=LINE)
    for source in (dataset, "corridor-v0"):
        buffer = filled(OnlineHERBuffer, reward_fn=with_cost)
        buffer.add_demonstrations(source)
        found = outcomes(buffer)
        assert (found[0, 1], found[0, 3], found[2, 3]) == ((-0.5, True), (-1.5, False), (0, True))
    with pytest.raises(UsageError, match="no Minari dataset 'other-v0'"):
        buffer.add_demonstrations("other-v0")
