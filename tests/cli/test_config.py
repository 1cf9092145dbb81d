import math
import tomllib
from pathlib import Path

import numpy as np
import pytest

import goalrl
from goalrl.cli import config
from goalrl.envs import GymEnv
from goalrl.replay import ReplayBuffer

PLAIN = 'env = "goalrl/PointReach-v0"\nsteps = 1000000\nhidden_sizes = [8, 8]\neval_every = "none"\nprogress = false\n'
FLAGS = "train goalrl/PointReach-v0 --print-config"


@pytest.mark.parametrize(
    "data",
    [
        PLAIN.encode(),
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN.replace("\n", "\r\n").encode(),
        PLAIN.replace("1000000", "1e6").encode(),
        PLAIN.replace("1000000", '"1000000"').encode(),
        PLAIN.replace("_", "-").encode(),
    ],
    ids=["plain", "byte-order mark", "utf-16", "crlf", "exponent", "quoted number", "dashes"],
)
def test_a_file_as_people_save_it_equals_the_flags(succeed, data):
    Path("a.toml").write_bytes(data)
    expected = succeed(f"{FLAGS} --steps 1e6 --hidden-sizes 8 8 --eval-every none --no-progress")
    assert succeed("train --config a.toml --print-config") == expected
    assert "steps = 1000000\n" in expected


@pytest.mark.parametrize(
    ("flags", "key", "value"),
    [
        ("--hidden_sizes=8,4", "hidden_sizes", [8, 4]),
        ("--hidden-sizes '[8, 4]'", "hidden_sizes", [8, 4]),
        ("--progress false", "progress", False),
        ("--prioritized", "prioritized", True),
        ("--strategy final", "strategy", "final"),
        ("--strategy future=3 final=1", "strategy", {"future": 3, "final": 1}),
        ("--env_kwargs=image_size=9", "env_kwargs", {"image_size": 9}),
        ("--env-kwargs '{\"images\": true}'", "env_kwargs", {"images": True}),
        ("--logdir 007", "logdir", "007"),
    ],
)
def test_ways_to_write_a_flag(succeed, flags, key, value):
    assert tomllib.loads(succeed(f"{FLAGS} {flags}"))[key] == value


def test_flags_override_the_file(succeed):
    Path("a.toml").write_text(PLAIN)
    printed = tomllib.loads(succeed("train goalrl/BitFlip-v0 --config a.toml --steps 7 --print-config"))
    assert (printed["env"], printed["steps"], printed["hidden_sizes"]) == ("goalrl/BitFlip-v0", 7, [8, 8])


@pytest.mark.parametrize(
    ("data", "hint"),
    [
        (b"batchsize = 3", "Did you mean 'batch_size'"),
        (b"batch_size = 2.5", "batch_size must be a whole number"),
        (b"batch_size = 2\nbatch-size = 3", "sets batch_size twice"),
        (b"seeds = 3", "Give --seeds to goalrl sweep"),
        (b"algo = 3", "algo must be text"),
        (b"seed = 1\nalgo = sac", "line 2"),
        (b'logdir = "caf\xe9"', "Save it as UTF-8"),
    ],
)
def test_a_wrong_key_or_value_is_named(refuse, data, hint):
    Path("a.toml").write_bytes(data)
    assert hint in refuse(f"{FLAGS} --config a.toml")


@pytest.mark.parametrize("depth", [40, 600, 20_000])
def test_deep_nesting_is_refused(refuse, depth):
    nested = "[" * depth + "]" * depth
    for text in (f"env_kwargs.a = {nested}", f"env_kwargs = '{nested}'", f"env_kwargs{'.a' * depth} = 1"):
        Path("a.toml").write_text(text)
        assert "nested more than 32 deep" in refuse(f"{FLAGS} --config a.toml")
    Path("run.json").write_text(f'{{"version": 1, "record": {{"env_kwargs": {nested}}}}}')
    assert "run.json" in refuse(f"{FLAGS} --config run.json")
    assert "nested more than 32 deep" in refuse(f"{FLAGS} --env-kwargs a={nested}")
    assert "steps must be" in refuse(f"{FLAGS} --steps={'-' * depth}x")


def test_a_missing_file_is_named(refuse):
    assert "There is no file a.toml" in refuse("train --config a.toml")


def test_what_toml_lacks_survives_printing():
    values = {"env_kwargs": {"limit": None, "mode": "none"}, "save_every": math.inf, "logdir": "C:\\é"}
    Path("a.toml").write_text(config.as_toml(values), encoding="utf-8")
    assert config.read("a.toml") == values


def test_printed_and_recorded_settings_repeat_a_run(succeed):
    line = "train goalrl/PointReach-v0 --preset small --seed 3 --steps 60 --warmup-steps 50 --max-episode-length 10"
    Path("a.toml").write_text(succeed(f"{line} --print-config"))
    succeed(f"{line} --logdir first")
    succeed("train --config a.toml --logdir printed")
    succeed("train --config first/run.json --logdir recorded")
    first, *others = (goalrl.load_policy(name).save() for name in ("first", "printed", "recorded"))
    np.testing.assert_equal(others, [first, first])


def test_a_run_with_parts_from_python_is_not_repeated_without_them(refuse):
    def close_enough(achieved_goal, desired_goal, info):
        return (np.linalg.norm(achieved_goal - desired_goal, axis=-1) < 0.2) - 1.0

    goalrl.train("goalrl/PointReach-v0", reward_fn=close_enough, steps=1, logdir="run", progress=False)
    assert "reward_fn held <close_enough>" in refuse("train --config run")


def test_a_run_with_a_users_buffer_is_not_repeated_with_another(refuse):
    replay = ReplayBuffer(GymEnv("goalrl/PointReach-v0").spec, 10)
    goalrl.train("goalrl/PointReach-v0", replay=replay, steps=0, logdir="run", progress=False)
    assert "replay held <ReplayBuffer>" in refuse("train --config run")
