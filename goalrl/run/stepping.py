"""Steps a list of envs, or a gymnasium vector env, and seeds their resets."""

import hashlib
from collections.abc import Mapping

import gymnasium
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper

from goalrl.errors import UsageError
from goalrl.goals.fields import is_goal_space, read_success
from goalrl.rows import ACTION, Batch, from_columns
from goalrl.spaces.reading import EnvResult, read_reset, reset_env, step_env
from goalrl.spaces.vectors import autoreset_mode, insists_on_autoreset, part_final, reset_vector, step_vector

LEFT_OUT = "left_out_step"
"""In a first row's info: the `EnvResult` that ended the episode before, if that step could not become a row."""
_MOST_LEFT_WHOLE = 100


def training_seed(*parts: object) -> int:
    """A seed that depends on `parts` alone. It is at least 2**31: lower ones are for evaluation."""
    digest = hashlib.blake2b("/".join(map(str, parts)).encode(), digest_size=4).digest()
    return 2**31 | int.from_bytes(digest, "little")


class ResetSeeds:
    """The seed of each env's next episode. A slot is an env's place in its driver; an index, in the run."""

    def __init__(self, seed: int, indices: range, episodes: Mapping[int, int]) -> None:
        self._seed = seed
        self._indices = indices
        self._episodes = [episodes.get(index, 0) for index in indices]

    def next(self, slot: int) -> int:
        self._episodes[slot] += 1
        return training_seed(self._seed, self._indices[slot], self._episodes[slot] - 1)


class EnvList:
    """Steps envs in turn. An env whose episode has ended spends the next round on its reset.

    That reset waits until the results are asked for, so that a callback can borrow the env between episodes.
    """

    def __init__(self, envs: list[gymnasium.Env], seeds: ResetSeeds) -> None:
        self._envs = envs
        self._seeds = seeds
        self._action_space = envs[0].action_space
        self._results: list[EnvResult | None] = [self._reset(slot) for slot in range(len(envs))]

    def results(self) -> list[EnvResult]:
        """What each env gave last."""
        results = [result or self._reset(slot) for slot, result in enumerate(self._results)]
        self._results[:] = results
        return results

    def step(self, actions: Batch) -> dict[int, EnvResult]:
        """Move on. What it gives, as in `Vectorised.step`, is always empty."""
        for slot, result in enumerate(self._results):
            if result is None or result.ended:
                self._results[slot] = None
            else:
                columns = {key: column[slot].copy() for key, column in actions.items()}
                self._results[slot] = step_env(self._envs[slot], from_columns(self._action_space, columns, ACTION))
        return {}

    def _reset(self, slot: int) -> EnvResult:
        return reset_env(self._envs[slot], self._seeds.next(slot))


class Vectorised:
    """Steps a vector env so that its autoreset mode makes no difference to the episodes.

    An autoreset takes no seed, so finished envs are reset by mask: at once, or else after an autoreset that cannot
    be called off. Vector wrappers and natively vectorised envs often refuse or ignore a mask: those are seeded at
    the start, then reset by themselves. A step whose observation a reset has replaced for good is left out.
    """

    def __init__(self, env: VectorEnv, seeds: ResetSeeds) -> None:
        self._env = env
        self._seeds = seeds
        self._mode = autoreset_mode(env)
        self._takes_seed_list = isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        self._takes_mask = self._mode is AutoresetMode.DISABLED or (self._takes_seed_list and env is env.unwrapped)
        self._waits = insists_on_autoreset(env) or (self._mode is AutoresetMode.NEXT_STEP and not self._takes_mask)
        self._waiting: list[int] = []
        self._left_whole = 0
        """Episodes in a row whose only step was left out."""
        first = [seeds.next(slot) for slot in range(env.num_envs)]
        self._results = reset_vector(env, first if self._takes_seed_list else first[0])

    def results(self) -> list[EnvResult]:
        return self._results

    def step(self, actions: Batch) -> dict[int, EnvResult]:
        """Move on, and give by slot the final results that a reset has already replaced."""
        columns = {key: column.copy() for key, column in actions.items()}
        before = self._results
        results = self._results = step_vector(self._env, from_columns(self._env.single_action_space, columns, ACTION))
        for slot in self._waiting:
            results[slot] = read_reset((results[slot].observation, results[slot].info))
        ended = [slot for slot, result in enumerate(results) if result.ended]
        if self._waits:
            self._reset_by_mask(self._waiting)
            self._waiting = ended
            return {}
        finals = {slot: results[slot] for slot in ended}
        if self._mode is AutoresetMode.SAME_STEP:
            for slot in ended:
                finals[slot], results[slot] = part_final(results[slot])
        self._reset_by_mask(ended)
        for slot in [slot for slot in ended if finals[slot].observation is None]:
            if finals[slot].terminated and not is_goal_space(self._env.single_observation_space):
                # Nothing is learned from what is seen after such an ending, so any observation will do.
                finals[slot] = finals[slot]._replace(observation=before[slot].observation)
            else:
                results[slot].info[LEFT_OUT] = self._leave_out(finals.pop(slot), before[slot])
        return finals

    def _leave_out(self, final: EnvResult, before: EnvResult) -> EnvResult:
        """Refuses where learning would miss what matters."""
        self._left_whole = self._left_whole + 1 if before.is_first else 0
        is_crash = final.terminated and read_success(final.info) is False
        if is_crash or self._left_whole > _MOST_LEFT_WHOLE * self._env.num_envs:
            raise UsageError(
                "The vector env resets within the step and gives no final observation, so such steps are left out. "
                f"Here that would hide {'every failure that ends an episode' if is_crash else 'whole episodes'}. "
                'Put the observations from before the reset into info["final_obs"].'
            )
        return final

    def _reset_by_mask(self, slots: list[int]) -> None:
        if slots and self._takes_mask:
            seeds = [self._seeds.next(slot) if slot in slots else None for slot in range(self._env.num_envs)]
            results = reset_vector(self._env, seeds if self._takes_seed_list else None, slots)
            for slot in slots:
                self._results[slot] = results[slot]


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
    return isinstance(env, gymnasium.Wrapper | VectorWrapper) and set_attribute(env.env, name, value)
