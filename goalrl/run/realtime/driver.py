"""Learning on a thread of its own, in the time that acting leaves."""

import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import cast

import numpy as np
from gymnasium.vector import VectorEnv

from goalrl.errors import UsageError
from goalrl.run.args import LoopArgs
from goalrl.run.local_driver import LocalDriver
from goalrl.run.protocols import Agent, EnvMaker, Round
from goalrl.run.realtime.acting import UNWRITTEN, Acting, Ending
from goalrl.run.realtime.interpreter import prompt_interpreter
from goalrl.run.realtime.protocols import Concurrent
from goalrl.run.state import LoopState
from goalrl.run.trainer import Trainer
from goalrl.run.upkeep import Upkeep
from goalrl.spaces.infos import Infos
from goalrl.stored.journal import read_episodes

_OFFER_SECONDS, _OFFER_SHARE = 0.1, 0.05
"""Weights go to the actor this often, unless that would take more than this share of the learner's time."""


class RealtimeDriver:
    """Runs the rounds of a real-time run. The env stays on the caller's thread, as the handles of hardware may need.

    All that can take long has another: the buffer, updates, callbacks, loggers and checkpoints.
    """

    def __init__(self, state: LoopState, trainer: Trainer, upkeep: Upkeep, make_env: EnvMaker, args: LoopArgs) -> None:
        if not isinstance(state.agent, Concurrent):
            raise UsageError(f"realtime needs one of goalrl's off-policy agents, not a {type(state.agent).__name__}.")
        self._state, self._trainer, self._upkeep, self._args = state, trainer, upkeep, args
        self._agent, self._env = state.agent, make_env(0)
        if isinstance(self._env, VectorEnv):
            raise UsageError("realtime drives one env, not a vector env.")
        self._logdir = Path(args.logdir).expanduser().absolute() if args.logdir else None
        self._owed, self._offer_due = 0, 0.0

    def start(self, step: int, episodes: object) -> None:
        """Prepares to act. The env is not touched until all else is ready, so that it never waits after a reset."""
        self._actor = self._agent.live_actor()
        driver = LocalDriver(cast(Agent, self._actor), lambda _: self._env, envs=1, seed=self._args.seed)
        self._acting = Acting(self._actor, driver, self._logdir)
        self._trainer.gauges.append(self._acting.pace)

    def set_env_attr(self, name: str, value: object) -> None:
        self._acting.set_env_attr(name, value)

    def close(self) -> None:
        if self._args.close_envs:
            self._env.close()

    def run(self) -> None:
        state, total = self._state, self._args.steps
        self._catch_up()
        if state.steps >= total or state.interrupted:
            return
        self._actor.offer_weights()
        start = state.steps, dict(self._trainer.episodes.begun), state._interrupts
        with prompt_interpreter(), ThreadPoolExecutor(1, "goalrl-learner") as pool:
            learning = pool.submit(self._learn)
            try:
                self._acting.play(*start, lambda steps: steps >= total or state.interrupted or learning.done())
            finally:
                self._acting.wait_for(learning)
                while not self._acting.outbox.empty():
                    self._take_in()

    def _catch_up(self) -> None:
        """Store the steps that are on disk, and not in the checkpoint."""
        state = self._state
        for first, entries in read_episodes(self._logdir, state.steps) if self._logdir else ():
            state.steps, entries[0].row["is_first"] = first, np.array(True)
            try:
                for row, info in entries:
                    rows = {key: np.array([value]) for key, value in row.items()}
                    self._owed += self._trainer.add(Round(rows, np.zeros(1, np.intp), Infos.listed([dict(info)])))
            except UsageError as error:  # It stopped the run then, and must not stop every resume.
                warnings.warn(f"The episode on disk is used up to step {state.steps:,}. {error}", stacklevel=1)
                state.steps = first + len(entries) - 1

    def _learn(self) -> None:
        trainer, outbox = self._trainer, self._acting.outbox
        while self._take_in() and not self._upkeep.after_round():
            self._agent.set_step(self._state.steps)
            try:
                # One update in any case, so that slow callbacks cannot starve the learner.
                for done in range(self._owed):
                    if done and not outbox.empty():
                        break
                    trainer.train(1, hold_last=self._owed > 1)
                    self._owed -= 1
            finally:
                trainer.wait()
            if (now := time.perf_counter()) >= self._offer_due:
                began = time.thread_time()
                self._actor.offer_weights()
                self._offer_due = now + max(_OFFER_SECONDS, (time.thread_time() - began) / _OFFER_SHARE)

    def _take_in(self) -> bool:
        """Wait for news, and store what has come, up to the end of an episode. False once acting is over."""
        outbox = self._acting.outbox
        while (news := outbox.get()) is not None:
            if isinstance(news, Ending):
                self._agent.load_exploration(news.exploration)
                with self._acting.faults.survived(*UNWRITTEN):
                    if news.file:
                        news.file.sync()
                return True
            self._owed += self._trainer.add(news)
            if outbox.empty():
                return True
        return False
