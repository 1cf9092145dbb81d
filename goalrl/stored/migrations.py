"""All that goalrl knows of how earlier releases stored things. The rest of the code reads only the present formats.

A step takes a dict of one version to the next, and leaves its argument as it was. Version 1 grew over two releases, so
the first steps fill in what the earlier of them lacked.
"""

import math
import pkgutil
from collections.abc import Callable, Mapping

import numpy as np

from goalrl.errors import UsageError
from goalrl.privacy import hidden
from goalrl.rows import State

Step = Callable[[State], State]


def current(kind: str) -> int:
    """The version in which this release writes a format."""
    return 1 + len(STEPS[kind])


def upgrade(kind: str, data: State, subject: object = None, *, version: int | None = None) -> State:
    """`data` in the present version of its format. One of a later release is refused, as `subject`.

    The version is under "version", where none means 1, and is brought up to date there. If it is kept apart, give it.
    """
    stored = data.get("version", 1) if version is None else version
    if stored > current(kind):
        raise UsageError(
            f"{subject or f'This {kind}'} has format version {stored}, and this goalrl reads up to version "
            f"{current(kind)}. Upgrade goalrl."
        )
    for step in STEPS[kind][stored - 1 :]:
        data = step(data)
    return {**data, "version": current(kind)} if version is None else data


def _without(data: State, *keys: str) -> State:
    return {key: value for key, value in data.items() if key not in keys}


# Runs


def later_settings(settings: Mapping[str, object]) -> State:
    """Those that came later, with the values that keep the old behaviour. One beside each shows who has it."""
    before: State = {}
    if "max_gradient_norm" in settings:
        before |= {"critic_learning_rate": None, "critic_hidden_sizes": None, "fused": True, "vision": "uint8"}
    if "averaging_rate" in settings:
        before |= {"planning": False, "compress_values": False}
    if "target_noise" in settings and "sequence_length" not in settings:
        before |= {"foresight": 0.0, "nearing": 0.0, "smooth_critic": False}
    return before


def _settings_2(settings: State) -> State:
    kept = _without(settings, "practice", "rarity_limit", "overlap")
    return kept | _without(later_settings(settings), *kept)


def _run_2(run: State) -> State:
    if not run["record"].get("algo"):  # A loop of the user's own records what it likes.
        return run
    identity = hidden(_settings_2(run["identity"]))
    if "the dataset" in identity:  # Its checksum is of the episodes as recorded, with none of their faults mended.
        identity["the dataset was read unmended"] = True
    return run | {"record": _settings_2(run["record"]), "identity": identity}


def _run_3(run: State) -> State:
    if not run["record"].get("algo"):
        return run
    return run | {"identity": {"realtime": False, "relabel_fn": None} | run["identity"]}


def _checkpoint_2(parts: State) -> State:
    """`parts` may be only some of a checkpoint's. An agent of the user's own kind has no spec, and is left alone."""
    parts = dict(parts)
    if isinstance(agent := parts.get("agent"), dict) and "env_spec" in agent:
        parts["agent"] = upgrade("agent", agent)
    if "exploration" in parts:
        parts["exploration"] = {worker: _explorers_2(state) for worker, state in parts["exploration"].items()}
    return parts


def _checkpoint_3(parts: State) -> State:
    if "exploration" not in parts:
        return parts
    return parts | {"exploration": {worker: _explorers_3(state) for worker, state in parts["exploration"].items()}}


# Agents


def _agent_2(state: State) -> State:
    if "networks" not in state:
        return state
    scalars = {name: state[name] for name in ("log_temperature",) if name in state}
    before = {"aids": [], "is_warm": False, "smooth_critic": False, "scalars": scalars, "given": None}
    before |= {
        "rewards": {"unit": 1.0, "is_dense": False},
        "straightness": {"holds": True, "stalls": 0.0, "tested_at": None},
    }
    networks = {name: _network_2(network) for name, network in state["networks"].items()}
    return before | _explorers_2(_without(state, *scalars)) | {"networks": networks}


def _network_2(state: State) -> State:
    """A policy's graph is one of its stages. A pickled one's memory is its network's share of the chain's."""
    if "normalizer" in state:
        state = state | {"normalizer": {"floor": np.full(len(state["normalizer"]["mean"]), 0.01)} | state["normalizer"]}
    if "graph" in state:
        planner = {"networks": {}, "state": {"graph": state["graph"]}}
        state = _without(state, "graph") | {"stages": {"SubgoalPlanner": planner}}
    if "memory" in state:
        state = state | {"memory": {} if state["memory"] is None else {"the network": {"state": state["memory"]}}}
    return state


def _explorers_2(state: State) -> State:
    approach = {"explorer/Approach/0": state["approach"]} if "approach" in state else {}
    state = _without(state, "approach", "practice") | approach
    steps = {"explorer/Approach": _approach_2, "explorer/Planner": _planner_2}
    return state | {key: step(part) for key, part in state.items() if (step := steps.get(key.rpartition("/")[0]))}


