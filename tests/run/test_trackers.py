"""The real trackers, offline and with their telemetry off."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

from goalrl.errors import MissingExtraError
from goalrl.run import MLflowLogger, WandbLogger, default_logger
from tests.run.parts import run

pytestmark = pytest.mark.filterwarnings("error:.*Logger failed")


@pytest.fixture(autouse=True)
def _offline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    variables = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true"}
    variables |= {f"WANDB_{kind}_DIR": str(tmp_path) for kind in ("CONFIG", "CACHE", "DATA")}
    for name, value in (variables | {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}).items():
        monkeypatch.setenv(name, value)


def tracked_run(logdir, tracker, steps):
    def log_oddities(state):
        if state.steps == 5:
            state.log({"grip (N)": np.float32(2), "note": "text", "image": np.zeros((4, 4, 3)), "bad": np.nan})
            state.log({"/odd//name/": 1})

    def logger():
        return default_logger(None, steps, progress=False, extra=[tracker])

    record = {"algo": "sac", "steps": steps}
    run(logdir=logdir, logger=logger, steps=steps, log_every_steps=10, record=record, callbacks=[log_oddities])


def read_wandb(path):
    """The run's id, its config, and its history, from a file that is too short to be split into blocks."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, records = path.read_bytes()[7:], []
    while data:
        end = 7 + int.from_bytes(data[4:6], "little")
        records.append(Record.FromString(data[7:end]))
        data = data[end:]

    def values(items):
        return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}

    config = values(item for record in records for item in record.config.update)
    history = [values(record.history.item) for record in records if record.HasField("history")]
    return next(record.run.run_id for record in records if record.HasField("run")), config, history


def test_wandb_gets_the_settings_and_metrics_and_resumes(tmp_path):
    import wandb

    wandb.teardown()  # It reads the environment once, which an earlier test may have had it do.
    try:
        tracked_run(tmp_path / "run", WandbLogger(project="tests", config={"robot": "arm"}), 20)
        (first,) = (tmp_path / "run").glob("wandb/offline-run-*/*.wandb")
        first_id, config, history = read_wandb(first)
        sent = first.read_bytes()
        (tmp_path / "run/wandb").rename(tmp_path / "synced")
        tracked_run(tmp_path / "run", WandbLogger(project="tests"), 30)
    finally:
        wandb.teardown()
    assert str(tmp_path).encode() not in sent and sys.executable.encode() not in sent
    assert {"algo": "sac", "steps": 20, "robot": "arm"}.items() <= config.items()
    assert [(row["step"], row["episode/return"]) for row in history if "episode/return" in row] == [(10, 10), (20, 10)]
    assert (history[0]["grip (N)"], history[0]["note"]) == (2, "text") and "image" in history[0]
    (second,) = (tmp_path / "run").glob("wandb/offline-run-*/*.wandb")
    second_id, config, history = read_wandb(second)
    assert (second_id, config["steps"], history[0]["step"]) == (first_id, 30, 30)


def test_mlflow_gets_the_settings_and_metrics_and_resumes(tmp_path):
    import mlflow

    uri = f"sqlite:///{tmp_path}/mlflow.db"
    for logdir, steps in [("run", 20), ("run", 30), ("other", 10)]:
        tracked_run(tmp_path / logdir, MLflowLogger(experiment="tests", tracking_uri=uri), steps)
    client = mlflow.MlflowClient(uri)
    runs = client.search_runs([client.get_experiment_by_name("tests").experiment_id])
    assert sorted(each.info.run_name for each in runs) == ["other", "run"]
    (resumed,) = (each for each in runs if each.info.run_name == "run")
    assert resumed.info.status == "FINISHED"
    assert resumed.data.params == {"algo": "sac", "steps": "20"}
    assert resumed.data.tags["from step 20/steps"] == "30"
    assert resumed.data.metrics["grip _N_"] == 2
    history = client.get_metric_history(resumed.info.run_id, "episode/return")
    assert sorted((metric.step, metric.value) for metric in history) == [(10, 10), (20, 10), (30, 10)]


@pytest.mark.parametrize(("package", "logger"), [("wandb", WandbLogger), ("mlflow", MLflowLogger)])
def test_a_missing_package_names_its_extra(package, logger, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(MissingExtraError, match=rf"\[{package}\]"):
        logger()


def test_the_optuna_example_stops_a_trial_at_the_evaluation_that_prunes_it():
    import optuna

    objective = runpy.run_path(str(Path(__file__).parents[2] / "examples/tune_with_optuna.py"))["objective"]
    study = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(lower=2))
    study.optimize(lambda trial: objective(trial, 30), n_trials=1)
    assert study.trials[0].state == optuna.trial.TrialState.PRUNED
    assert list(study.trials[0].intermediate_values) == [10]
