"""Decides which instances of a user's env exist, which may be stepped, and which are ours to close."""

import functools
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorActionWrapper, VectorEnv, VectorObservationWrapper

from goalrl.envs.instances.batched import as_vector
from goalrl.envs.instances.copies import Copier, snapshot
from goalrl.envs.instances.making import VectorView, bounded_actions, call_maker, episode_limit, layers, make_env
from goalrl.envs.instances.naming import Registry
from goalrl.envs.instances.traces import agree, disturbs, settled_trace, trace
from goalrl.envs.scoring import Functions, Scorer
from goalrl.envs.tasks.task import Reset, Step
from goalrl.errors import UsageError
from goalrl.goals.functions import Question
from goalrl.spaces.reading import reset_env
from goalrl.spaces.vectors import autoreset_mode, reset_vector, step_vector
from goalrl.spec import EnvSpec
from goalrl.trees import map_leaves

SHARED = "Two of them share a simulator: resetting one moves the other."


class Instances:
    """The instances of an id, an env, a vector env or a function that makes one. `stack` closes those made here.

    `first` is a single env. `outer` is what training sees: `first` again, or one slot of `vector`. Without
    `may_play`, an env is stepped here only where there would otherwise be no second one. One that `is_sole`, as a
    robot is, is neither stepped, nor copied, nor made again.
    """

    def __init__(
        self,
        source: object,
        stack: ExitStack,
        *,
        env_kwargs: Mapping[str, object] | None = None,
        max_episode_length: int | None = None,
        may_play: bool = True,
        is_sole: bool = False,
    ) -> None:
        self.may_play, self._is_sole, self._length = may_play and not is_sole, is_sole, max_episode_length
        self.obstacle = "This vector env does not say how to make one env like its own."
        """Why `another` last gave None."""
        self.is_users = not isinstance(source, str) and not callable(source)
        self.make: Callable[[], gymnasium.Env] | None = None
        """Builds one more, here or in a worker. Of an env that is already made, known once `another` gave one."""
        self._ours: list[gymnasium.Env | VectorEnv] = []
        self.is_doubtful = False
        """Whether a further env may share a simulator with `first`, for all that can be told."""
        self._is_proven = False
        stack.callback(self._close)
        self._made: Any = call_maker(source, env_kwargs) if callable(source) else source
        self.vector = as_vector(self._made)
        self.make_vector = None if self.is_users or not self.vector else functools.partial(_vector, source, env_kwargs)
        """Builds another vector env, here or in a worker."""
        if self.vector is not None:
            self._ours += [] if self.is_users else [self.vector]
            if is_sole:
                raise UsageError("realtime drives one env, not a vector env. Give the env itself.")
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

    def maker_for_workers(self) -> Callable[[], gymnasium.Env | VectorEnv]:
        """In another process, an env may stand alone though a second one cannot in this one."""
        if self.make_vector:
            return functools.partial(_make_elsewhere, Registry(), self.make_vector)
        if not self.is_users and self._given_maker:
            return functools.partial(_make_elsewhere, Registry(), self._given_maker)
        if self.make is None:
            self.another()
        return self.make or Copier(next(layers(self._made)), self._length)

    @functools.cached_property
    def trace(self) -> np.ndarray:
        """What the first steps of one seeded episode gave."""
        return trace(self.outer)

    def own(self, env: gymnasium.Env) -> gymnasium.Env:
        self._ours.append(env.env if isinstance(env, OneSlot) else env)
        return env

    def another(self) -> gymnasium.Env | None:
        """One more env like `first` that leaves it alone, or None if there can be none."""
        if self.make is None:
            return self._another_vector() if self.vector else self._copy()
        try:
            env = self.make()
        except Exception as error:  # As the driver of a robot does.
            return self._fail(f"A second one cannot be made ({error}).")
        if env.unwrapped is self.first.unwrapped:  # As from `lambda: env`.
            if self.vector:
                return None
            self._ours = [each for each in self._ours if each is not self.first]
            self.is_users, self.make = True, None
            return self._copy()
        if not self._is_proven and self.is_moved_by(env):
            self._ours += [] if self.is_users else [env]  # Closing it would close the user's too.
            return self._fail(SHARED)
        self._is_proven = True
        return env if isinstance(self.make, Copier) and not self.make.rebuilds else self.own(env)

    def scorer(self, env: gymnasium.Env, functions: Functions, example: Question | None) -> Scorer:
        """The goal functions of `env`, which is `first` or `outer`, on a stand-in that nothing steps.

        That is a snapshot, unless the functions need a handle that it shares and another env can be had.
        """
        if self._is_sole:
            return Scorer(env, None, *functions)
        frozen, handles = snapshot(env)
        scorer = Scorer(env, frozen, *functions)
        if example:
            scorer.pose(*example)
        elif not handles and not isinstance(env, OneSlot):
            reset_env(frozen, 0)  # The functions may need what it sets.
        if not handles:
            return scorer
        # Left in, they would keep a buffer from being pickled, or let its unpickled twin close the simulator.
        if example and scorer.can_use(bare := snapshot(env, without=handles)[0]):
            return scorer.on(bare)
        if self.vector or (built := self.another()) is None:
            return scorer if example else Scorer(env, None, *functions)
        trace(built)
        reset_env(built, 0)
        return scorer.on(built)

    def is_moved_by(self, other: gymnasium.Env) -> bool:
        is_same = isinstance(other, OneSlot) and list(layers(other))[-1] is list(layers(self.outer))[-1]
        return is_same or (self.may_play and self._is_disturbed(other))

    def _is_disturbed(self, other: gymnasium.Env) -> bool:
        verdict = disturbs(other, self.outer, self.trace)
        self.is_doubtful |= verdict is None
        return bool(verdict)

    def refuse_shared_slots(self) -> None:
        """The user's own vector env may hold handles on one simulator too."""
        inside = getattr(self.vector.unwrapped, "envs", []) if self.vector else []
        if len(inside) > 1 and disturbs(inside[1], self.first, trace(self.first)):
            raise UsageError(f"The envs in this vector env cannot run side by side. {SHARED} Use one alone.")

    def _another_vector(self) -> gymnasium.Env | None:
        if self.make_vector is None:
            return None
        try:
            slot = OneSlot(self.make_vector(), evaluated=True)
        except Exception as error:
            return self._fail(f"A second one cannot be made ({error}).")
        if self.is_moved_by(slot):
            return self._fail(SHARED)
        return self.own(slot)

    def _copy(self) -> gymnasium.Env | None:
        """A deep copy or, failing that, one rebuilt from the spec; but only if it plays like the original."""
        made = next(layers(self._made))
        if self._is_proven:
            return None
        self._is_proven = True
        # A deep copy that holds a handle is the last resort, since it seldom stands alone.
        for rebuilds, may_hold in ((False, False), (True, True), (False, True)) if made.spec else ((False, True),):
            try:
                copier = Copier(made, self._length, rebuilds=rebuilds)
                env, is_plain = copier.attempt()
                if not is_plain and not may_hold:
                    continue
                obstacle = self._flaw(env, is_plain) if self.may_play or not is_plain else None
            except Exception as error:  # Locks, sockets and simulators refuse, each in its own way.
                obstacle = f"It cannot be copied ({error})."
            if obstacle is None:
                self.make = copier
                return self.own(env) if rebuilds else env
            self.obstacle = obstacle
        return None

    def _flaw(self, twin: gymnasium.Env, is_plain: bool) -> str | None:
        """Why a copy cannot stand beside the original. Where that cannot be told, only a plain one is trusted."""
        if not agree(trace(twin), self.trace, loosely=not is_plain):
            settled = settled_trace(self.outer)
            if settled is None:
                self.is_doubtful = True
                return None if is_plain else "It does not repeat under a seed, so no copy can be shown to be like it."
            if not agree(trace(twin), settled):
                return "A copy of it plays otherwise under the same seed."
        return SHARED if self._is_disturbed(twin) else None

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


