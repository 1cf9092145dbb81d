"""Decides which instances of a user's env exist, which may be stepped, and which are ours to close."""

import copy
import functools
import random
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorActionWrapper, VectorEnv, VectorObservationWrapper

from goalrl.envs.copies import Copier, snapshot
from goalrl.envs.making import VectorView, bounded_actions, call_maker, episode_limit, layers, make_env
from goalrl.envs.task import Reset, Step
from goalrl.errors import UsageError
from goalrl.spaces.reading import RowReader, reset_env, step_env
from goalrl.spaces.vectors import autoreset_mode, part_final, reset_vector, step_vector
from goalrl.spec import EnvSpec
from goalrl.trees import map_leaves

TRACE_STEPS = 3
SHARED = "Two of them share a simulator: resetting one moves the other."
_REPEATS = 4
"""An env with few starts that ignores its seed may repeat one by chance, but hardly so often."""


class Instances:
    """The instances of an id, an env, a vector env or a function that makes one. `stack` closes those made here.

    `first` is a single env. `outer` is what training sees: `first` again, or one slot of `vector`. Without
    `may_play`, an env is stepped here only where there would otherwise be no second one.
    """

    def __init__(
        self,
        source: object,
        stack: ExitStack,
        *,
        env_kwargs: Mapping[str, object] | None = None,
        max_episode_length: int | None = None,
        may_play: bool = True,
    ) -> None:
        self.may_play, self._length = may_play, max_episode_length
        self.obstacle = "This vector env does not say how to make one env like its own."
        """Why `another` last gave None."""
        self.is_users = not isinstance(source, str) and not callable(source)
        self.make: Callable[[], gymnasium.Env] | None = None
        """Builds one more, here or in a worker. Of an env that is already made, known once `another` gave one."""
        self._ours: list[gymnasium.Env | VectorEnv] = []
        self._is_proven = False
        stack.callback(self._close)
        self._made: Any = call_maker(source, env_kwargs) if callable(source) else source
        self.vector = self._made if isinstance(self._made, VectorEnv) else None
        if self.vector:
            self._ours += [] if self.is_users else [self.vector]
            self.first = self._single_of(self.vector)
            self.outer: gymnasium.Env = OneSlot(self.vector, self.first)
        else:
            make = functools.partial(make_env, max_episode_length=max_episode_length)
            self.first = self.outer = make(self._made, env_kwargs=None if callable(source) else env_kwargs)
            if not self.is_users:
                self._ours.append(self.first)
                self.make = functools.partial(make, source, env_kwargs=env_kwargs)
        self._given_maker = self.make
        self.spec = EnvSpec(self.outer.observation_space, self.outer.action_space, episode_limit(self.first))

    @property
    def name(self) -> str:
        inner = list(layers(self.first))[-1]
        return getattr(getattr(inner, "spec", None), "id", None) or type(inner).__name__

    def maker_for_workers(self) -> Callable[[], gymnasium.Env]:
        """In another process, an env may stand alone though a second one cannot in this one."""
        if not self.is_users and self._given_maker:
            return self._given_maker
        if self.make is None:
            self.another()
        return self.make or Copier(next(layers(self._made)), self._length)

    @functools.cached_property
    def trace(self) -> np.ndarray:
        """What the first steps of one seeded episode gave."""
        return trace(self.outer)

    def repeats(self) -> bool:
        return all(agree(trace(self.outer), self.trace) for _ in range(_REPEATS))

    def own(self, env: gymnasium.Env) -> gymnasium.Env:
        self._ours.append(env)
        return env

    def another(self) -> gymnasium.Env | None:
        """One more env like `first` that leaves it alone, or None if there can be none."""
        if self.make is None:
            return None if self.vector else self._copy()
        try:
            env = self.make()
        except Exception as error:  # As the driver of a robot does.
            return self._fail(f"A second one cannot be made ({error}).")
        if env.unwrapped is self.first.unwrapped:  # As from `lambda: env`.
            if not self.vector:
                self._ours, self.is_users, self.make = (
                    [each for each in self._ours if each is not self.first],
                    True,
                    None,
                )
            return None if self.vector else self._copy()
        if not self._is_proven and self.is_moved_by(env):
            self._ours += [] if self.is_users else [env]  # Closing it would close the user's too.
            return self._fail(SHARED)
        self._is_proven = True
        return env if isinstance(self.make, Copier) and not self.make.rebuilds else self.own(env)

    def idle(self, env: gymnasium.Env) -> gymnasium.Env:
        """A stand-in for `env`, which is `first` or `outer`, that nothing steps: the one to score hindsight."""
        frozen, is_whole = snapshot(env)
        if not is_whole and env is self.first and not self.vector and (built := self.another()):
            trace(built)  # Its functions may need what `reset` and `step` set.
            reset_env(built, 0)
            return built
        if is_whole and not self.may_play and not isinstance(env, OneSlot):
            reset_env(frozen, 0)
        return frozen

    def is_moved_by(self, other: gymnasium.Env) -> bool:
        """Whether a reset of `other` disturbs an episode. Of an env that does not repeat, that cannot be told."""
        return self.may_play and self._is_disturbed(other) and self._is_disturbed(other) and self.repeats()

    def refuse_shared_slots(self) -> None:
        """The user's own vector env may hold handles on one simulator too."""
        inside = getattr(self.vector.unwrapped, "envs", []) if self.vector else []
        if len(inside) > 1:
            alone = trace(self.first)
            is_moved = not any(agree(alone, trace(self.first, inside[1])) for _ in range(2))
            if is_moved and all(agree(alone, trace(self.first)) for _ in range(_REPEATS)):
                raise UsageError(f"The envs in this vector env cannot run side by side. {SHARED} Use one alone.")

    def _is_disturbed(self, other: gymnasium.Env) -> bool:
        expected = self.trace
        try:
            return not agree(trace(self.outer, meanwhile=other), expected)
        except Exception:  # A device may be claimed only by the first reset.
            return True

    def _copy(self) -> gymnasium.Env | None:
        """A deep copy or, failing that, one rebuilt from the spec; but only if it plays like the original."""
        made = next(layers(self._made))
        if self._is_proven:
            return None
        self._is_proven = True
        for rebuilds in (False, True) if made.spec else (False,):
            try:
                copier = Copier(made, self._length, rebuilds=rebuilds)
                env, is_plain = copier.attempt()
                is_trusted = is_plain and not self.may_play
                is_same = is_trusted or agree(trace(env), self.trace)
                is_apart = is_trusted or not self._is_disturbed(env)
            except Exception as error:  # Locks, sockets and simulators refuse, each in its own way.
                self.obstacle = f"It cannot be copied ({error})."
                continue
            if (is_same and is_apart) or (is_plain and not self.repeats()):
                self.make = copier
                return self.own(env) if rebuilds else env
            self.obstacle = SHARED if is_same else "A copy of it plays otherwise under the same seed."
        return None

    def _fail(self, obstacle: str) -> gymnasium.Env | None:
        self.obstacle, self.make, self._is_proven = obstacle, None, True
        return None

    def _single_of(self, vector: VectorEnv) -> gymnasium.Env:
        makers = getattr(vector.unwrapped, "env_fns", None)
        if not makers:
            return OneSlot(vector)
        if not any(isinstance(layer, VectorObservationWrapper | VectorActionWrapper) for layer in layers(vector)):
            self.make = functools.partial(make_env, makers[0])
        inside = getattr(vector.unwrapped, "envs", None)
        return make_env(inside[0]) if inside else self.own(make_env(makers[0]))

    def _close(self) -> None:
        with ExitStack() as stack:
            for env in self._ours:
                stack.callback(env.close)


