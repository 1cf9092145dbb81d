import json
import struct
import sys
import warnings

import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

from goalrl.run import default_logger
from goalrl.run.logging import progress
from goalrl.run.logging.watchdog import Watchdog
from tests.run.parts import ListLogger


def read_events(folder):
    for path in sorted(folder.iterdir()):
        data = path.read_bytes()
        while data:
            (length,) = struct.unpack("<Q", data[:8])
            yield Event.FromString(data[12 : 12 + length])
            data = data[16 + length :]


def test_every_kind_of_metric_is_written(tmp_path):
    mine = ListLogger()
    logger = default_logger(tmp_path, 10, progress=False, extra=[mine])
    video = np.random.default_rng(0).random((3, 4, 5, 3))
    pictures = {"image": np.zeros((4, 5, 1), np.uint8), "video": video}
    logger.write(5, {"scalar": np.float32(0.5), "bad": np.nan, "vector": np.arange(2), **pictures})
    logger.close()
    line = json.loads((tmp_path / "metrics.jsonl").read_text())
    assert line == {"step": 5, "scalar": 0.5, "bad": None, "vector": [0, 1]}
    values = {value.tag: value for event in read_events(tmp_path / "tensorboard") for value in event.summary.value}
    assert values["scalar"].simple_value == 0.5
    assert values["vector"].histo.num == 2
    assert values["image"].image.encoded_image_string.startswith(b"\x89PNG")
    assert values["video"].image.encoded_image_string.startswith(b"GIF")
    assert mine.closed and len(mine.writes) == 1


def test_a_resume_drops_what_was_logged_past_the_checkpoint(tmp_path):
    for start, steps in [(0, [1, 2, 3]), (2, [3, 4]), (4, [5])]:
        logger = default_logger(tmp_path, 10, progress=False)
        logger.start(start)
        for step in steps:
            logger.write(step, {"start": start})
        logger.close()
        with (tmp_path / "metrics.jsonl").open("a") as file:
            file.write('{"step": 1, "cut sh')
    lines = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()[:-1]]
    assert [(line["step"], line["start"]) for line in lines] == [(1, 0), (2, 0), (3, 2), (4, 2), (5, 4)]
    purges = [event.step for event in read_events(tmp_path / "tensorboard") if event.HasField("session_log")]
    assert purges == [3, 5]


def test_plain_lines_without_a_terminal(capsys, monkeypatch):
    logger = default_logger(None, 4000)
    logger.write(1000, {"episode/success": 0.25, "time/steps_per_second": 1234.0})
    assert not capsys.readouterr().err
    monkeypatch.setattr(progress, "_LINE_SECONDS", 0)
    logger.write(2000, {})
    logger.write(3000, {"eval/success_rate": 0.5})
    logger.write(4000, {"episode/success": 0.1})
    logger.close()
    first, _, last = capsys.readouterr().err.splitlines()
    assert first.startswith("2,000/4,000 steps  1,234/s  0:00:") and first.endswith("left  success 25%")
    assert last == "4,000/4,000 steps  1,234/s  success 50%"


def test_a_bar_on_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "100")
    logger = default_logger(None, 10)
    logger.write(5, {"episode/success": 1.0})
    logger.close()
    shown = capsys.readouterr().err
    assert "━" in shown and "success 100%" in shown


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        ({"replay/relabelled_success": 0.0}, "No relabelled sample"),
        ({"replay/relabelled_success": 1.0}, "Every relabelled sample"),
        ({"train/q": -900.0, "train/return_bound": 50.0}, "diverging"),
        ({"replay/relabelled_success": 0.4, "train/q": -60.0, "train/return_bound": 50.0}, None),
    ],
)
def test_the_watchdog_warns_once(metrics, message):
    watchdog = Watchdog()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for step in range(0, 20_000, 1000):
            watchdog.write(step, metrics)
    assert [message in str(warning.message) for warning in caught] == ([True] if message else [])


def test_the_watchdog_is_patient(recwarn):
    watchdog = Watchdog()
    for step in range(0, 20_000, 1000):
        watchdog.write(step, {"replay/relabelled_success": 0.1 * (step % 4000 == 0)})
    assert not recwarn.list
