"""Loggers for experiment trackers. A resumed run goes on in the tracker's run that it began."""

import copy
import hashlib
import os
import posixpath
import re
import urllib.parse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from goalrl.errors import require
from goalrl.run.logging.metrics import as_frames, is_scalar, number
from goalrl.run.logging.outbox import Connection, Entry, Outbox
from goalrl.run.protocols import Metrics

_WANDB_SETTINGS = {"console": "off", "x_disable_meta": True, "disable_git": True, "finish_timeout": 15.0}
"""Else wandb uploads the output, the command line, absolute paths and git's remote, and waits for ever to do so."""


class _TrackedRun(Connection):
    """A logger, and the `Connection` of its outbox. The logdir keeps the tracker's id for the run."""

    _tracker: str
    _logdir: Path | None = None
    _settings: Mapping[str, object] = {}
    _outbox: Outbox | None = None

    def set_run(self, logdir: Path | None, settings: Mapping[str, object]) -> None:
        self._logdir, self._settings = logdir, settings

    def start(self, step: int) -> None:
        self._first_step = step
        id_file, unsent = self._file("id.txt"), self._file("unsent.json")
        if id_file and unsent and not step:  # Starting over, its curves would lie on top of the old ones.
            id_file.unlink(missing_ok=True)
            unsent.unlink(missing_ok=True)
        # A copy, since a call that hangs may outlast the run, and this logger may serve another by then.
        self._outbox = Outbox(copy.copy(self), unsent)
        self._outbox.open()

    def write(self, step: int, metrics: Metrics) -> None:
        if self._outbox:
            values = {key: shown for key, value in metrics.items() if (shown := self._shown(value)) is not None}
            self._outbox.put(step, values)

    def close(self) -> None:
        outbox, self._outbox = self._outbox, None
        if outbox:
            outbox.close()

    def _shown(self, value: object) -> object:
        """What the tracker is sent of a value, if anything."""
        return number(value) if is_scalar(value) else None

    def _file(self, name: str) -> Path | None:
        return self._logdir / f"{self._tracker}-{name}" if self._logdir else None

    def _stored_id(self) -> str | None:
        path = self._file("id.txt")
        return path.read_text(encoding="utf-8").strip() or None if path and path.is_file() else None

    def _store_id(self, run_id: str) -> None:
        if path := self._file("id.txt"):
            path.write_text(f"{run_id}\n", encoding="utf-8")

    def _run_name(self, given: str | None) -> str | None:
        """The logdir's name. A run in `study/name=value,.../seed-N` is named by all three parts."""
        if not (logdir := self._logdir):
            return given
        if not re.fullmatch(r"seed-\d+", logdir.name):
            return given or logdir.name
        if "=" not in logdir.parent.name:
            return f"{given or logdir.parent.name}/{logdir.name}"
        varied = ",".join(map(self._safe, re.split(r",(?=[\w.]+=)", logdir.parent.name)))
        return f"{given or logdir.parent.parent.name}/{varied}/{logdir.name}"

    def _safe(self, pair: str) -> str:
        """A digest stands for a value that may be a secret or a path, unless the run's settings show it anyway."""
        name, _, quoted = pair.partition("=")
        value = urllib.parse.unquote(quoted)
        is_plain = "%" not in quoted and not name.startswith("env_kwargs")
        if is_plain or re.sub(r"~[0-9a-f]{8}$", "", value) in str(self._settings):
            return f"{name}={value}"
        return f"{name}=~{hashlib.sha256(quoted.encode()).hexdigest()[:6]}"


class WandbLogger(_TrackedRun):
    """Sends the settings, scalars, text, histograms and images to Weights & Biases.

    The keywords go to `wandb.init`. Those of `config` join the run's settings.
    """

    _tracker, entries_in_a_call, patience = "wandb", 1, 20.0
    _run: Any = None

    def __init__(self, *, config: Mapping[str, object] | None = None, **options: Any) -> None:
        self._wandb = require("wandb", "wandb")
        own = options.pop("settings", None) or {}
        settings = _WANDB_SETTINGS | dict(own if isinstance(own, Mapping) else own.model_dump(exclude_unset=True))
        self._name = options.pop("name", None)
        self._config, self._options = config or {}, {**options, "settings": settings}

    def connect(self) -> None:
        if self._run is None:
            options = {"reinit": "create_new", "name": self._run_name(self._name), "dir": self._logdir}
            resumed = {"id": run_id, "resume": "allow"} if (run_id := self._stored_id()) else {}
            self._run = self._wandb.init(**options | resumed | self._options)
        self._store_id(self._run.id)
        self._run.config.update({**self._settings, **self._config}, allow_val_change=True)
        # The tracker's own step may only grow, so it would drop all that a resumed run logs until it has caught up.
        self._run.define_metric("*", step_metric="step")

    def send(self, entries: list[Entry]) -> None:
        for entry in entries:
            self._run.log({**entry.values, "step": entry.step})

    def finish(self) -> None:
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

    _tracker, entries_in_a_call, patience = "mlflow", 20, 10.0
    _client: Any = None
    _run_id: str | None = None

    def __init__(
        self,
        *,
        experiment: str = "goalrl",
        name: str | None = None,
        tracking_uri: str | None = None,
        tags: Mapping[str, str] | None = None,
    ) -> None:
        self._mlflow = require("mlflow", "mlflow")
        self._uri = tracking_uri or os.environ.get("MLFLOW_TRACKING_URI")
        # The client of a database server connects as it is made, which must not hold up the run.
        if not str(self._uri).startswith(("postgresql", "mysql", "mssql")):
            self._client = self._mlflow.MlflowClient(self._uri)
        self._experiment, self._name, self._tags = experiment, name, dict(tags or {})

    def connect(self) -> None:
        self._client = self._client or self._mlflow.MlflowClient(self._uri)
        client, entities = self._client, self._mlflow.entities
        found = client.get_experiment_by_name(self._experiment)
        experiment = found.experiment_id if found else client.create_experiment(self._experiment)
        run_id = self._run_id or self._stored_id()
        if run_id and (runs := client.search_runs([experiment], f"attributes.run_id = '{_mlflow_key(run_id)}'")):
            run = runs[0]
            client.update_run(run_id, status="RUNNING")
        else:
            run = client.create_run(experiment, tags=self._tags, run_name=self._run_name(self._name))
        self._run_id = run.info.run_id
        self._store_id(run.info.run_id)
        # A parameter cannot change, so a setting that a resume has changed becomes a tag.
        known, settings = run.data.params, {_mlflow_key(key): str(value) for key, value in self._settings.items()}
        new = [entities.Param(key, value) for key, value in settings.items() if key not in known]
        changed = {key: value for key, value in settings.items() if known.get(key, value) != value}
        tags = [entities.RunTag(f"from step {self._first_step}/{key}", value) for key, value in changed.items()]
        client.log_batch(self._run_id, params=new, tags=tags)

    def send(self, entries: list[Entry]) -> None:
        metrics = [
            self._mlflow.entities.Metric(_mlflow_key(key), value, int(entry.time * 1000), entry.step)
            for entry in entries
            for key, value in entry.values.items()
        ]
        self._client.log_batch(self._run_id, metrics)

    def finish(self) -> None:
        self._client.set_terminated(self._run_id)


def _mlflow_key(key: str) -> str:
    """MLflow refuses a whole batch for one name that has other characters, is long, or is no plain relative path."""
    return posixpath.normpath(re.sub(r"[^\w.\- /]", "_", key)[:200]).lstrip("./") or "_"
