import pytest

from goalrl.envs.instances.naming import find_maker
from goalrl.envs.tasks.bit_flip import BitFlip
from goalrl.errors import UsageError


def test_a_class_is_found_by_its_module_and_an_id_is_left_alone():
    assert find_maker("goalrl.envs.tasks.bit_flip:BitFlip") is BitFlip
    assert [find_maker(source) for source in ("CartPole-v1", "goalrl:goalrl/BitFlip-v0", BitFlip)] == [None] * 3


@pytest.mark.parametrize(
    ("source", "hint"),
    [("goalrl.envs.tasks.bit_flip:BitFlop", "Did you mean 'BitFlip'"), ("absent:Arm", "module 'absent'")],
)
def test_a_wrong_name_is_refused(source, hint):
    with pytest.raises(UsageError, match=hint):
        find_maker(source)
