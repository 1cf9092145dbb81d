import pickle
from collections import OrderedDict

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

from goalrl.errors import UsageError
from goalrl.spaces import Box, Dict, Discrete, Image, MultiBinary, MultiDiscrete, Tuple, from_gym
from goalrl.spaces.batching import batch_columns
from tests.spaces.examples import SPACES, nested, samples

every_space = pytest.mark.parametrize("space", SPACES, ids=lambda space: type(space).__name__)


@pytest.mark.filterwarnings("ignore:.*Casting input")
@every_space
def test_flattening_agrees_with_gymnasium_and_is_undone(space):
    values = samples(space, 5)
    flat = space.flatten_n(values)
    assert isinstance(space, gymnasium.Space)
    assert flat.shape == (5, space.flat_dim) == (5, gymnasium.spaces.flatdim(space))
    for value, row, back in zip(values, flat, space.unflatten_n(flat), strict=True):
        np.testing.assert_array_equal(row, gymnasium.spaces.flatten(space, value))
        np.testing.assert_array_equal(row, space.flatten(value))
        np.testing.assert_equal(back, value)
        assert data_equivalence(back, space.unflatten(row), exact=True)
        assert back in space


@every_space
def test_empty_batches_and_pickles(space):
    assert space.flatten_n([]).shape == (0, space.flat_dim)
    assert len(space.unflatten_n(np.zeros((0, space.flat_dim)))) == 0
    assert pickle.loads(pickle.dumps(space)) == space


def test_one_hot_respects_start():
    assert Discrete(3, start=-1).flatten(-1).tolist() == [1, 0, 0]
    assert Discrete(3, start=5).unflatten_n([[0, 0, 1], [1, 0, 0]]).tolist() == [7, 5]
    assert MultiDiscrete([2, 3], start=[1, -1]).flatten([2, 0]).tolist() == [0, 1, 0, 1, 0]


def test_batched_forms_do_not_flatten_row_by_row(monkeypatch):
    calls = []
    encode = Discrete._encode
    monkeypatch.setattr(Discrete, "_encode", lambda *args: calls.append(1) or encode(*args))
    Dict(a=Tuple([Discrete(2)])).flatten_n([{"a": (1,)}] * 50)
    assert len(calls) == 1


def test_from_gym_keeps_dtypes_and_order_and_finds_images():
    plain = gymnasium.spaces
    source = plain.Dict(
        OrderedDict(
            z=plain.Box(-1, 1, (2,), np.float64),
            picture=plain.Box(0, 255, (4, 4, 3), np.uint8),
            memory=plain.Box(0, 255, (8,), np.uint8),
            a=plain.Tuple([plain.Discrete(3, start=2), plain.MultiDiscrete([2], np.int32), plain.MultiBinary(2)]),
        )
    )
    space = from_gym(source)
    assert space == source
    assert list(space) == ["z", "picture", "memory", "a"]
    assert [type(part) for part in space.values()] == [Box, Image, Box, Tuple]
    assert [type(part) for part in space["a"]] == [Discrete, MultiDiscrete, MultiBinary]
    assert type(from_gym(source["picture"], is_image=False)) is Box
    with pytest.raises(UsageError, match="Text"):
        from_gym(plain.Dict(words=plain.Text(5)))


@pytest.mark.parametrize("make_keys", [list, set, iter, lambda keys: (key for key in keys)])
def test_keys_may_be_any_iterable_and_follow_the_space(make_keys):
    space = Dict([("c", Box(0, 9, (2,))), ("b", Box(0, 9, (1,))), ("a", Discrete(2))])
    assert space.flat_dim_with_keys(make_keys(["a", "b"])) == 3
    flat = space.flatten_with_keys({"a": 1, "b": [7]}, make_keys(["a", "b"]))
    assert flat.tolist() == [7, 0, 1]
    assert space.unflatten_with_keys(flat, make_keys(["a", "b"])) == {"b": [7], "a": 1}


def test_values_are_found_by_name():
    space = Dict(a=Box(0, 9, (1,)), b=Box(0, 9, (1,)))
    assert space.flatten({"b": [2], "extra": 0, "a": [1]}).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda space: space.flatten({"goal": {}}), "'goal/xy' is missing"),
        (lambda space: space.flatten({"goal": {"xy": np.zeros(3)}}), r"'goal/xy' has shape \(3,\)"),
        (lambda space: space.flatten([np.zeros(2)]), "must be a dict"),
        (lambda space: space.flatten_n([{"goal": {"xy": [0, 0]}}, {}]), "'goal' is missing"),
        (lambda space: space.flatten_n([{"goal": {"xy": [0] * n}} for n in (2, 3)]), "'goal/xy' holds"),
        (lambda space: space.flatten_n({"goal": {"xy": np.zeros(2)}}), r"'goal/xy' has shape \(2,\)"),
        (lambda space: space.unflatten(np.zeros(3)), r"\(3,\).*\(2,\)"),
        (lambda space: space.flat_dim_with_keys(["gaol"]), "'gaol'. Did you mean 'goal'"),
        (lambda _: Box(0, 1, (2, 3)).flatten(np.zeros((3, 2))), r"\(3, 2\)"),
        (lambda _: Discrete(3).flatten(-1), "-1, which is not in"),
        (lambda _: Discrete(3).flatten(0.5), "0.5"),
        (lambda _: Discrete(3).unflatten([0, 0, 0]), "one-hot"),
        (lambda _: Tuple([Discrete(2)]).flatten((0, 1)), "1 parts"),
    ],
)
def test_bad_values_are_named(call, message):
    with pytest.raises(UsageError, match=message):
        call(Dict(goal=Dict(xy=Box(0, 1, (2,)))))


def test_every_form_of_batch_gives_the_same_columns():
    space = nested()
    values = samples(space, 4)
    stacked = gymnasium.vector.utils.concatenate(space, values, gymnasium.vector.utils.create_empty_array(space, 4))
    flat = space.flatten_n(values)
    for form in (values, np.array(values, dtype=object), stacked, flat, list(flat)):
        columns = batch_columns(space, form, "")
        assert list(columns) == ["z", "goal/cell", "goal/picture", "pair/0", "pair/1"]
        assert data_equivalence(columns["goal/picture"], stacked["goal"]["picture"], exact=True)
        assert data_equivalence(columns["goal/cell"], stacked["goal"]["cell"], exact=True)
        assert data_equivalence(columns["pair/1"], stacked["pair"][1], exact=True)
        assert not np.shares_memory(columns["z"], stacked["z"])


def test_columns_take_scalars_and_refuse_what_would_be_garbled():
    assert batch_columns(Box(-1, 1, (1,)), [7, 8], "action")["action"].tolist() == [[7], [8]]
    assert batch_columns(Discrete(3), [[2], [0]], "action")["action"].tolist() == [2, 0]
    with pytest.raises(UsageError, match=r"'observation' holds 0\.5"):
        batch_columns(Image((2, 2)), np.full((1, 2, 2), 0.5), "observation")
    with pytest.raises(UsageError, match="different numbers of rows"):
        batch_columns(Dict(a=Discrete(2), b=Discrete(2)), {"a": [0], "b": [0, 1]}, "")
