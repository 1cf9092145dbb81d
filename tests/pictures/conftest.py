import pytest

from goalrl.pictures import detector, hand, pose


@pytest.fixture(autouse=True)
def _short_fits(monkeypatch):
    monkeypatch.setattr(detector, "UPDATES", (150, 350))
    monkeypatch.setattr(pose, "UPDATES", 400)
    monkeypatch.setattr(hand, "_FRAMES", 100)
    monkeypatch.setattr(hand, "_CANDIDATES", 32)
