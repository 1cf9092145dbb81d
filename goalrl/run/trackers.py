"""Loggers for experiment trackers. A resumed run goes on in the tracker's run that it began."""

import collections
import re
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from goalrl.errors import require
from goalrl.run.metrics import as_frames, is_scalar, number
from goalrl.run.protocols import Metrics


class _TrackedRun:
    """Knows the run that is logged, and keeps the tracker's id for it in the logdir."""

    _id_file: str
    _logdir: Path | None = None
    _settings: Mapping[str, object] = {}

    def set_run(self, logdir: Path | None, settings: Mapping[str, object]) -> None:
        self._logdir, self._settings = logdir, settings

    def _stored_id(self, step: int) -> str | None:
        """None for a run that starts over, whose curves would otherwise lie on top of the old ones."""
        if step and self._logdir and (path := self._logdir / self._id_file).is_file():
            return path.read_text(encoding="utf-8").strip() or None
        return None

    def _store_id(self, run_id: str) -> None:
        if self._logdir:
            (self._logdir / self._id_file).write_text(f"{run_id}\n", encoding="utf-8")


class WandbLogger(_TrackedRun):
    """Sends the settings, scalars, text, histograms and images to Weights & Biases.

    The keywords go to `wandb.init`. Those of `config` join the run's settings.
    """

    _id_file = "wandb-id.txt"

    def __init__(self, *, config: Mapping[str, object] | None = None, **options: object) -> None:
        self._wandb = require("wandb", "wandb")
        self._config, self._options = config or {}, options
        self._is_open = False

    def start(self, step: int) -> None:
        options: dict[str, object] = {"reinit": "create_new"}
        if self._logdir:
            options |= {"name": self._logdir.name, "dir": self._logdir}
        if run_id := self._stored_id(step):
            options |= {"id": run_id, "resume": "allow"}
        self._run = self._wandb.init(**options | self._options)
        self._is_open = True
        self._run.config.update({**self._settings, **self._config}, allow_val_change=True)
        # The tracker's own step may only grow, so it would drop all that a resumed run logs until it has caught up.
        self._run.define_metric("*", step_metric="step")
        self._store_id(self._run.id)

    def write(self, step: int, metrics: Metrics) -> None:
        if self._is_open:
            values = {key: shown for key, value in metrics.items() if (shown := self._shown(value)) is not None}
            self._run.log({**values, "step": step})

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self._run.finish()

    def _shown(self, value: object) -> object:
        if isinstance(value, str):
            return value
        if is_scalar(value):
            return number(value)
        array = np.asarray(value)
        if (frames := as_frames(array)) is not None:
            return self._wandb.Image(frames[0]) if len(frames) == 1 else None
        if array.dtype.kind in "biuf" and (finite := array[np.isfinite(array)]).size:
            return self._wandb.Histogram(finite.astype(np.float64))
        return None


class MLflowLogger(_TrackedRun):
    """Sends the settings and scalars to MLflow. Without `tracking_uri`, MLflow's own configuration says where."""

    _id_file = "mlflow-id.txt"

    def __init__(
        self,
        *,
        experiment: str = "goalrl",
        name: str | None = None,
        tracking_uri: str | None = None,
        tags: Mapping[str, str] | None = None,
    ) -> None:
        self._mlflow = require("mlflow", "mlflow")
        self._client = self._mlflow.MlflowClient(tracking_uri)
        self._experiment, self._name, self._tags = experiment, name, dict(tags or {})
        self._run_id: str | None = None
        self._sent: collections.deque[Future[object]] = collections.deque()

    def start(self, step: int) -> None:
        client, entities = self._client, self._mlflow.entities
        found = client.get_experiment_by_name(self._experiment)
        experiment = found.experiment_id if found else client.create_experiment(self._experiment)
        run_id = self._stored_id(step)
        if run_id and (runs := client.search_runs([experiment], f"attributes.run_id = '{_mlflow_key(run_id)}'")):
            run = runs[0]
            client.update_run(run_id, status="RUNNING")
        else:
            name = self._name or (self._logdir.name if self._logdir else None)
            run = client.create_run(experiment, tags=self._tags, run_name=name)
        # MLflow retries a silent server for minutes, which training must not wait for.
        self._sender = ThreadPoolExecutor(1, "goalrl-mlflow")
        self._run_id = run.info.run_id
        self._store_id(run.info.run_id)
        # A parameter cannot change, so a setting that a resume has changed becomes a tag.
        known, settings = run.data.params, {_mlflow_key(key): str(value) for key, value in self._settings.items()}
        new = [entities.Param(key, value) for key, value in settings.items() if key not in known]
        changed = {key: value for key, value in settings.items() if known.get(key, value) != value}
        tags = [entities.RunTag(f"from step {step}/{key}", value) for key, value in changed.items()]
        client.log_batch(self._run_id, params=new, tags=tags)

    def write(self, step: int, metrics: Metrics) -> None:
        if self._run_id:
            now, metric = int(time.time() * 1000), self._mlflow.entities.Metric
            scalars = {_mlflow_key(key): number(value) for key, value in metrics.items() if is_scalar(value)}
            batch = [metric(key, value, now, step) for key, value in scalars.items()]
            self._sent.append(self._sender.submit(self._client.log_batch, self._run_id, batch))
            self._raise_faults()

    def close(self) -> None:
        if run_id := self._run_id:
            self._run_id = None
            self._sender.shutdown()
            self._client.set_terminated(run_id)
            self._raise_faults()

    def _raise_faults(self) -> None:
        while self._sent and self._sent[0].done():
            self._sent.popleft().result()


def _mlflow_key(key: str) -> str:
    """MLflow refuses a whole batch for one name with other characters."""
    return re.sub(r"[^\w.\- /]", "_", key)
