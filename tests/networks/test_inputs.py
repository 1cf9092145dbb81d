import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from goalrl.networks.coding.arguments import as_columns
from goalrl.networks.coding.inputs import Inputs
from goalrl.networks.coding.normalizer import Normalizer
from goalrl.spaces import Box, Dict, Discrete, Image, MultiDiscrete, Tuple
from goalrl.spec import EnvSpec
from tests.networks.examples import BOUNDS, answer, samples, scramble

MIXED = Dict(
    achieved_goal=Image((8, 8, 1)),
    desired_goal=Image((8, 8, 1)),
    observation=Dict(camera=Image((3, 6, 6)), gear=Discrete(3, start=1), joints=Box(-1, 1, (2,))),
    words=Tuple([MultiDiscrete([4, 4]), Box(0, 9, (2,), np.int64)]),
)


def test_each_key_is_encoded_by_its_kind():
    space = Dict(a=Box(-9, 9, (2,)), b=Dict(gear=Discrete(3, start=1), view=Image((1, 2))))
    columns = as_columns(space, [{"b": {"view": [[51, 255]], "gear": 2}, "a": [3, -4]}])
    assert_allclose(Inputs(space, None, False, embed=False)(columns), [[3, -4, 0, 1, 0, 0.2, 1]])
    assert_allclose(Inputs(space, ["b"], False, embed=True)(columns), [[1, 0.2, 1]])


def test_a_time_axis_is_seen_in_any_part():
    space = Dict(a=Discrete(3), b=Tuple([Box(-1, 1, (2,)), Discrete(2)]))
    ids = np.zeros((4, 1), int)
    columns = as_columns(space, {"a": ids, "b": (np.zeros((4, 1, 2)), ids)})
    assert {key: column.shape for key, column in columns.items()} == {"a": (4, 1), "b/0": (4, 1, 2), "b/1": (4, 1)}
    assert as_columns(Discrete(3), np.eye(3)[[2, 0]])["observation"].tolist() == [2, 0]


@pytest.mark.parametrize("embedding_dim", [None, 3])
def test_a_dict_of_all_kinds_is_read_alike_by_both_back_ends(backends, embedding_dim):
    first, second = (
        scramble(backend.GaussianMLPPolicy(EnvSpec(MIXED, BOUNDS), hidden_sizes=(), embedding_dim=embedding_dim))
        for backend in backends.values()
    )
    assert_allclose(answer(first), answer(second), atol=1e-5, rtol=1e-5)
    columns = as_columns(MIXED, samples(MIXED, 8))
    outputs = first.run(first.outputs, first.inputs(columns))
    for key, column in columns.items():
        changed = first.run(first.outputs, first.inputs({**columns, key: column[::-1]}))
        assert not np.allclose(changed, outputs, atol=1e-4), f"{key} is not read"


@pytest.mark.parametrize("shape", [(6, 7, 3), (7, 7, 6)])
def test_channels_first_images_are_seen_as_channels_last(backend, shape):
    images = np.stack(samples(Image(shape), 2))
    values = []
    for batch in images, images.transpose(0, 3, 1, 2):
        spec = EnvSpec(Image(batch.shape[1:]), BOUNDS)
        network = scramble(backend.ValueFunction(spec, hidden_sizes=()))
        values.append(backend.runtime.read(network(network.inputs({"observation": batch}))))
    assert_allclose(*values, atol=1e-5)


def test_the_normaliser_matches_numpy_over_several_batches():
    values, normalizer = np.random.default_rng(0).normal([5, -2], [3, 0.5], (100, 2)), Normalizer(2)
    assert_array_equal(normalizer(values), values.astype(np.float32))
    for part in np.split(values, [1, 30]):
        normalizer.update(part)
    assert_allclose(normalizer(values), (values - values.mean(0)) / values.std(0), atol=1e-6)
    assert normalizer(np.array([[1e9, -1e9]])).tolist() == [[5, -5]]


def test_goals_near_a_thousand_keep_their_detail():
    box = Box(0, 2000, (1,), np.float64)
    inputs = Inputs(Dict(achieved_goal=box, desired_goal=box), None, relative_goal=True, embed=False)
    offsets = np.random.default_rng(0).normal(0, 0.05, (500, 1))
    columns = {"achieved_goal": np.full((500, 1), 1000.0), "desired_goal": 1000 + offsets}
    inputs.observe(columns)
    standard = (offsets - offsets.mean()) / offsets.std()
    assert_allclose(inputs(columns), np.hstack([0 * standard, standard, standard]), atol=1e-5)