def _approach_2(state: State) -> State:
    sums = {"origin": np.zeros_like(state["sums"]["numbers"])} | state["sums"]
    return {"trials": np.zeros((2, 2))} | state | {"sums": sums}


def _planner_2(state: State) -> State:
    counts = ("since", "landmarks", "episodes", "successes", "pause_end", "next_pause")
    return {"probation": dict.fromkeys(counts, 0) | {"misleads": False}} | state


def _described_3(network: State | list[State]) -> State | list[State]:
    """A built-in network convolved only uint8 images."""
    if isinstance(network, list):
        return [_described_3(each) for each in network]  # type: ignore[misc]
    if not (arguments := network.get("arguments")):
        return network
    later = {"qf": _described_3(arguments["qf"])} if "qf" in arguments else {"vision": "uint8"}
    return network | {"arguments": arguments | later}


def _agent_3(state: State) -> State:
    if "networks" in state:
        given = state["given"] and {role: _described_3(part) for role, part in state["given"].items()}
        state = state | {"policy": _described_3(state["policy"]), "given": given}
    state = {"goals": {"next_look": 0}} | _explorers_3(state)
    state |= {key: _planner_3(part) for key, part in state.items() if key.startswith("explorer/Planner/")}
    return _with_goal_outputs(state) if "foresight" in state.get("networks", ()) else state


def _agent_4(state: State) -> State:
    return {"footing": {"strength": 1.0, "since": 0, "next_look": 0}} | state


def _explorers_3(state: State) -> State:
    """Guided exploration did not apply to Dict goals. It starts afresh where it had no numbers."""
    idle = [
        key for key, part in state.items() if key.startswith("explorer/Approach/") and not part["contacts"].shape[1]
    ]
    return _without(state, *idle)


def _with_goal_outputs(state: State) -> State:
    """The auxiliary head has gained outputs for a Dict or Tuple goal of floats. Their weights start at 0."""
    space = state["env_spec"]["observation_space"]
    parts = dict(space["parts"]) if space["kind"] == "Dict" else {}
    goals = [_float_shapes(parts[key]) if key in parts else None for key in ("achieved_goal", "desired_goal")]
    if not goals[0] or goals[0] != goals[1] or "parts" not in parts["achieved_goal"]:
        return state
    added = sum(map(math.prod, goals[0].values()))

    def widened(weights: State, prefix: str = "") -> State:
        own = {name: array for name, array in weights.items() if name.startswith(prefix)}
        return weights | {name: np.pad(each, [(0, added), (0, 0)][: each.ndim]) for name, each in own.items()}

    head = state["networks"]["foresight"]
    optimizers = {
        name: adam | {key: widened(adam[key], "foresight/") for key in ("means", "squares")}
        for name, adam in state["optimizers"].items()
    }
    networks = state["networks"] | {"foresight": head | {"weights": widened(head["weights"])}}
    return state | {"networks": networks, "optimizers": optimizers}


def _float_shapes(space: State, path: str = "") -> dict[str, list[int]] | None:
    """Those of the Boxes in a space's JSON, by their paths. None if it holds anything but floats."""
    if "parts" not in space:
        return {path: space["shape"]} if space.get("dtype", "").startswith("float") else None
    parts = space["parts"] if space["kind"] == "Dict" else enumerate(space["parts"])
    found = [_float_shapes(part, f"{path}/{key}") for key, part in parts]
    return None if None in found else {name: shape for each in found for name, shape in (each or {}).items()}


def _planner_3(state: State) -> State:
    return {"failed": np.zeros(0, np.int64)} | state


def _planner_attributes(old: State) -> State:
    return _planner_3({"probation": pkgutil.resolve_name("goalrl.planning.probation:Probation")()} | old)


def _network_3(state: State) -> State:
    """A pickled policy's routes are found again at its next step."""
    state = state | {"later_options": {"vision": "uint8"}}
    return state | {"memory": _without(state["memory"], "SubgoalPlanner")} if "memory" in state else state


def networks_given(state: State, record: State) -> State:
    """Descriptions of the networks that a run was given. In the first checkpoints only its record tells of them."""
    if state.get("given") is not None:
        return state["given"]
    return {"policy": state.get("policy")} if {"policy", "agent"} & record.keys() else {}


def is_first_pickle(settings: Mapping[str, object]) -> bool:
    """The first release's pickles call an agent's constructor itself, with every setting that there was."""
    return {"max_gradient_norm", "precision", "device", "devices", "threads"} <= settings.keys() and (
        "fused" not in settings
    )


# Buffers


def _buffer_2(state: State) -> State:
    steps: dict[str, Step] = {"experience": _episodes_2, "played": _episodes_2, "store": _store_2}
    return state | {part: step(state[part]) for part, step in steps.items() if part in state}


