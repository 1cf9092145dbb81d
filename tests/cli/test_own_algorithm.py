import shutil
from pathlib import Path

from examples import own_algorithm

SMALL = "--hidden-sizes 4 --batch-size 4 --warmup-steps 10 --eval-episodes 1 --no-progress"


def test_an_algorithm_of_ones_own_brings_its_flags_and_must_be_named_again(succeed, refuse):
    shutil.copy(own_algorithm.__file__, "my_agent.py")
    succeed(f"train goalrl/PointReach-v0 --algo my_agent:MRN --code-size 3 --steps 20 --logdir run {SMALL}")
    assert "--algo module:Class" in refuse("train --logdir run --steps 40")
    assert "--algo 'my_agent:MRN'" in refuse("train --config run --logdir again")
    assert "for 40 steps" in succeed("train --logdir run --steps 40 --algo my_agent:MRN")
    assert "success rate" in succeed("eval run --episodes 1")
    Path("settings.toml").write_text('algo = "my_agent:MRN"\ncode_size = 5\n[learning_rate]\n0 = 0.01\n500 = 0.001\n')
    printed = succeed("train goalrl/PointReach-v0 --config settings.toml --print-config")
    assert "code_size = 5" in printed
    assert 'learning_rate = {"0" = 0.01, "500" = 0.001}' in printed
    assert "cannot be imported" in refuse("train goalrl/PointReach-v0 --algo my_agent:Missing")


def test_a_run_is_resumed_by_its_logdir_and_started_from(succeed, refuse):
    succeed(f"train goalrl/PointReach-v0 --algo sac --steps 20 --logdir run {SMALL}")
    assert "Trained sac on goalrl/PointReach-v0 for 40 steps" in succeed(
        "train --logdir run --steps 40 --learning-rate 0.1"
    )
    assert "Trained sac" in succeed("train goalrl/PointReach-v0 --from-checkpoint run --steps 20")
    assert "learning_rate = 0.1" in succeed("train --config run --print-config")
    assert "holds no run to resume" in refuse("train --logdir nothing")