class OneSlot(VectorView):
    """The first env of a vector env, as it shows through the vector's wrappers. The others get the same actions."""

    def __init__(self, vector: VectorEnv, single: gymnasium.Env | None = None) -> None:
        self.env = vector
        self.observation_space = vector.single_observation_space
        self.action_space = bounded_actions(vector, single)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> Reset:
        result = reset_vector(self.env, seed)[0]
        return result.observation, result.info

    def step(self, action: object) -> Step:
        count, mode = self.env.num_envs, autoreset_mode(self.env)
        actions = map_leaves(lambda leaf: np.stack([leaf] * count), action)
        results = step_vector(self.env, actions)
        if mode is AutoresetMode.DISABLED and (ended := [slot for slot in range(count) if results[slot].ended]):
            reset_vector(self.env, None, ended)
        return (part_final(results[0])[0] if mode is AutoresetMode.SAME_STEP and results[0].ended else results[0])[:5]


def trace(env: gymnasium.Env, meanwhile: gymnasium.Env | None = None) -> np.ndarray:
    """A weighted sum of each column in the first rows of a seeded episode. `meanwhile` is reset after one step."""
    reader, actions = RowReader(env.observation_space), copy.deepcopy(env.action_space)
    actions.seed(0)
    rows = [reader.read(reset_env(env, 0), "The env", 0)]
    while len(rows) <= TRACE_STEPS and not rows[-1]["is_last"]:
        if meanwhile is not None and len(rows) == 2:
            # Envs that share no more than the global generators can run side by side.
            python_state, numpy_state = random.getstate(), np.random.get_state()
            reset_env(meanwhile, 1)
            random.setstate(python_state)
            np.random.set_state(numpy_state)
        rows.append(reader.read(step_env(env, actions.sample()), "The env", len(rows)))
    return np.array([np.ravel(value) @ (2 + np.cos(np.arange(value.size))) for row in rows for value in row.values()])


def agree(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two traces are equal, but for what a simulator's solver remembers."""
    return first.shape == second.shape and np.allclose(first, second, rtol=1e-5, atol=1e-4)