def _buffer_3(state: State) -> State:
    before = {"takeovers": None, "keeps_takeovers": True}
    return state | {part: before | state[part] for part in ("experience", "played") if part in state}


def _episodes_2(state: State) -> State:
    hindsight = state["hindsight"] and {"flags": None} | state["hindsight"]
    store = _store_2(state["store"], bool(hindsight) and _tells_crashes(hindsight["judge"]["evidence"]))
    return {"extras": {"count": 0}, "shown_late": None} | state | {"hindsight": hindsight, "store": store}


def _store_2(store: State, tells_crashes: bool = False) -> State:
    miss = np.where(store["episodes"]["crashed"] & tells_crashes, np.inf, 0.0)
    return store | {"episodes": store["episodes"] | {"miss": miss, "recorded": np.zeros(len(miss), bool)}}


def _tells_crashes(evidence: State) -> bool:
    """With a dense reward and no success flags, every ending was marked as a crash."""
    is_sparse = evidence["largest_shortfall"] <= 1.001 * evidence["least_shortfall"]
    return is_sparse or evidence["least_failing_shortfall"] <= evidence["largest_shortfall"]


def _pickled_buffer_2(pickled: State) -> State:
    return pickled | {"arguments": _without(pickled["arguments"], "rarity_limit")}


# Env specs


def _env_spec_2(spec: State) -> State:
    return spec | {"commanded_space": None}


STEPS: Mapping[str, tuple[Step, ...]] = {
    "run": (_run_2, _run_3),
    "checkpoint": (_checkpoint_2, _checkpoint_3),
    "agent": (_agent_2, _agent_3, _agent_4),
    "settings": (_settings_2,),
    "network": (_network_2, _network_3),
    "buffer": (_buffer_2, _buffer_3),
    "pickled buffer": (_pickled_buffer_2,),
    "env spec": (_env_spec_2,),
    "trial": (),
    "unsent": (),
    "steps": (),
}
"""For each format, the steps from version 1 on."""


# Objects that are pickled by their attributes

ATTRIBUTES: Mapping[str, Step] = {
    "Approach": _approach_2,
    "FallingEpsilon": lambda old: {name.lstrip("_"): value for name, value in old.items()},
    "GoalWrapper": lambda old: dict.fromkeys(("_desired_goal", "_observation", "_own_reward")) | old,
    "Planner": _planner_attributes,
}
"""By the name of a class. These have no version, so a step must leave present attributes as they are."""


def restore_attributes(self: object, attributes: State) -> None:
    """The `__setstate__` of the classes in `ATTRIBUTES`."""
    for kind in reversed(type(self).__mro__):
        if kind.__module__.startswith("goalrl.") and kind.__name__ in ATTRIBUTES:
            attributes = ATTRIBUTES[kind.__name__](attributes)
    vars(self).update(attributes)


class Practice:
    """Takes the place of an explorer that is gone, in the pickles that hold one."""


def _copies(explorers: list[object], usual: list[object]) -> list[object]:
    """Pickled agents of version 1 hand their constructor this, with their live explorers."""
    return [explorer for explorer in explorers if not isinstance(explorer, Practice)]


MOVED: Mapping[str, str] = {
    "goalrl.agents.actor": "goalrl.exploration.actor",
    "goalrl.agents.approach": "goalrl.exploration.approach",
    "goalrl.agents.base": "goalrl.agents.core.base",
    "goalrl.agents.explorers": "goalrl.exploration.explorers",
    "goalrl.agents.off_policy": "goalrl.agents.core.off_policy",
    "goalrl.agents.on_policy": "goalrl.agents.core.on_policy",
    "goalrl.agents.planner": "goalrl.exploration.planner",
    "goalrl.agents.settings": "goalrl.agents.core.settings",
    "goalrl.agents.transitions": "goalrl.agents.core.transitions",
    "goalrl.api.episodes": "goalrl.evaluation.episodes",
    "goalrl.api.sweeping": "goalrl.studies.sweeping",
    "goalrl.api.tables": "goalrl.studies.tables",
    "goalrl.api.training": "goalrl.training.training",
    "goalrl.envs.bandit": "goalrl.envs.tasks.bandit",
    "goalrl.envs.bit_flip": "goalrl.envs.tasks.bit_flip",
    "goalrl.envs.dummies": "goalrl.envs.tasks.dummies",
    "goalrl.envs.grid_world": "goalrl.envs.tasks.grid_world",
    "goalrl.envs.making": "goalrl.envs.instances.making",
    "goalrl.envs.maze": "goalrl.envs.tasks.maze",
    "goalrl.envs.point_reach": "goalrl.envs.tasks.point_reach",
    "goalrl.networks.observation": "goalrl.networks.coding.observation",
    "goalrl.agents.practice": __name__,
}
"""The modules that old pickles name, and where their contents are now."""