def _vector(maker: Any, env_kwargs: Mapping[str, object] | None) -> VectorEnv:
    if (vector := as_vector(call_maker(maker, env_kwargs))) is None:
        raise UsageError("The function that made a vector env has now made something else.")
    return vector


def _make_elsewhere(registry: Registry, make: Callable[[], gymnasium.Env | VectorEnv]) -> gymnasium.Env | VectorEnv:
    registry.install()
    return make()


class OneSlot(VectorView):
    """One env of a vector env, as it shows through the vector's wrappers. The others get the same actions.

    Where an ending's observation is lost, the one before stands in. So that the two agree, its reward and info do too,
    unless the slot is `evaluated`.
    """

    def __init__(
        self, vector: VectorEnv, single: gymnasium.Env | None = None, *, slot: int = 0, evaluated: bool = False
    ) -> None:
        self.env, self._slot, self._evaluated = vector, slot, evaluated
        self.observation_space = vector.single_observation_space
        self.action_space = bounded_actions(vector, single)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> Reset:
        self._mode = autoreset_mode(self.env)
        self._all = reset_vector(self.env, seed, options=options)
        self._last = self._all.single(self.observation_space, self._slot)
        return self._last.observation, self._last.info

    def step(self, action: object) -> Step:
        before, slot, last = self._all, self._slot, self._last
        self._all = step_vector(self.env, map_leaves(lambda leaf: np.repeat([leaf], self.env.num_envs, 0), action))
        result, ended = self._all.single(self.observation_space, slot), self._all.ended
        if self._mode is AutoresetMode.DISABLED and ended.any():
            reset_vector(self.env, None, ended)
        if self._mode is AutoresetMode.SAME_STEP and result.ended:
            endings, is_known, _ = self._all.parted(before.observation)
            result = endings.single(self.observation_space, rank := int(ended[:slot].sum()))
            if not is_known[rank] and not self._evaluated:
                result = last._replace(truncated=True)
        self._last = result
        return result[:5]
