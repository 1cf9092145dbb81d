"""Reading a gymnasium vector env as columns, whatever its kind of arrays and its way of resetting."""

import copy
import weakref
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, VectorEnv

from goalrl.errors import UsageError
from goalrl.rows import Batch, from_columns, leaf_routes, observation_name
from goalrl.spaces.base import as_numbers
from goalrl.spaces.infos import Infos
from goalrl.spaces.reading import GYMNASIUM_STYLE, EnvResult
from goalrl.spaces.tensors import notice_tensors, step_in_kind
from goalrl.stepwise import where
from goalrl.trees import leaves, map_leaves

FINAL_KEYS = ("final_obs", "final_observation", "terminal_observation", "terminal_obs")
"""Under which an env that resets within the step gives the last observation, by the custom of various libraries."""
_FINAL_INFO = "final_info"
_TRIES_TO_SETTLE = 10
_ENDINGS_TO_WATCH, _MOST_ROUNDS_TO_WATCH = 8, 2000
_WATCHED = weakref.WeakKeyDictionary[VectorEnv, AutoresetMode]()


class Finals(NamedTuple):
    """What an env that resets within the step has kept of the `k` episodes that ended."""

    observation: Batch
    """Empty if it has kept none."""
    is_known: np.ndarray
    infos: Infos | None
    """Of all envs."""


class VectorResult(NamedTuple):
    """What `n` envs gave, as copies. The observation's columns are not yet checked against their spaces."""

    observation: Batch
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    infos: Infos
    is_first: np.ndarray
    finals: Finals | None = None

    @property
    def ended(self) -> np.ndarray:
        return self.terminated | self.truncated

    def single(self, space: gymnasium.Space, slot: int) -> EnvResult:
        own = {name: column[slot] for name, column in self.observation.items()}
        numbers = self.reward.item(slot), self.terminated.item(slot), self.truncated.item(slot)
        observation = from_columns(space, own, observation_name(space))
        return EnvResult(observation, *numbers, self.infos[slot], self.is_first.item(slot))

    def take(self, chosen: np.ndarray) -> "VectorResult":
        observation = {name: column[chosen] for name, column in self.observation.items()}
        numbers = self.reward[chosen], self.terminated[chosen], self.truncated[chosen]
        return VectorResult(observation, *numbers, self.infos.take(chosen), self.is_first[chosen])

    def restarted(self, chosen: np.ndarray, reset: "VectorResult | None" = None) -> "VectorResult":
        """With the first rows of new episodes where this mask is true: those of `reset`, or else its own."""
        observation, infos = self.observation, self.infos
        if reset:
            observation = {name: where(chosen, reset.observation[name], own) for name, own in observation.items()}
            infos = infos.replaced(chosen, reset.infos)
        numbers = np.where(chosen, 0.0, self.reward), self.terminated & ~chosen, self.truncated & ~chosen
        return VectorResult(observation, *numbers, infos, self.is_first | chosen)

    def parted(self, before: Batch) -> tuple["VectorResult", np.ndarray, "VectorResult"]:
        """What a same-step autoreset gives as one: the endings `[k]`, which of their observations the env has kept,
        and all envs as they go on. Those that it has not kept are taken from `before`."""
        ended = self.ended
        kept, is_known, infos = self.finals or Finals({}, np.zeros(np.count_nonzero(ended), bool), None)
        endings = self._replace(observation=before, infos=infos or self.infos).take(ended)
        if kept:
            seen = {name: where(is_known, kept[name], old) for name, old in endings.observation.items()}
            endings = endings._replace(observation=seen)
        going_on = self._replace(infos=self.infos if infos else self.infos.replaced(ended, None))
        return endings, is_known, going_on.restarted(ended)


def autoreset_mode(env: VectorEnv) -> AutoresetMode:
    """An env that declares none is played once to find out, so ask before a reset."""
    # The attribute comes first, since vector envs of one env class may share their metadata.
    inner = env.unwrapped
    if (declared := getattr(inner, "autoreset_mode", env.metadata.get("autoreset_mode"))) is not None:
        return AutoresetMode(declared)
    if inner not in _WATCHED:
        _WATCHED[inner] = AutoresetMode.SAME_STEP if _resets_within_step(env) else AutoresetMode.NEXT_STEP
    return _WATCHED[inner]


