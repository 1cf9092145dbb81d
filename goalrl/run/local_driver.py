"""Collects rows in this process."""

from collections.abc import Mapping

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from goalrl.errors import UsageError
from goalrl.rows import Batch
from goalrl.run.layout import EnvColumns, split_logs
from goalrl.run.protocols import NO_ROUND, Agent, Correctable, EnvMaker, Round, Scheduled
from goalrl.run.stepping import EnvList, ResetSeeds, Vectorised, set_attribute
from goalrl.spaces.takeovers import TAKEOVER, read_takeover


class LocalDriver:
    """Acts in `envs` envs, or in the vector env that the first call of `make_env` gives.

    `worker` is this driver's number among several of equal size. It shifts the envs' indices.
    """

    def __init__(
        self,
        agent: Agent,
        make_env: EnvMaker,
        *,
        envs: int,
        seed: int,
        close_envs: bool = True,
        worker: int = 0,
    ) -> None:
        self._agent = agent
        self._set_step = agent.set_step if isinstance(agent, Scheduled) else None
        self._seed = seed
        self._close_envs = close_envs
        first = make_env(worker * envs)
        self._envs: list = [first]
        count = first.num_envs if isinstance(first, VectorEnv) else envs
        self._indices = range(worker * count, (worker + 1) * count)
        try:
            self._columns = EnvColumns(first)
            if not isinstance(first, VectorEnv):
                for index in self._indices[1:]:
                    self._add_env(make_env(index), index)
        except BaseException:
            self.close()
            raise
        self._action_space = first.single_action_space if isinstance(first, VectorEnv) else first.action_space
        self._logs_takeovers = False
        self._actions: Batch = {}
        self._outputs: Batch = {}

    def start(self, step: int, episodes: Mapping[int, int]) -> None:
        seeds = ResetSeeds(self._seed, self._indices, episodes)
        first = self._envs[0]
        self._stepper: Vectorised | EnvList
        if isinstance(first, VectorEnv):
            self._stepper = Vectorised(first, self._columns, seeds)
        else:
            self._stepper = EnvList(self._envs, self._columns, seeds)
        self._carry = self._agent.init_policy(len(self._indices))

    def act(self, step: int, updates: int = 0) -> Round:
        if endings := self._stepper.pop_endings(step):
            return self._pass_over(endings)
        return self._choose(self._stepper.observe(step), step)

    def advance(self) -> None:
        if self._actions:
            self._stepper.step(self._actions)
            self._actions = {}

    def set_env_attr(self, name: str, value: object) -> None:
        """Set an attribute of every env, on the outermost layer that has it."""
        for env in self._envs:
            if not set_attribute(env, name, value):
                raise UsageError(f"Neither the env nor its wrappers have an attribute {name!r} to set.")

    def close(self) -> None:
        while self._close_envs and self._envs:
            self._envs.pop().close()

    def _add_env(self, env: gymnasium.Env | VectorEnv, index: int) -> None:
        if any(env is other for other in self._envs):
            raise UsageError("make_env gave the same env twice. It must build a new one for each index.")
        self._envs.append(env)
        first = self._envs[0]
        if env.observation_space != first.observation_space or env.action_space != first.action_space:
            raise UsageError(f"Env {index} has other spaces than the first. All envs of a run must agree.")

    def _choose(self, round_: Round, step: int) -> Round:
        """Add the policy's actions and extras."""
        if self._set_step:
            self._set_step(step)
        self._follow_takeovers(round_)
        observed = {key: column.copy() for key, column in round_.rows.items()}  # A policy may work in place.
        self._carry, actions, extras = self._agent.policy(self._carry, observed, mode="train")
        self._outputs = self._actions = self._columns.check_actions(actions, len(round_), step)
        if extras:
            stored, logs = split_logs({key: np.array(column) for key, column in extras.items()})
            if clashes := stored.keys() & {*round_.rows, *self._actions}:
                raise UsageError(f"The policy's extras {sorted(clashes)} would replace columns. Rename them.")
            self._outputs = {**self._actions, **stored}
            round_.logs |= {key: column if column.ndim else column.repeat(len(round_)) for key, column in logs.items()}
        round_.rows |= self._outputs
        return round_

    def _follow_takeovers(self, round_: Round) -> None:
        """The buffer reads them for itself. Their share of the steps is logged from the first one on."""
        has_any = round_.infos.has(TAKEOVER)
        self._logs_takeovers |= has_any
        if not self._logs_takeovers:
            return
        is_step, is_taken = ~round_.rows["is_first"], np.zeros(len(round_))
        for slot in np.flatnonzero(is_step).tolist() if has_any else ():
            if action := read_takeover(self._action_space, round_.infos[slot]):
                is_taken[slot] = True
                if isinstance(self._agent, Correctable):
                    self._carry = self._agent.correct(self._carry, slot, action)
        if is_step.any():
            round_.logs |= {"episode/takeover_share": is_taken[is_step]}

    def _pass_over(self, endings: Round) -> Round:
        """Last rows that get no turn at the policy, since their envs have been reset already."""
        for key, column in self._outputs.items():
            blank = getattr(self._columns.act_space.get(key), "start", 0)  # Zero may be no action of a Discrete space.
            endings.rows[key] = np.full((len(endings), *column.shape[1:]), blank, column.dtype)
        return endings


class NoDriver:
    """Stands in where there is no env. It only keeps the agent's clock."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent if isinstance(agent, Scheduled) else None

    def start(self, step: int, episodes: Mapping[int, int]) -> None:
        pass

    def act(self, step: int, updates: int = 0) -> Round:
        if self._agent:
            self._agent.set_step(step)
        return NO_ROUND

    def advance(self) -> None:
        pass

    def set_env_attr(self, name: str, value: object) -> None:
        pass

    def close(self) -> None:
        pass
