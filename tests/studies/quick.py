"""Makes the processes of a sweep with Exp3 start quickly."""

import pytest


@pytest.fixture
def quick_processes(tmp_path, monkeypatch):
    """Exp3 needs no framework, but tensorboardX spends seconds on importing PyTorch wherever it finds it."""
    (tmp_path / "torch.py").write_text("raise ImportError")
    monkeypatch.syspath_prepend(tmp_path)
