import json
import pickle
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from goalrl.errors import UsageError
from goalrl.spaces import Box, Dict, Discrete
from goalrl.spec import EnvSpec
from tests.spaces.examples import SPACES, nested

FIXTURE = Path(__file__).parents[1] / "fixtures" / "env_spec_v1.json"


@pytest.mark.parametrize("space", SPACES, ids=lambda space: type(space).__name__)
def test_survives_strict_json_and_pickle(space):
    spec = EnvSpec(space, gymnasium.spaces.Discrete(2), 7)
    back = EnvSpec.from_json(json.loads(json.dumps(spec.to_json(), allow_nan=False, sort_keys=True)))
    assert back == spec == pickle.loads(pickle.dumps(spec))
    assert back.observation_space == space
    assert type(back.observation_space) is type(space)
    assert type(spec.action_space) is Discrete


def test_uniform_bounds_are_written_once():
    assert len(json.dumps(EnvSpec(Box(-np.inf, np.inf, (64, 64)), Discrete(2)).to_json())) < 300


def test_order_of_keys_and_time_limit_count():
    parts = [("a", Discrete(2)), ("b", Discrete(3))]
    assert EnvSpec(Dict(parts), Discrete(2)) != EnvSpec(Dict(parts[::-1]), Discrete(2))
    assert EnvSpec(Dict(parts), Discrete(2)) != EnvSpec(Dict(parts), Discrete(2), 5)


def test_reads_the_stored_format_and_refuses_a_newer_one():
    stored = json.loads(FIXTURE.read_text())
    assert EnvSpec.from_json(stored) == EnvSpec(nested(), Box(-1, 1, (2,)), 50)
    with pytest.raises(UsageError, match="version 99"):
        EnvSpec.from_json({**stored, "version": 99})


@pytest.mark.parametrize("length", [0, -1, 2.5, "50", True, np.nan])
def test_refuses_a_bad_time_limit(length):
    with pytest.raises(UsageError, match="max_episode_length"):
        EnvSpec(Discrete(2), Discrete(2), length)