def _resets_within_step(env: VectorEnv) -> bool:
    """By random play: a step that only resets pays nothing, and a reset moves an observation more than a step does."""
    actions = gymnasium.vector.utils.batch_space(copy.deepcopy(env.single_action_space), env.num_envs)
    actions.seed(0)
    before = middle = _reset(env, seed=0)
    shares: list[float] = []
    for _ in range(_MOST_ROUNDS_TO_WATCH):
        after = step_vector(env, actions.sample())
        if (ended := middle.ended).any():
            if (middle.truncated & after.truncated)[ended].all() and not (before.ended | before.is_first)[ended].any():
                raise UsageError(
                    "The vector env's episodes stay at their time limit, so it does not reset by itself. Wrap it so "
                    'that it does, or set metadata["autoreset_mode"] to DISABLED and take options={"reset_mask": mask}.'
                )
            if after.reward[ended].any() or after.ended[ended].any() or middle.finals:
                return True
            seen = ([part[ended] for part in each.observation.values()] for each in (before, middle, after))
            values = [np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1) for parts in seen]
            ending, following = np.abs(np.diff(np.array(values, float), axis=0))
            moved = ending + following > 0
            each = (ending / np.where(moved, ending + following, 1)).sum(axis=1) / moved.sum(axis=1).clip(min=1)
            shares += each[moved.any(axis=1)].tolist()
        if len(shares) >= _ENDINGS_TO_WATCH:
            break
        before, middle = middle, after
    return sum(shares) > len(shares) / 2


def insists_on_autoreset(env: VectorEnv) -> bool:
    """Without shared memory, gymnasium resets an env on the step after its ending even if it was reset meanwhile."""
    inner = env.unwrapped
    lacks_memory = isinstance(inner, AsyncVectorEnv) and not inner.shared_memory
    return lacks_memory and autoreset_mode(env) is AutoresetMode.NEXT_STEP


def reset_vector(
    env: VectorEnv, seed: int | Sequence[int | None] | None, mask: np.ndarray | None = None, options: dict | None = None
) -> VectorResult:
    """Reset all envs, or only those where `mask` is true."""
    if mask is None and insists_on_autoreset(env):
        _settle(env.unwrapped)
    options = options if mask is None else {"reset_mask": mask.copy()}
    return _reset(env, seed=seed, **({} if options is None else {"options": options}))


def step_vector(env: VectorEnv, actions: object) -> VectorResult:
    try:
        given = step_in_kind(env, actions)
    except ValueError as error:
        if "setting an array element with a sequence" in str(error):
            advice = "gymnasium's vector envs need each reward as a float, and each flag as a bool."
            raise UsageError(f"The vector env's step failed: {error} {advice}") from error
        raise
    if not isinstance(given, Sequence) or len(given) != 5:
        raise UsageError(f"step must return five values, with a dict last, not {given!r:.80}. {GYMNASIUM_STYLE}")
    count, observation = env.num_envs, _read_observations(env, given[0], env.num_envs)
    reward, terminated, truncated = (
        _read_numbers(name, value, count).astype(kind)
        for name, value, kind in zip(
            ("reward", "terminated", "truncated"), given[1:], (float, bool, bool), strict=False
        )
    )
    infos, finals = _read_infos(env, given[4], terminated | truncated)
    return VectorResult(observation, reward, terminated, truncated, infos, np.zeros(count, bool), finals)


def _reset(env: VectorEnv, **arguments: object) -> VectorResult:
    given, count = env.reset(**arguments), env.num_envs  # type: ignore[arg-type]
    if not isinstance(given, Sequence) or len(given) != 2:
        raise UsageError(f"reset must return two values, with a dict last, not {given!r:.80}. {GYMNASIUM_STYLE}")
    observation, nowhere = _read_observations(env, given[0], count), np.zeros(count, bool)
    notice_tensors(env, given[0])
    infos = _read_infos(env, given[1], nowhere)[0]
    return VectorResult(observation, np.zeros(count), nowhere, nowhere, infos, ~nowhere)


