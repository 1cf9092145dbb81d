import json
import sys
from pathlib import Path

SOURCE = """
from goalrl.envs.tasks.bit_flip import BitFlip

class Arm(BitFlip):
    pass

def make_arm(n_bits):
    return Arm(n_bits)
"""


def test_an_unregistered_class_is_trained_resumed_and_evaluated(succeed, refuse, monkeypatch):
    monkeypatch.setattr(sys, "path", [folder for folder in sys.path if folder])
    Path("own_arm.py").write_text(SOURCE)
    assert "ready for hindsight" in succeed("check own_arm:make_arm --env-kwargs n_bits=3")
    line = "train own_arm:Arm --env-kwargs n_bits=3 --hidden-sizes 4 --eval-episodes 1 --logdir run"
    assert "goalrl eval run --env own_arm:Arm" in succeed(f"{line} --steps 5")
    assert "for 10 steps" in succeed(f"{line} --steps 10")
    assert "pass --env 'own_arm:Arm'" in refuse("eval run")
    assert json.loads(succeed("eval run --env own_arm:Arm --episodes 2 --json"))["mean_length"] <= 3
    succeed("record run --env own_arm:Arm --episodes 1 --output a.gif")
    assert "Did you mean 'Arm'" in refuse("train own_arm:Armm")
