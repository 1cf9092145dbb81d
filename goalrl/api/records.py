"""What a run writes down about itself: the settings that repeat it, and those that a resume must match."""

import hashlib
import json
import warnings
from collections.abc import Mapping, Sized
from pathlib import Path
from typing import Any

import numpy as np

from goalrl.api.plan import FREE_TO_CHANGE, Plan
from goalrl.api.sources import EnvSource
from goalrl.run.checkpoints import RECORD, latest_checkpoint, read_record


def settings_record(env: object, plan: Plan, backend: str | None) -> dict[str, Any]:
    """Keywords of `train`. `env` is None unless it was an id, and a function is only named."""
    chosen = {"env": env if isinstance(env, str) else None, "algo": plan.algo, "backend": backend}
    return _plain(chosen | plan.run.as_dict() | plan.learning_settings())


def name_parts(**parts: object) -> dict[str, str]:
    """The parts that were given: an id as it is, and anything else by name, to show that no file can repeat it."""
    return {key: part if isinstance(part, str) else _name(part) for key, part in parts.items() if part is not None}


def of_resumed_run(folder: Path | None) -> dict[str, object] | None:
    """The record of the run that `folder` would resume, or None if it would start a new one."""
    if folder is None or latest_checkpoint(folder) is None:
        return None
    return (read_record(folder) or {}) if (folder / RECORD).is_file() else {}


def name_demonstrations(given: object, resumed: Mapping[str, object] | None) -> dict[str, str]:
    """Those that the run learns from. A resumed run has them in its buffer already, and reads no others."""
    name = given
    if not isinstance(given, str | None):
        name = f"<{len(given)} episodes>" if isinstance(given, Sized) else _name(given)
    if resumed is not None:
        stored = resumed.get("demonstrations")
        if given is not None and stored not in (name, _name(given)):  # A record may hold only their type.
            warnings.warn(
                f"The run resumes with the demonstrations that it began with ({stored or 'none'}), and ignores "
                f"those given now ({name}). To learn from these, use another logdir.",
                stacklevel=3,
            )
        name = stored
    return name_parts(demonstrations=name)


def identity(source: EnvSource, plan: Plan, parts: Mapping[str, object]) -> dict[str, object]:
    """`parts` are the functions and the like that shape learning; they are known by name."""
    learning = {name: value for name, value in plan.learning_settings().items() if name not in FREE_TO_CHANGE}
    spaces = json.dumps([source.spec.to_json()[name] for name in ("observation_space", "action_space")])
    env = {
        "env": source.name,
        "env_kwargs": plan.run.env_kwargs or {},
        "max_episode_length": source.spec.max_episode_length,
        "the env's spaces (a digest)": hashlib.sha256(spaces.encode()).hexdigest()[:12],
    }
    return _plain({**env, "algo": plan.algo, **learning, **parts})


def architectures(agent: Any) -> dict[str, str]:
    """The networks, with the options that the agent's settings do not tell. Weights alone would fit many."""
    described = {}
    for name, network in getattr(agent, "networks", {}).items():
        if name == "policy" or name in agent.critic_names:
            network = getattr(network, "qf", network)
            usual = type(network.options)().as_dict() | agent.network_options()
            options = [
                f"{key}={_plain(value)}"
                for key, value in network.options.as_dict().items()
                if value != usual[key] and not key.endswith("_init")
            ]
            described[f"the network {name}"] = f"{type(network).__name__}({', '.join(options)})"
    return described


def _plain(value: object) -> Any:
    if isinstance(value, Mapping):
        return {str(_plain(key)): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, str | int | float | None):
        return value
    return _name(value)


def _name(value: object) -> str:
    return f"<{getattr(value, '__name__', type(value).__name__)}>"