def _read_observations(env: VectorEnv, given: object, *counts: int) -> Batch:
    """Copies, since a later step or reset may overwrite the arrays. Each has one of these `counts` of rows."""
    space, columns = env.single_observation_space, {}
    for name, route, _ in leaf_routes(space, observation_name(space)):
        value = given
        try:
            for key in route:
                value = value[key]  # type: ignore[index]
        except (KeyError, IndexError, TypeError):
            raise UsageError(
                f"The vector env gave observations from which {name!r} is missing: {given!r:.80}. "
                "Make them agree with single_observation_space."
            ) from None
        columns[name] = column = as_numbers(value, name).copy()
        if not column.ndim or len(column) not in counts:
            raise UsageError(
                f"The vector env gave {name!r} the shape {column.shape}, which is not a row for each of its "
                f"{env.num_envs} envs. It must step all of them together."
            )
    return columns


def _read_numbers(name: str, given: object, count: int) -> np.ndarray:
    if (array := as_numbers(given, name)).size != count:
        raise UsageError(f"The vector env's step gave {given!r:.80} as {name!r}. It must be one number for each env.")
    return array.reshape(count)


def _read_infos(env: VectorEnv, given: object, ended: np.ndarray) -> tuple[Infos, Finals | None]:
    """The infos without what they keep of the episodes that `ended`, and that."""
    special = (*FINAL_KEYS, _FINAL_INFO)
    if isinstance(given, Mapping):
        kept = {key: given[key] for key in special if given.get(key) is not None}
        dropped = {prefix + key for key in special if key in given for prefix in ("", "_")}
        infos = Infos.of({key: part for key, part in given.items() if key not in dropped}, env.num_envs)
    else:
        infos = Infos.of(given, env.num_envs)
        popped = {key: [info.pop(key, None) for info in infos] for key in special}
        kept = {key: parts for key, parts in popped.items() if any(part is not None for part in parts)}
    if not kept or not ended.any():
        return infos, None
    final_infos = Infos.of(kept.pop(_FINAL_INFO), env.num_envs) if _FINAL_INFO in kept else None
    if not kept:
        return infos, Finals({}, np.zeros(np.count_nonzero(ended), bool), final_infos)
    return infos, Finals(*_final_observations(env, next(iter(kept.values())), ended), final_infos)


def _final_observations(env: VectorEnv, given: object, ended: np.ndarray) -> tuple[Batch, np.ndarray]:
    """From a batch or a list, of all envs or only of those that have ended; and which of those are there."""
    count = int(np.count_nonzero(ended))
    is_listed = isinstance(given, list) or (isinstance(given, np.ndarray) and given.dtype == object)
    length = len(given if is_listed else next(leaves(given)))  # type: ignore[arg-type]
    if length not in (env.num_envs, count):
        raise UsageError(
            f"The vector env gave {length} final observations. Give one for each of its {env.num_envs} envs, "
            f"or for each of the {count} that ended."
        )
    rows = np.flatnonzero(ended) if length == env.num_envs else np.arange(count)
    if not is_listed:
        columns = _read_observations(env, given, length)
        return {name: column[rows] for name, column in columns.items()}, np.ones(count, bool)
    singles = [given[row] for row in rows]  # type: ignore[index]
    is_known = np.array([single is not None for single in singles])
    if not is_known.any():
        return {}, is_known
    singles = [singles[is_known.argmax()] if single is None else single for single in singles]
    return _read_observations(env, map_leaves(lambda *parts: list(parts), *singles), count), is_known


def _settle(env: VectorEnv) -> None:
    """Step until no autoreset is pending from earlier use, since it would pass for an episode's first step."""
    env.reset()
    for _ in range(_TRIES_TO_SETTLE):
        if not step_vector(env, env.action_space.sample()).ended.any():
            return
