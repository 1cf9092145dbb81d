import errno
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from goalrl.errors import UsageError
from goalrl.stored import storage
from goalrl.stored.storage import DamagedError, read_state, write_state


def test_state_comes_back_exactly(tmp_path):
    state = {
        "../a/b.c": {
            "weights": np.arange(6, dtype=np.float32).reshape(2, 3)[:, ::2],
            "empty": np.zeros((0, 3)),
        },
        "generator": np.random.default_rng(0).bit_generator.state,
        "floats": [float("inf"), -float("inf"), float("nan"), 0.1],
        "odd": {3: (1, None), "$array": np.int8(4), "flag": np.array(True), "text": "é", "none": {}},
    }
    write_state(tmp_path / "state", {"old": np.zeros(1)})
    write_state(tmp_path / "state", state)
    assert repr(read_state(tmp_path / "state")) == repr(state)
    assert [path.name for path in tmp_path.iterdir()] == ["state"]
    json.loads((tmp_path / "state/state.json").read_text(), parse_constant=pytest.fail)


def test_large_arrays_are_neither_copied_nor_loaded(tmp_path):
    table = np.ones((2000, 2000), np.float32)
    tracemalloc.start()
    write_state(tmp_path / "state", {"table": table, "strided": table[:, :100]})
    loaded = read_state(tmp_path / "state")["table"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.3 * table.nbytes
    loaded[0] = 5
    np.testing.assert_array_equal(read_state(tmp_path / "state")["table"], table)


@pytest.mark.parametrize("value", [print, np.array([{}])])
def test_what_would_need_pickle_is_named(value, tmp_path):
    with pytest.raises(UsageError, match=r"state\['a'\]\['b'\]"):
        write_state(tmp_path / "state", {"a": {"b": value}})
    assert not list(tmp_path.iterdir())


def test_a_full_disk_leaves_the_old_state(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_state(tmp_path / "state", {"a": 1})
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(OSError, match="No space"):
        write_state(tmp_path / "state", {"a": np.zeros(2)})
    assert read_state(tmp_path / "state") == {"a": 1}
    assert len(list(tmp_path.iterdir())) == 1


def test_a_stop_between_the_renames_leaves_the_old_state(tmp_path, monkeypatch):
    def rename(self, target, original=Path.rename):
        if self.name.endswith("partial"):
            raise KeyboardInterrupt
        return original(self, target)

    write_state(tmp_path / "state", {"a": 1})
    monkeypatch.setattr(Path, "rename", rename)
    with pytest.raises(KeyboardInterrupt):
        write_state(tmp_path / "state", {"a": 2})
    assert read_state(tmp_path / "state") == {"a": 1}


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("0.npy", lambda data: data[:-1] + b"\x01"),
        ("0.npy", lambda data: data[:20]),
        ("state.json", lambda data: data.replace(b'"count": 7', b'"count": 8')),
        ("state.json", lambda data: b""),
        ("state.json", lambda data: b"[" * 100_000),
    ],
)
def test_damage_is_detected(name, damage, tmp_path):
    write_state(tmp_path / "state", {"array": np.zeros(4), "count": 7})
    path = tmp_path / "state" / name
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(DamagedError, match=name):
        read_state(tmp_path / "state")


def test_state_past_the_limits_is_neither_written_nor_read(tmp_path, monkeypatch):
    deep = json.loads("[" * 220 + "]" * 220)
    with pytest.raises(UsageError, match="more than 200 deep"):
        write_state(tmp_path / "state", {"deep": deep})
    (tmp_path / "deep.json").write_text(json.dumps({"version": 1, "deep": deep}))
    with pytest.raises(DamagedError, match="more than 200 deep"):
        storage.read_json(tmp_path / "deep.json")

    write_state(tmp_path / "state", {"text": "a" * 2**20})
    monkeypatch.setattr(storage, "_LARGEST_JSON_BYTES", 2**20)
    with pytest.raises(DamagedError, match="larger than 1 MiB"):
        read_state(tmp_path / "state")
    with pytest.raises(UsageError, match="larger than 1 MiB"):
        write_state(tmp_path / "state", {"text": "a" * 2**20})


def test_a_rename_waits_for_a_reader_as_on_windows(tmp_path, monkeypatch):
    refusals = [PermissionError(errno.EACCES, "Access is denied")] * 2

    def rename(self, target, original=Path.rename):
        if refusals:
            raise refusals.pop()
        return original(self, target)

    write_state(tmp_path / "state", {"a": 1})
    monkeypatch.setattr(Path, "rename", rename)
    write_state(tmp_path / "state", {"a": 2})
    assert read_state(tmp_path / "state") == {"a": 2}
