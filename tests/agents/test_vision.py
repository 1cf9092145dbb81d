"""The shared image encoder, with its own convolutions or on a pretrained one's features."""

import pickle
from functools import partial

import numpy as np
import pytest

import goalrl
from goalrl import UsageError
from goalrl.networks.coding.frames import FrameCoder
from goalrl.networks.pretrained import Pretrained
from goalrl.spaces.frames import frame_layout
from tests.agents.cameras import COLOUR, DEPTH, STACK, TINY, Spot, actions, draw, observations

CAMERAS = partial(Spot, front=COLOUR, depth=DEPTH, stack=STACK)


def convolving(agent):
    return {name for name, each in agent.networks.items() if any(w.ndim == 4 for w in each.read_weights().values())}


def test_all_cameras_share_one_encoder_that_only_the_critics_train(backend_name, tmp_path):
    run = goalrl.train(CAMERAS, backend=backend_name, logdir=tmp_path, fused=False, **TINY)
    agent, seen = run.agent, observations(CAMERAS())
    assert convolving(agent) == {"encoder", "target_encoder"}
    trained = {key: [name for name in each.names if "camera" in name] for key, each in agent.optimizers.items()}
    assert len(trained["critics"]) == 3 * 6 and not trained["actor"]
    assert all(np.any(mean) for name, mean in agent.optimizers["critics"].save()["means"].items() if "_0.w" in name)
    for copy in goalrl.load_policy(tmp_path, backend="torch"), pickle.loads(pickle.dumps(run.policy)):
        np.testing.assert_allclose(actions(copy, seen), actions(run.policy, seen), atol=1e-5)
    assert agent.get_value(seen).shape == agent.critics[0].get_qval(seen, np.zeros((4, 2))).shape == (4, 1)


@pytest.mark.parametrize("algo", ["sac", "gciql", "crl", "dqn"])
def test_other_algorithms_share_it_too(algo):
    make = partial(Spot, discrete=True) if algo == "dqn" else "goalrl/PointReach-v0"
    options = {} if algo == "dqn" else {"env_kwargs": {"images": True, "image_size": 8}}
    run = goalrl.train(make, algo=algo, fused=False, **options, **TINY)
    assert convolving(run.agent) == {"encoder", "target_encoder"}
    if algo == "sac":
        assert run.policy.entropy([run.policy.observation_space.sample()]).shape == (1,)


def test_without_a_shared_encoder_float_frames_are_convolved_unless_that_is_off():
    spec = goalrl.envs.GymEnv(Spot(depth=DEPTH, stack=STACK)).spec
    assert convolving(goalrl.agents.PPO(spec)) >= {"policy"}
    assert convolving(goalrl.agents.DDPG(spec, vision="separate")) >= {"policy", "critic_0"}
    assert not convolving(goalrl.agents.DDPG(spec, vision="uint8"))
    with pytest.raises(UsageError, match="no shared encoder"):
        goalrl.agents.PPO(spec, vision="shared")


def test_a_frame_is_shifted_by_what_is_reported():
    coder, generator = FrameCoder(frame_layout(DEPTH)), np.random.default_rng(0)
    frames = np.stack([draw(DEPTH, place) for place in generator.uniform(-0.3, 0.3, (16, 2))])
    coder.observe(frames)
    plain, (shifted, shifts) = coder(frames), coder.augmented(frames, generator)
    assert shifts.any() and np.isclose(plain.std(), 1, atol=0.1)
    for one, other, shift in zip(plain, shifted, shifts, strict=True):
        moved = np.roll(one, (shift * DEPTH.shape / 2).round().astype(int), axis=(0, 1))
        np.testing.assert_allclose(other[2:-2, 2:-2], moved[2:-2, 2:-2], atol=1e-5)


class Profiles:
    """A frozen encoder that notes what it is shown."""

    def __init__(self):
        self.shown = []

    def __call__(self, images):
        self.shown += [image.tobytes() for image in images]
        return np.concatenate([images.mean(axis=(1, 3)), images.mean(axis=(2, 3))], axis=1)


