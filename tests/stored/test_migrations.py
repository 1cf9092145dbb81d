import pickle
import sys

import pytest

from goalrl import EnvSpec, UsageError
from goalrl.stored import migrations


@pytest.mark.parametrize("kind", migrations.STEPS)
def test_a_later_version_is_refused_and_the_present_one_left_alone(kind):
    present = {"version": migrations.current(kind), "practice": 1}
    assert migrations.upgrade(kind, present) == present
    with pytest.raises(UsageError, match=r"Mine has format version 99.*Upgrade goalrl"):
        migrations.upgrade(kind, {"version": 99}, "Mine")


def test_stored_settings_keep_their_behaviour_and_lose_those_that_are_gone():
    old = {"target_noise": 0.2, "nearing": 8.0, "practice": 0.5}
    new = migrations.upgrade("settings", old, version=1)
    assert (new["nearing"], new["foresight"], "practice" in new, "version" in new) == (8.0, 0.0, False, False)
    assert old["practice"] == 0.5


def test_plain_pickle_finds_a_class_whose_module_and_package_are_gone(monkeypatch):
    monkeypatch.setitem(migrations.MOVED, "goalrl.gone.away", "goalrl.spec")
    assert pickle.loads(b"cgoalrl.gone.away\nEnvSpec\n.") is EnvSpec
    with pytest.raises(ModuleNotFoundError):
        pickle.loads(b"cgoalrl.gone.never\nEnvSpec\n.")
    del sys.modules["goalrl.gone"], sys.modules["goalrl.gone.away"]
