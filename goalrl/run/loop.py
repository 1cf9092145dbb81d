"""The one training loop. It knows agents, buffers and loggers only by their protocols."""

import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import Any

from goalrl.run.args import LoopArgs, as_loop_args
from goalrl.run.checkpoints import RunFolder, read_agent
from goalrl.run.learner import Learner
from goalrl.run.local_driver import LocalDriver
from goalrl.run.protocols import Agent, Driver, Logger, Replay, Resumable
from goalrl.run.ray_driver import RayDriver
from goalrl.run.state import LoopState
from goalrl.run.timing import Interrupts, Timer, is_time_to_save


def train_loop(
    make_agent: Callable[[], Agent],
    make_replay: Callable[[], Replay],
    make_env: Callable[[int], Any],
    make_logger: Callable[[], Logger],
    args: Any,
) -> LoopState:
    """Train until the run has taken `args.steps` env steps, resuming from `args.logdir` if it holds the run.

    `make_env(index)` gives a gymnasium env or vector env. `args` is a `LoopArgs`, or any object with some of
    its attributes. Ctrl-C saves and then raises KeyboardInterrupt; other exceptions do not save.
    """
    args = as_loop_args(args)
    folder = RunFolder(args) if args.logdir else None
    state = LoopState(agent=make_agent(), replay=make_replay())
    learner = Learner(state, args)
    with ExitStack() as stack:
        driver = stack.enter_context(closing(_make_driver(state.agent, make_agent, make_env, args)))
        if folder:
            stack.enter_context(folder.locked())
        resumed = folder is not None and folder.resume(learner.load)
        if args.from_checkpoint and not resumed:
            state.agent.load(read_agent(args.from_checkpoint))
        first_step = state.steps
        if first_step < args.steps:
            driver.start(first_step, learner.episodes.begun)

        # Nothing above has written anything, so a run that was refused leaves no trace.
        if folder:
            folder.accept()
            if not resumed:
                folder.save(first_step, learner.save())
        logger = state._logger = stack.enter_context(closing(make_logger()))
        stack.callback(setattr, state, "_logger", None)
        if isinstance(logger, Resumable):
            logger.start(first_step)

        with state._interrupts as interrupts:
            try:
                _run_rounds(state, learner, driver, folder, interrupts, args)
            except BaseException as error:
                if not interrupts.absorb(error):
                    raise
            # Saved first, so that a fault in a report or a logger cannot cost the run.
            if folder and state.steps > first_step:
                folder.save(state.steps, learner.save())
            learner.report()
            learner.log()
    return state


def _run_rounds(
    state: LoopState,
    learner: Learner,
    driver: Driver,
    folder: RunFolder | None,
    interrupts: Interrupts,
    args: LoopArgs,
) -> None:
    logs, reports, saves = Timer(args.log_every), Timer(args.report_every), Timer(args.save_every)
    clock = time.perf_counter()
    with ThreadPoolExecutor(1, "goalrl-updates") as helper:
        while state.steps < args.steps and not interrupts.count:
            steps_before = state.steps
            updates = learner.add(driver.act(state.steps, state.updates))

            # Stepping needs no agent and training no env, so doing both at once changes no result.
            if state.steps >= args.steps:
                learner.train(updates)
            elif args.overlap and updates:
                training = helper.submit(learner.train, updates)
                driver.advance()
                training.result()
            else:
                learner.train(updates)
                driver.advance()
            if state.steps == steps_before:
                continue

            state.seconds += time.perf_counter() - clock
            wishes_to_stop = [callback(state) for callback in args.callbacks]
            clock = time.perf_counter()
            if any(wishes_to_stop) or state.steps >= args.steps:
                return
            if clock >= reports.due:
                learner.report()
                reports.restart()
            if clock >= logs.due:
                learner.log()
                logs.restart()
            if folder and is_time_to_save(clock - saves.due, learner.episodes):
                try:
                    folder.save(state.steps, learner.save())
                except OSError as error:
                    message = f"Could not save ({error.strerror or 'disk full?'}). Training goes on, and the"
                    warnings.warn(f"{message} previous checkpoint in {args.logdir} stands.", stacklevel=1)
                saves.restart()


def _make_driver(
    agent: Agent, make_agent: Callable[[], Agent], make_env: Callable[[int], Any], args: LoopArgs
) -> Driver:
    if args.workers:
        return RayDriver(agent, make_agent, make_env, args)
    return LocalDriver(agent, make_env, envs=args.envs, seed=args.seed, close_envs=args.close_envs)
