"""Steps a list of envs, or a gymnasium vector env, and seeds their resets."""

import hashlib
from collections.abc import Mapping

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from goalrl.errors import UsageError
from goalrl.goals.fields import is_goal_space
from goalrl.goals.success import success_signs
from goalrl.rows import ACTION, Batch, from_columns
from goalrl.run.layout import EnvColumns
from goalrl.run.protocols import NO_ROUND, Round
from goalrl.spaces.reading import EnvResult, reset_env, step_env
from goalrl.spaces.vectors import VectorResult, autoreset_mode, insists_on_autoreset, reset_vector, step_vector

_MOST_LEFT_WHOLE = 100


def training_seed(*parts: object) -> int:
    """A seed that depends on `parts` alone. It is at least 2**31: lower ones are for evaluation."""
    digest = hashlib.blake2b("/".join(map(str, parts)).encode(), digest_size=4).digest()
    return 2**31 | int.from_bytes(digest, "little")


class ResetSeeds:
    """The seed of each env's next episode. A slot is an env's place in its driver; an index, in the run."""

    def __init__(self, seed: int, indices: range, episodes: Mapping[int, int]) -> None:
        self._seed = seed
        self.indices = indices
        self._episodes = [episodes.get(index, 0) for index in indices]

    def next(self, slot: int) -> int:
        self._episodes[slot] += 1
        return training_seed(self._seed, self.indices[slot], self._episodes[slot] - 1)


class EnvList:
    """Steps envs in turn. An env whose episode has ended spends the next round on its reset.

    That reset waits until the results are asked for, so that a callback can borrow the env between episodes.
    """

    def __init__(self, envs: list[gymnasium.Env], columns: EnvColumns, seeds: ResetSeeds) -> None:
        self._envs, self._columns, self._seeds = envs, columns, seeds
        self._indices = np.array(seeds.indices)
        self._action_space = envs[0].action_space
        self._results: list[EnvResult | None] = [self._reset(slot) for slot in range(len(envs))]

    def observe(self, step: int) -> Round:
        """What each env gave last."""
        results = [result or self._reset(slot) for slot, result in enumerate(self._results)]
        self._results[:] = results
        return self._columns.observe(results, self._indices, step)

    def pop_endings(self, step: int) -> Round:
        """There are none that `observe` does not give."""
        return NO_ROUND

    def step(self, actions: Batch) -> None:
        for slot, result in enumerate(self._results):
            if result is None or result.ended:
                self._results[slot] = None
            else:
                columns = {key: column[slot].copy() for key, column in actions.items()}
                self._results[slot] = step_env(self._envs[slot], from_columns(self._action_space, columns, ACTION))

    def _reset(self, slot: int) -> EnvResult:
        return reset_env(self._envs[slot], self._seeds.next(slot))


class Vectorised:
    """Steps a vector env so that its autoreset mode makes no difference to the episodes.

    An autoreset takes no seed, so finished envs are reset by mask: at once, or else after an autoreset that cannot
    be called off. Vector wrappers and natively vectorised envs often refuse or ignore a mask: those are seeded at
    the start, then reset by themselves. A step whose observation a reset has replaced for good is left out.
    """

    def __init__(self, env: VectorEnv, columns: EnvColumns, seeds: ResetSeeds) -> None:
        self._env, self._columns, self._seeds = env, columns, seeds
        self._indices = np.array(seeds.indices)
        self._mode = autoreset_mode(env)
        self._takes_seed_list = isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        self._takes_mask = self._mode is AutoresetMode.DISABLED or (self._takes_seed_list and env is env.unwrapped)
        self._waits = insists_on_autoreset(env) or (self._mode is AutoresetMode.NEXT_STEP and not self._takes_mask)
        self._waiting = np.zeros(env.num_envs, bool)
        self._endings: tuple[VectorResult, np.ndarray] | None = None
        """With the indices of their envs, as in `_left_out`."""
        self._left_out: tuple[VectorResult, np.ndarray] | None = None
        self._left_whole = 0
        """Episodes in a row whose only step was left out."""
        first = [seeds.next(slot) for slot in range(env.num_envs)]
        self._result = reset_vector(env, first if self._takes_seed_list else first[0])

    def observe(self, step: int) -> Round:
        round_ = self._columns.observe_vector(self._result, self._indices, step)
        if self._left_out:
            round_.left_out, self._left_out = self._columns.observe_vector(*self._left_out, step), None
        return round_

    def pop_endings(self, step: int) -> Round:
        """The last rows of episodes whose envs have been reset already."""
        endings, self._endings = self._endings, None
        return self._columns.observe_vector(*endings, step) if endings else NO_ROUND

    def step(self, actions: Batch) -> None:
        columns = {key: column.copy() for key, column in actions.items()}
        result = step_vector(self._env, from_columns(self._env.single_action_space, columns, ACTION))
        if self._waits:
            if self._waiting.any():
                result = self._reset_by_mask(result.restarted(self._waiting), self._waiting)
            self._waiting = result.ended
        elif (ended := result.ended).any():
            if self._mode is AutoresetMode.SAME_STEP:
                endings, is_known, result = result.parted(self._result.observation)
                self._sort_endings(endings, is_known, ended)
            else:
                self._endings = result.take(ended), self._indices[ended]
            result = self._reset_by_mask(result, ended)
        self._result = result

    def _sort_endings(self, endings: VectorResult, is_known: np.ndarray, ended: np.ndarray) -> None:
        envs = self._indices[ended]
        if not is_goal_space(self._env.single_observation_space):
            # Nothing is learned from what is seen after a terminal step, so any observation will do.
            is_known = is_known | endings.terminated
        if is_known.any():
            self._endings = (endings, envs) if is_known.all() else (endings.take(is_known), envs[is_known])
        if not is_known.all():
            self._left_out = endings.take(~is_known), envs[~is_known]
            self._refuse_gaps(self._left_out[0], self._result.is_first[ended][~is_known])

    def _refuse_gaps(self, left_out: VectorResult, were_first: np.ndarray) -> None:
        """Where learning would miss what matters."""
        self._left_whole = self._left_whole + len(were_first) if were_first.all() else 0
        is_crash = (left_out.terminated & (success_signs(left_out.infos) < 0)).any()
        if is_crash or self._left_whole > _MOST_LEFT_WHOLE * self._env.num_envs:
            raise UsageError(
                "The vector env resets within the step and gives no final observation, so such steps are left out. "
                f"Here that would hide {'every failure that ends an episode' if is_crash else 'whole episodes'}. "
                'Put the observations from before the reset into info["final_obs"].'
            )

    def _reset_by_mask(self, result: VectorResult, mask: np.ndarray) -> VectorResult:
        if not self._takes_mask:
            return result
        seeds = None
        if self._takes_seed_list:
            seeds = [self._seeds.next(slot) if is_due else None for slot, is_due in enumerate(mask.tolist())]
        return result.restarted(mask, reset_vector(self._env, seeds, mask))


def set_attribute(env: object, name: str, value: object) -> bool:
    """Set it on the outermost layer that has it, in each env of a vector env. False if none has it."""
    env = env.to_gymnasium() if hasattr(env, "to_gymnasium") else env
    if isinstance(env, SyncVectorEnv | AsyncVectorEnv):
        if found := all(env.call("has_wrapper_attr", name)):
            env.set_attr(name, [value] * env.num_envs)  # A list of the user's would be dealt out among the envs.
        return found
    if hasattr(env, name):
        setattr(env, name, value)
        return True
    inner = getattr(env, "env", None)
    return isinstance(inner, gymnasium.Env | VectorEnv) and set_attribute(inner, name, value)
