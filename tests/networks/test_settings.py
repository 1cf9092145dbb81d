from dataclasses import dataclass, fields
from typing import Literal

import numpy as np
import pytest

from goalrl.errors import UsageError
from goalrl.settings import Settings, setting


@dataclass(frozen=True, kw_only=True)
class Example(Settings):
    count: int = setting(1, "How many", low=1)
    share: float | None = setting(None, "How much", high=1)
    sizes: tuple[int, ...] = setting((), "How wide")
    flag: bool = setting(False, "Whether")
    mode: Literal["a", "b"] = setting("a", "Which")


@dataclass(frozen=True, kw_only=True)
class Variant(Example):
    count: int = 5


def test_values_are_tidied_into_plain_types():
    settings = Example(count=1e6, share=np.float32(0.5), sizes=[np.int64(2)], flag=np.True_)
    assert repr(settings) == "Example(count=1000000, share=0.5, sizes=(2,), flag=True, mode='a')"


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"count": 1.5}, "count must be a whole number of at least 1, not 1.5"),
        ({"count": True}, "count must be a whole number"),
        ({"share": float("nan")}, "share must be a number from 0 to 1, or None"),
        ({"sizes": 3}, "sizes must be a list"),
        ({"flag": 1}, "flag must be True or False"),
        ({"mode": "c"}, "mode must be one of 'a', 'b'"),
        ({"cuont": 1}, "Did you mean 'count'"),
    ],
)
def test_bad_values_are_named(values, message):
    with pytest.raises(UsageError, match=message):
        Example.parse(values, "Example")


def test_a_new_default_keeps_the_meaning_and_the_range():
    assert (Variant().count, Example().count) == (5, 1)
    assert fields(Variant)[0].metadata["meaning"] == "How many"
    with pytest.raises(UsageError, match="at least 1"):
        Variant(count=0)
