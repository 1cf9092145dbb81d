"""What networks, agents and buffers know of an env."""

import math
from dataclasses import dataclass
from typing import Any

from goalrl.errors import UsageError
from goalrl.rows import State, leaf_spaces
from goalrl.settings import checked
from goalrl.spaces import from_gym
from goalrl.spaces.exporting import space_from_json, space_to_json
from goalrl.stored.migrations import current, upgrade


@dataclass(frozen=True, eq=False)
class EnvSpec:
    """An env's two spaces, converted by `from_gym`, and its time limit in steps if it has one."""

    observation_space: Any
    action_space: Any
    max_episode_length: int | None = None
    commanded_space: Any = None
    """The part of the action space that a policy keeps to, if it learned from a dataset alone."""

    def __post_init__(self) -> None:
        for name in ("observation_space", "action_space"):
            leaf_spaces(getattr(self, name), "")  # Refuses one that is nested too deeply.
            object.__setattr__(self, name, from_gym(getattr(self, name)))
        if self.commanded_space is not None:
            object.__setattr__(self, "commanded_space", from_gym(self.commanded_space))
        object.__setattr__(self, "max_episode_length", checked_episode_length(self.max_episode_length))

    def __eq__(self, other: object) -> bool:
        # Stricter than gymnasium's, which overlooks the order of keys, on which flat layouts depend.
        return isinstance(other, EnvSpec) and self.to_json() == other.to_json()

    def __hash__(self) -> int:
        return hash((self.observation_space.flat_dim, self.action_space.flat_dim, self.max_episode_length))

    def to_json(self) -> State:
        """A dict of strict JSON values, for `json.dumps` or a saved state."""
        return {
            "version": current("env spec"),
            "observation_space": space_to_json(self.observation_space),
            "action_space": space_to_json(self.action_space),
            "max_episode_length": self.max_episode_length,
            "commanded_space": None if self.commanded_space is None else space_to_json(self.commanded_space),
        }

    @classmethod
    def from_json(cls, data: State) -> "EnvSpec":
        """Undo `to_json`."""
        data = upgrade("env spec", data)
        return cls(
            space_from_json(data["observation_space"]),
            space_from_json(data["action_space"]),
            data["max_episode_length"],
            None if data["commanded_space"] is None else space_from_json(data["commanded_space"]),
        )


def checked_episode_length(length: object) -> int | None:
    """A time limit as an int, or None for no limit, which scripts written for garage give as infinity."""
    return checked("max_episode_length", None if length == math.inf else length, int | None, low=1)


def require_spec(env_spec: object, owner: str) -> EnvSpec:
    if not isinstance(env_spec, EnvSpec):
        raise UsageError(f"{owner} takes an EnvSpec, as in GymEnv(env).spec, not {env_spec!r}.")
    return env_spec
