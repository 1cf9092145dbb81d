"""What a run writes down about itself: the settings that repeat it, and those that a resume must match."""

import hashlib
import json
import os
from collections.abc import Mapping, Sized
from pathlib import PurePath
from typing import Any

import numpy as np

from goalrl.agents.core.base import Learner
from goalrl.agents.core.settings import AgentSettings
from goalrl.errors import UsageError
from goalrl.networks.custom import Custom
from goalrl.networks.network import Network
from goalrl.privacy import hidden
from goalrl.replay.datasets.roles import Columns
from goalrl.rows import State
from goalrl.run.checkpoints import latest_checkpoint, step_of
from goalrl.settings import Role, is_sequence
from goalrl.spec import EnvSpec
from goalrl.training.datasets import DatasetSource, open_dataset
from goalrl.training.fingerprints import digest
from goalrl.training.origin import Origin
from goalrl.training.plan import CHANGES, VECTOR_ENVS, Plan, names_with
from goalrl.training.presets import Trainable
from goalrl.training.sources import EnvSource
from goalrl.training.stored import StoredRun

Source = EnvSource | DatasetSource


def run_record(origin: Origin, source: Source, plan: Plan, agent: Trainable, parts: Mapping[str, object]) -> State:
    """The settings, and the names of all else that the run was given. `parts` are its networks and explorers."""
    call, resumed = origin.call, origin.resumed
    names: State = {key: _name_of_episodes(each) for key, each in call.episodes.items()}
    names["from_checkpoint"] = str(call.from_checkpoint) if call.from_checkpoint else None
    if resumed and resumed.record:  # It has its episodes in its buffer, and reads no others.
        names = {key: resumed.record.get(key) for key in ("demonstrations", "dataset", "from_checkpoint")}
    if isinstance(source, DatasetSource):
        names["dataset"] = source.recording.name
    names |= call.given("eval_env", "agent", "replay", *call.functions) | dict(parts)
    record = settings_record(call.env, plan, getattr(agent, "backend_name", None))
    record |= _plain(call.given("columns"))
    if isinstance(source, EnvSource) and source.instances.vector:
        record[VECTOR_ENVS] = source.envs
    return record | _true_shapes(agent) | _name_parts(names) | _rate_changes(plan, resumed)


def settings_record(env: object, plan: Plan, backend: str | None) -> State:
    """Keywords of `train`. `env` is None unless it was an id, and a function is only named."""
    chosen = {"env": env if isinstance(env, str) else None, "algo": plan.algo, "backend": backend}
    unused = ("updates",) if plan.run.updates is None else names_with(Role.ONLINE)
    run = {name: value for name, value in plan.run.as_dict().items() if name not in unused}
    return _plain(chosen | run | plan.learning_settings())


def _name_parts(parts: Mapping[str, object]) -> dict[str, str]:
    """The parts that were given: an id as it is, and anything else by name, to show that no file can repeat it."""
    return {key: part if isinstance(part, str) else _name(part) for key, part in parts.items() if part is not None}


def _true_shapes(agent: object) -> dict[str, object]:
    """Where networks were passed in, what each setting that shapes networks really is: one value, or one for each."""
    if not (isinstance(agent, Learner) and agent.has_given_networks):
        return {}
    options = {name: None if isinstance(each, Custom) else each.options for name, each in _trained(agent).items()}
    keys = AgentSettings.names(Role.NETWORK)
    shapes = {key: {name: _plain(getattr(each, key, None)) for name, each in options.items()} for key in keys}
    return {
        key: each if any(one != each["policy"] for one in each.values()) else each["policy"]
        for key, each in shapes.items()
    }


def _rate_changes(plan: Plan, resumed: StoredRun | None) -> dict[str, object]:
    """Each time that a resume named another learning rate."""
    if resumed is None or (checkpoint := latest_checkpoint(resumed.path)) is None:
        return {}
    news = [
        {"step": step_of(checkpoint), "setting": name, "from": resumed.record.get(name), "to": rate}
        for name, rate in _plain(plan.learning_settings()).items()
        if name in names_with(Role.RATE) and resumed.record and rate != resumed.record.get(name)
    ]
    return {CHANGES: changes} if (changes := [*resumed.record.get(CHANGES, ()), *news]) else {}