def test_a_pretrained_encoder_runs_once_for_each_frame_and_is_handed_back(tmp_path):
    make, encoder = partial(Spot, front=COLOUR, stack=STACK), Profiles()
    run = goalrl.train(make, encoder=encoder, logdir=tmp_path, fused=False, **TINY)
    assert len(encoder.shown) == len(set(encoder.shown)) > 20 and not convolving(run.agent)
    seen = observations(make())
    for copy in goalrl.load_policy(tmp_path, encoder=Profiles()), pickle.loads(pickle.dumps(run.agent)).policy_network:
        np.testing.assert_allclose(actions(copy, seen), actions(run.policy, seen), atol=1e-5)
    assert goalrl.train(make, encoder=Profiles(), logdir=tmp_path, fused=False, **TINY | {"steps": 25}).steps == 25
    for forgetful in partial(goalrl.load_policy), partial(goalrl.load_agent), lambda at: goalrl.train(make, logdir=at):
        with pytest.raises(UsageError, match="encoder="):
            forgetful(tmp_path)
    with pytest.raises(UsageError, match="other features"):
        goalrl.load_policy(tmp_path, encoder=lambda images: -Profiles()(images))


def test_a_dataset_is_encoded_once_too():
    paths, encoder = goalrl.train(Spot, **TINY | {"warmup_steps": 20}).replay.paths(), Profiles()
    options = {key: TINY[key] for key in ("hidden_sizes", "batch_size", "eval_every", "progress")}
    goalrl.train(dataset=paths, eval_env=Spot, encoder=encoder, updates=10, fused=False, **options)
    assert len(encoder.shown) == len(set(encoder.shown)) > 10


def test_modules_get_floats_in_their_frameworks_order(backend_name):
    if backend_name == "torch":
        from torch import nn

        module = nn.Sequential(nn.BatchNorm2d(3, eps=1e-9), nn.AdaptiveAvgPool2d(1))
    else:
        import keras

        module = keras.Sequential([keras.layers.GlobalAveragePooling2D()])
    stage = goalrl.agents.DDPG(goalrl.envs.GymEnv(Spot()).spec, encoder=module).actor.stages["PretrainedFeatures"]
    frames = np.broadcast_to(np.uint8([0, 51, 255]), (1, 16, 16, 3))
    np.testing.assert_allclose(stage.encoder(frames, frame_layout(COLOUR)), [[0, 0.2, 1]], atol=1e-5)


@pytest.mark.parametrize(
    ("env", "encoder", "message"),
    [
        ("goalrl/PointReach-v0", Profiles(), "no effect"),
        (Spot, "resnet18", "must be a module or a function"),
        (Spot, lambda images: images.permute(0, 3, 1, 2), "A function gets a NumPy array"),
        (Spot, lambda images: images.mean(), "a row of finite numbers"),
    ],
)
def test_an_encoder_that_cannot_serve_is_refused(env, encoder, message):
    with pytest.raises(UsageError, match=message):
        goalrl.train(env, encoder=encoder, **TINY)


def test_the_checker_finds_no_goal_in_a_camera():
    report = goalrl.check_env(partial(Spot, depth=DEPTH, stack=STACK))
    assert not report.goal_numbers and not report.problems


def test_a_function_may_give_a_tensor_that_needs_gradients():
    torch = pytest.importorskip("torch")
    encoder = Pretrained(lambda images: torch.tensor(images.mean(axis=(1, 2)), requires_grad=True))
    np.testing.assert_allclose(encoder(np.full((1, 16, 16, 3), 7, np.uint8), frame_layout(COLOUR)), [[7, 7, 7]])


@pytest.mark.parametrize("place", ["logdir", "from_checkpoint"])
def test_an_encoder_cannot_join_a_stored_run(place, tmp_path):
    train = partial(goalrl.train, Spot, fused=False, **TINY | {"steps": 5})
    train(logdir=tmp_path)
    with pytest.raises(UsageError, match="trained without a pretrained encoder"):
        train(encoder=Profiles(), **{place: tmp_path})
