"""What a run writes down about itself: the settings that repeat it, and those that a resume must match."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from goalrl.api.plan import FREE_TO_CHANGE, Plan
from goalrl.api.sources import EnvSource


def settings_record(env: Any, plan: Plan, backend: str | None) -> dict[str, Any]:
    """Keywords of `train`. `env` is None unless it was an id, and a function is only named."""
    chosen = {"env": env if isinstance(env, str) else None, "algo": plan.algo, "backend": backend}
    return _plain(chosen | plan.run.as_dict() | plan.learning_settings())


def name_parts(**parts: Any) -> dict[str, str]:
    """The parts that were given: an id as it is, and anything else by name, to show that no file can repeat it."""
    return {key: part if isinstance(part, str) else _name(part) for key, part in parts.items() if part is not None}


def identity(source: EnvSource, plan: Plan, parts: Mapping[str, Any]) -> dict[str, Any]:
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
        if name == "policy" or name in agent.critic_names():
            network = getattr(network, "qf", network)
            usual = type(network.options)().as_dict() | agent.network_options()
            options = [
                f"{key}={_plain(value)}"
                for key, value in network.options.as_dict().items()
                if value != usual[key] and not key.endswith("_init")
            ]
            described[f"the network {name}"] = f"{type(network).__name__}({', '.join(options)})"
    return described


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(_plain(key)): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, str | int | float | None):
        return value
    return _name(value)


def _name(value: Any) -> str:
    return f"<{getattr(value, '__name__', type(value).__name__)}>"
