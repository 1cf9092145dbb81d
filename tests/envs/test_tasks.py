import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from goalrl.envs import DummyBoxEnv, DummyDictEnv, DummyDiscreteEnv, GymEnv, RandomEnv
from goalrl.envs.instances.making import episode_limit, make_env
from goalrl.envs.tasks.bandit import BatchedBandit
from goalrl.errors import UsageError
from goalrl.spaces import Box, Dict, Discrete, Image, MultiDiscrete


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *[(name, {}) for name in ("BitFlip", "PointReach", "MirrorReach", "GridWorld", "Bandit")],
        ("PointReach", {"images": True}),
        ("GridWorld", {"world": "2x2", "action_type": "ftj", "state_representation": "xy+orientation"}),
    ],
)
def test_tasks_are_registered_gymnasium_envs_that_render(name, arguments):
    env = gymnasium.make(f"goalrl/{name}-v0", render_mode="rgb_array", **arguments)
    check_env(env.unwrapped)
    env.reset(seed=0)
    picture = env.render()
    assert (picture.dtype, picture.shape[2:]) == (np.uint8, (3,))
    assert picture.min() < picture.max()
    assert episode_limit(env) is not None


def test_bit_flip_pays_minus_one_until_the_bits_match_and_then_ends():
    env = GymEnv("goalrl/BitFlip-v0", env_kwargs={"n_bits": 6})
    start, _ = env.reset(seed=1)
    *before, last = [env.step(bit) for bit in np.flatnonzero(start["observation"] != start["desired_goal"])]
    assert {step[1:3] for step in before} == {(-1, False)}
    assert (last.reward, last.terminated, last.info) == (0, True, {"is_success": True})
    env.reset(seed=1)
    assert [env.step(0).truncated for _ in range(6)] == [False] * 5 + [True]
    with pytest.raises(UsageError, match="from 0 to 5"):
        env.step(-1)


def succeeds(env, seed, *, remember):
    """Whether steering straight at the goal ends there."""
    observation, _ = env.reset(seed=seed)
    signs = observation["observation"][2:] if remember else 1
    for _ in range(episode_limit(env)):
        action = 4 * signs * (observation["desired_goal"] - observation["achieved_goal"])
        observation, reward, terminated, truncated, info = env.step(action)
        assert not terminated
        assert reward == info["is_success"] - 1
        assert not observation["observation"][2:].any()
    assert truncated
    return info["is_success"]


def test_point_reach_is_solved_by_steering_and_mirror_reach_only_with_the_signs():
    plain, mirrored = make_env("goalrl/PointReach-v0"), make_env("goalrl/MirrorReach-v0")
    assert all(succeeds(plain, seed, remember=False) for seed in range(10))
    assert all(succeeds(mirrored, seed, remember=True) for seed in range(30))
    assert np.mean([succeeds(mirrored, seed, remember=False) for seed in range(30)]) < 0.5


@pytest.mark.parametrize("size", [8, 16])
def test_rewards_read_from_images_match_those_from_positions(size):
    states = GymEnv("goalrl/PointReach-v0")
    images = GymEnv("goalrl/PointReach-v0", env_kwargs={"images": True, "image_size": size})
    assert list(images.observation_space.values()) == [Image((size, size, 1))] * 3
    points, pictures = (
        np.stack([env.reset(seed=seed)[0]["achieved_goal"] for seed in range(60)]) for env in (states, images)
    )
    distances = np.linalg.norm(points[:, None] - points, axis=-1)
    clear = abs(distances - 0.2) > 0.02
    rewards = images.compute_reward(pictures[:, None], pictures)
    np.testing.assert_array_equal(rewards[clear], np.where(distances <= 0.2, 0, -1)[clear])


def test_bandit_reports_each_pull_and_the_regret():
    env = BatchedBandit([0, 1, 0.25], batch_size=4)
    assert env.action_space == MultiDiscrete([3] * 4)
    assert env.reset(seed=0)[0]["rewards"].tolist() == [0] * 4
    observation, reward, _, _, info = env.step([1, 0, 1, 1])
    assert (observation["rewards"].tolist(), reward, info) == ([1, 0, 1, 1], 0.75, {"log/regret": 0.25})
    steps = [env.step([2] * 4) for _ in range(99)]
    assert np.mean([step[1] for step in steps]) == pytest.approx(0.25, abs=0.06)
    assert [step[3] for step in steps] == [False] * 98 + [True]
    with pytest.raises(UsageError, match="4 arms"):
        env.step([3, 0, 0, 0])
    with pytest.raises(UsageError, match="means"):
        BatchedBandit([0.5, 1.5])


def test_dummy_dict_env_has_the_form_of_a_goal_env():
    env = DummyDictEnv()
    shapes = {key: (space.shape, space.dtype) for key, space in env.observation_space.items()}
    assert shapes == {
        "achieved_goal": ((3,), np.float32),
        "desired_goal": ((3,), np.float32),
        "observation": ((25,), np.float32),
    }
    assert env.action_space == Box(-5, 5, (1,))
    env.reset(seed=0)
    observation, reward, *_ = env.step(1)
    assert reward == env.compute_reward(observation["achieved_goal"], observation["desired_goal"], {})
    assert isinstance(DummyDictEnv("image").observation_space["observation"], Image)
    other = DummyDictEnv(obs_space_type="discrete", act_space_type="discrete")
    assert other.observation_space["observation"] == other.action_space == Discrete(5)
    with pytest.raises(UsageError, match="obs_space_type"):
        DummyDictEnv("text")


def test_other_dummies_take_sizes_or_shapes():
    box, discrete = DummyBoxEnv((2, 3), 1), DummyDiscreteEnv(obs_dim=4, action_dim=3)
    assert (box.action_space.shape, discrete.action_space) == ((1,), Discrete(3))
    for env, shape in ((box, (2, 3)), (discrete, (4,))):
        env.reset()
        assert isinstance(env.observation_space, Box)
        assert env.step(1)[0].shape == shape


def test_random_env_repeats_under_a_seed():
    space = Dict(a=Box(0, 1, (2,)), b=Discrete(9))

    def play(seed):
        env = RandomEnv(space, Discrete(2))
        return repr([env.reset(seed=seed), *(env.step(space.sample()) for _ in range(20)), env.reset()])

    assert play(1) == play(1) != play(2)
