import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from goalrl.cli import commands, main, settings

POINT = "train goalrl/PointReach-v0 --logdir run"


def test_help_loads_nothing_slow():
    script = "import sys, atexit; atexit.register(lambda: print(*sys.modules)); import goalrl.__main__"
    result = subprocess.run([sys.executable, "-c", script, "--help"], capture_output=True, text=True, check=True)
    assert "usage: goalrl" in result.stdout
    slow = {"torch", "tensorflow", "keras", "ray", "matplotlib", "mujoco", "onnx", "imageio", "rich", "tensorboardX"}
    assert not slow & set(result.stdout.splitlines()[-1].split())


@pytest.mark.parametrize("command", ["", "eval", "check", "sweep", "table", "plot", "record", "export"])
def test_each_command_has_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"] if command else [])
    assert capsys.readouterr().out.startswith(f"usage: goalrl {command}")


def test_the_help_of_train_lists_every_setting(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["train", "--help"])
    assert set(map(settings.flag, [*settings.FIELDS, *settings.TEXTS])) <= set(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("trian", "invalid choice: 'trian'"),
        ("train", "Name an env"),
        ("train goalrl/PointRech-v0 --logdir run", "Did you mean 'goalrl/PointReach-v0'"),
        (f"{POINT} --algo dpg", "Did you mean 'ddpg'"),
        (f"{POINT} --backend jax", "Choose from: tf, torch"),
        (f"{POINT} --backend jax --print-config", "Choose from: tf, torch"),
        (f"{POINT} --strategy futur --print-config", "Did you mean 'future'"),
        (f"{POINT} --batchsize 3", "Did you mean '--batch-size'"),
        (f"{POINT} --algo dqn", "needs discrete actions"),
        ("train goalrl/BitFlip-v0 --algo td3 --logdir run", "needs continuous"),
        (f"{POINT} --steps 60,000", "steps must be a whole number of at least 0, not '60,000'"),
        (f"{POINT} --steps", "expected one argument"),
        (f"{POINT} --hidden-sizes wide", "hidden_sizes must be a list"),
        (f"{POINT} --env-kwargs images true", "key=value"),
        (f"{POINT} --env-kwargs colour=red", "colour"),
        (f"{POINT} again", "Unexpected argument 'again'"),
        ("eval nowhere", "nowhere holds no run"),
    ],
)
def test_bad_input_gets_one_line(refuse, line, hint):
    assert hint in refuse(line)


def test_a_missing_back_end_is_named_with_its_extra(refuse, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    assert 'pip install ".[tf]"' in refuse(f"{POINT} --backend tf")


def test_train_resume_and_evaluate(succeed, refuse):
    line = "train goalrl/BitFlip-v0 --env-kwargs n_bits=3 --hidden-sizes 8 --warmup-steps 100 --logdir run"
    assert "for 20 steps" in succeed(f"{line} --steps 20")
    assert "20/20 steps" in succeed.errors
    assert "for 40 steps" in succeed(f"{line} --steps 40 --no-progress")
    assert not succeed.errors
    assert "seed was 0 and is now 1" in refuse(f"{line} --seed 1")
    assert "success rate" in succeed("eval run --episodes 2")
    figures = json.loads(succeed("eval run/ckpt-40 --episodes 4 --json"))
    assert figures["episodes"] == 4 and figures["mean_length"] <= 3
    assert "success rate" in succeed("eval run --which best --episodes 2")
    assert "built for the observation_space" in refuse("eval run --env goalrl/PointReach-v0")


def test_several_runs_are_evaluated_into_csv(succeed, refuse, point_run):
    shutil.copytree(point_run, "=a")
    shutil.copytree(point_run, "more/b")
    alone = json.loads(succeed("eval more/b --episodes 2 --json"))
    assert list(alone) == ["success_rate", "any_success_rate", "mean_return", "mean_length", "episodes"]
    assert len(succeed("eval =a more --episodes 2 --csv a.csv").splitlines()) == 3
    figures = {key: str(value) for key, value in alone.items()}
    expected = [{"run": "'=a", **figures}, {"run": str(Path("more/b")), **figures}]
    assert list(csv.DictReader(Path("a.csv").read_text().splitlines())) == expected
    assert succeed("eval =a more --episodes 2 --csv") == Path("a.csv").read_text()
    lines = succeed("eval more --episodes 2 --goals '[[0, 1], [3, 3]]' --each-episode --json").splitlines()
    assert [json.loads(line)["goal"] for line in lines] == [[0, 1], [3, 3]]
    assert "goals[0]" in refuse("eval more --goals '[[0]]' --csv b.csv")


def test_check_tells_by_its_status(succeed, monkeypatch):
    succeed("check goalrl/BitFlip-v0 --env-kwargs n_bits=4 --episodes 2")
    assert "ready for training without hindsight" in succeed("check CartPole-v1")
    monkeypatch.setattr(
        "goalrl.envs.tasks.bit_flip.BitFlip.compute_reward", lambda self, achieved, desired, info: info["x"]
    )
    assert main(["check", "goalrl/BitFlip-v0"]) == 1


def test_an_id_may_name_a_module_in_this_folder(succeed, monkeypatch):
    monkeypatch.setattr(sys, "path", [folder for folder in sys.path if folder])
    Path("my_envs.py").write_text(
        'import gymnasium\ngymnasium.register("Mine-v0", "goalrl.envs.tasks.bit_flip:BitFlip")'
    )
    assert "ready for hindsight" in succeed("check my_envs:Mine-v0")


def test_an_interruption_says_how_to_resume(monkeypatch, capsys):
    def interrupt(*arguments, **keywords):
        raise KeyboardInterrupt

    monkeypatch.setattr(commands, "train", interrupt)
    assert main(POINT.split()) == 130
    assert "resumes" in capsys.readouterr().err


def test_without_a_logdir_each_run_gets_a_new_folder_and_says_so_first(succeed, refuse):
    line = "train goalrl/PointReach-v0 --steps 4 --hidden-sizes 4 --eval-episodes 1"
    assert "Did you mean" in refuse(f"{line} --algo dpg")
    said = [succeed(line) and succeed.errors.splitlines()[0].split()[-1] for _ in range(2)]
    assert sorted(map(Path, said)) == sorted(path.parent for path in Path("runs").glob("PointReach-v0-*/ckpt-4"))