def _name_of_episodes(given: object) -> str | None:
    name = os.fspath(given) if isinstance(given, os.PathLike) else given
    if isinstance(name, str | None):
        return name
    return f"<{len(given)} episodes>" if isinstance(given, Sized) else _name(given)


def refuse_other_episodes(key: str, given: object, columns: Columns | None, resumed: StoredRun, spec: EnvSpec) -> None:
    """They are known by their checksum, or else by their name. Files that the run has read may be gone since."""
    if not resumed.record:
        return
    stored, now = resumed.record.get(key), _name_of_episodes(given)
    is_alike = stored is not None and _last_part(stored) in (_last_part(now), _last_part(_name(given)))
    try:
        if checksum := resumed.identity.get(f"the {key}"):
            stored, now = checksum, digest(open_dataset(given, columns), spec)
            is_alike = stored == now
    except UsageError:
        is_alike &= isinstance(given, str | os.PathLike) and not os.path.lexists(given)
    if not is_alike:
        raise UsageError(
            f"{resumed.path} holds a run that began with other episodes as {key}: {stored or 'none'}, and now {now}. "
            f"To resume it, leave out {key}. For a warm start, give it as from_checkpoint, with another logdir."
        )


def refuse_later_settings(plan: Plan, resumed: StoredRun) -> None:
    """A run's identity lacks the settings that its algorithm has gained since. They may not change either."""
    for name, before in plan.agent.as_before().items() if resumed.record else ():
        now = _plain(getattr(plan.agent, name))
        if name not in {*resumed.identity, *names_with(Role.MACHINE | Role.RATE)} and now != _plain(before):
            raise UsageError(
                f"{resumed.path} holds a run from before the setting {name}, which was thus {before!r} and is now "
                f"{now!r}. Leave it out to resume the run, or start a new one from it with from_checkpoint."
            )


def _last_part(name: object) -> str:
    return PurePath(str(hidden(name)).removeprefix("<path to ").removesuffix(">")).name


def identity(source: Source, plan: Plan, parts: Mapping[str, object]) -> dict[str, object]:
    """`parts` are the functions and the like that shape learning; they are known by name."""
    free = names_with(Role.MACHINE | Role.RATE)
    learning = {name: value for name, value in plan.learning_settings().items() if name not in free}
    spaces = json.dumps([source.spec.to_json()[name] for name in ("observation_space", "action_space")])
    env = {
        "env": source.name,
        "realtime": plan.run.realtime,
        "env_kwargs": plan.run.env_kwargs or {},
        "max_episode_length": source.spec.max_episode_length,
        "the env's spaces (a digest)": hashlib.sha256(spaces.encode()).hexdigest()[:12],
    }
    return hidden(_plain({**env, "algo": plan.algo.rpartition(":")[2], **learning, **parts}))


def architectures(agent: object) -> dict[str, str]:
    """The networks, with the options that the agent's settings do not tell. Weights alone would fit many."""
    if not isinstance(agent, Learner):
        return {}
    described = {}
    for name, network in _trained(agent).items():
        usual = type(network.options)().as_dict() | agent.settings.network_options(critic=name != "policy")
        options = [
            f"{key}={_plain(value)}"
            for key, value in network.options.as_dict().items()
            if value != usual[key] and not key.endswith("_init") and key != "vision"
        ]
        described[f"the network {name}"] = f"{type(network).__name__}({', '.join(options)})"
    return described


def _trained(agent: Learner) -> dict[str, Network]:
    networks = {name: agent.networks[name] for name in ("policy", *agent.critic_names)}
    return {name: getattr(network, "qf", network) for name, network in networks.items()}


def _plain(value: object) -> Any:
    if isinstance(value, Mapping):
        return {str(_plain(key)): _plain(item) for key, item in value.items()}
    if is_sequence(value) and not isinstance(value, np.ndarray):
        return [_plain(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, str | int | float | None):
        return value
    return _name(value)


def _name(value: object) -> str:
    return f"<{getattr(value, '__name__', type(value).__name__)}>"
