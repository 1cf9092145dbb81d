"""The one training loop. It knows agents, buffers and loggers only by their protocols."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from goalrl.run.args import LoopArgs, as_loop_args
from goalrl.run.checkpoints import RunFolder
from goalrl.run.guard import Faults, JoinedLogger, forgiving_streams
from goalrl.run.local_driver import LocalDriver, NoDriver
from goalrl.run.protocols import Agent, Driver, EnvMaker, Logger, Replay
from goalrl.run.ray.driver import RayDriver
from goalrl.run.realtime.driver import RealtimeDriver
from goalrl.run.state import LoopState
from goalrl.run.trainer import Trainer
from goalrl.run.upkeep import Upkeep


def train_loop(
    make_agent: Callable[[], Agent],
    make_replay: Callable[[], Replay],
    make_env: EnvMaker | None,
    make_logger: Callable[[], Logger],
    args: object,
) -> LoopState:
    """Train until the run has taken `args.steps` env steps, resuming from `args.logdir` if it holds the run.

    `make_env(index)` gives a gymnasium env or vector env. With None in its place, a step is one update on what the
    buffer holds. `args` is a `LoopArgs`, or any object with some of its attributes.

    Whatever ends the run early is raised after a save: an exception, KeyboardInterrupt for Ctrl-C, or SystemExit for a
    signal such as SIGTERM. Only an agent that is half updated or not finite is not saved.
    """
    args = as_loop_args(args)
    folder = RunFolder(args) if args.logdir else None
    state = LoopState(agent=make_agent(), replay=make_replay())
    trainer = Trainer(state, args)
    upkeep = Upkeep(state, trainer, folder, args)
    with forgiving_streams(), state._interrupts as interrupts, ExitStack() as stack:
        driver: Driver | RealtimeDriver
        if make_env is None:
            driver = NoDriver(state.agent)
        elif args.realtime:
            driver = RealtimeDriver(state, trainer, upkeep, make_env, args)
        elif args.workers:
            driver = RayDriver(state.agent, make_agent, make_env, args, upkeep.exploration)
        else:
            driver = LocalDriver(state.agent, make_env, envs=args.envs, seed=args.seed, close_envs=args.close_envs)
        stack.callback(_close, driver)
        if folder:
            stack.enter_context(folder.locked())
        upkeep.resume()
        if state.steps < args.steps:
            driver.start(state.steps, trainer.episodes.begun)

        # Nothing above has written anything, so a run that was refused leaves no trace.
        upkeep.accept()
        logger = state._logger = stack.enter_context(closing(JoinedLogger([make_logger()])))
        state._env_owners = [driver, *(each for each in args.callbacks if hasattr(each, "set_env_attr"))]
        stack.callback(vars(state).update, _logger=None, _env_owners=())
        numbers = {name: value for name, value in vars(args).items() if isinstance(value, int | float)}
        logger.set_run(Path(args.logdir).expanduser().absolute() if args.logdir else None, args.record or numbers)
        logger.start(state.steps)

        upkeep.start()
        interrupts.hold()
        try:
            if isinstance(driver, RealtimeDriver):
                driver.run()
            else:
                _run_rounds(state, trainer, driver, upkeep, args)
        except BaseException as error:
            if interrupts.is_aborted:
                raise
            # A signal often reaches the processes of envs and workers as well, so an error after one is its echo.
            cause = interrupts.pending or error
            upkeep.rescue(cause)
            if cause is error:
                raise
        else:
            upkeep.finish()
    return state


def _run_rounds(state: LoopState, trainer: Trainer, driver: Driver, upkeep: Upkeep, args: LoopArgs) -> None:
    while state.steps < args.steps and not state.interrupted:
        try:
            _round(state, trainer, driver, args)
        finally:
            trainer.wait()
        if upkeep.after_round():
            return


def _round(state: LoopState, trainer: Trainer, driver: Driver, args: LoopArgs) -> None:
    trainer.start_paused()
    round_ = driver.act(state.steps, state.updates)
    if isinstance(driver, NoDriver):
        trainer.train(1)
        state.steps += 1
        return
    trainer.start_held()
    updates = trainer.add(round_)
    if goes_on := state.steps < args.steps:
        state._interrupts.is_in_env = True
        try:
            driver.advance()
        finally:
            state._interrupts.is_in_env = False
    # Nothing is held across an episode's end, so that a run saved there resumes exactly.
    trainer.train(updates, hold_last=goes_on and not round_.ends_episode)


def _close(driver: Driver | RealtimeDriver) -> None:
    """Envs whose processes a signal has ended may fail to close, which must not hide why the run ended."""
    with Faults(Exception).survived("Could not close the envs", "The run is not affected."):
        driver.close()
