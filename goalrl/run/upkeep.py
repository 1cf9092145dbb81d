"""What happens between rounds: callbacks, reports, logs and saves, each when it is due."""

import contextlib
import time

from goalrl.rows import State
from goalrl.run.args import LoopArgs
from goalrl.run.checkpoints import RunFolder, read_agent
from goalrl.run.guard import Faults
from goalrl.run.soundness import DIVERGED, DivergedError
from goalrl.run.state import LoopState
from goalrl.run.timing import Timer, is_time_to_save
from goalrl.run.trainer import Trainer

_CHECK_SECONDS = 1.0


class Upkeep:
    """Looks after a run from its resume to its last save. `exploration` holds each worker's latest state."""

    def __init__(self, state: LoopState, trainer: Trainer, folder: RunFolder | None, args: LoopArgs) -> None:
        self._state, self._trainer, self._folder, self._args = state, trainer, folder, args
        self._faults = Faults(OSError)
        self._resumed = False
        self.exploration: dict[int, State] = {}

    def resume(self) -> None:
        """Load the run's newest checkpoint, or else the agent that it starts from. Writes nothing."""
        if self._folder and (saved := self._folder.resume(self._args.steps)) is not None:
            self._resumed = True
            self._trainer.load(saved)
            self.exploration.update({int(worker): part for worker, part in saved.get("exploration", {}).items()})
        elif self._args.from_checkpoint:
            self._state.agent.load(read_agent(self._args.from_checkpoint))

    def accept(self) -> None:
        """Record the run, and give a new one its first checkpoint."""
        if self._folder:
            self._folder.accept()
            if self._resumed:
                self._note(self._folder)
            else:
                self._save(self._folder)

    def start(self) -> None:
        args = self._args
        self._first_step = self._seen_step = self._state.steps
        self._logs = Timer(None if args.log_every_steps else args.log_every)
        self._reports, self._saves = Timer(args.report_every), Timer(args.save_every)
        self._checks = Timer(_CHECK_SECONDS)
        self._clock = time.perf_counter()

    def after_round(self) -> bool:
        """Do what is due, if the round took a step. True if the run is to end."""
        state, args, folder = self._state, self._args, self._folder
        before, self._seen_step = self._seen_step, state.steps
        if state.steps == before:
            return False
        state.seconds += (counted := time.perf_counter()) - self._clock
        if (every := args.log_every_steps) and state.steps // every > before // every:
            self._log(overshoot=state.steps % every)
        wishes_to_stop = [callback(state) for callback in args.callbacks]
        now = time.perf_counter()
        self._clock = counted if args.realtime else now  # A robot goes on during callbacks.
        if any(wishes_to_stop) or state.steps >= args.steps or state.interrupted:
            return True
        if state._is_leaving and is_time_to_save(0.0, self._trainer.episodes):
            return True
        if before == self._first_step or now >= min(self._checks.due, self._logs.due):
            state._interrupts.hold()
            if folder:
                folder.check_place()
            self._checks.restart()
        if now >= self._reports.due:
            self._trainer.report()
            self._reports.restart()
        if now >= self._logs.due:
            self._log()
            self._logs.restart()
        if folder and is_time_to_save(now - self._saves.due, self._trainer.episodes):
            folder.check_place()
            outcome = f"Training goes on, and the previous checkpoint in {args.logdir} stands."
            with self._faults.survived("Could not save", outcome):
                self._save(folder)
            self._saves.restart()
        return False

    def finish(self) -> None:
        """Saves first, so that a fault in a report cannot cost the run."""
        state = self._state
        self._save_last()
        if self._folder and state.steps < self._args.steps and not (state.interrupted or state._is_leaving):
            self._folder.note(stopped=True)  # By a callback, so that a table counts it as finished.
        self._trainer.report()
        self._log()

    def rescue(self, cause: BaseException) -> None:
        """Save a run that `cause` has ended, if it is sound. A note on `cause` tells what was kept."""
        obstacle = None
        if isinstance(cause, DivergedError):
            obstacle = "the agent has diverged"
            self._state.log({DIVERGED: 1})
        elif not self._trainer.is_whole:
            obstacle = "an update was left half done"
        else:
            try:
                self._save_last()
            except Exception as error:
                if not isinstance(cause, Exception):  # An exit shows no note.
                    raise
                obstacle = f"{type(error).__name__}: {error}"
            with contextlib.suppress(Exception):  # They may well meet the same fault.
                self._trainer.report()
                self._log()
        if self._folder and (kept := self._folder.latest()):
            is_lost = obstacle and not self._folder.holds(self._state.steps)
            news = f"was not saved ({obstacle}). It can be resumed from" if is_lost else "is saved as"
            cause.add_note(f"The run {news} {kept}.")

    def _save_last(self) -> None:
        if (folder := self._folder) and self._state.steps > self._first_step:
            try:
                folder.check_place()
            finally:
                if not folder.holds(self._state.steps):
                    self._save(folder)

    def _log(self, overshoot: int = 0) -> None:
        """Several envs pass a round number by a few steps that differ with the seed. The log leaves those out."""
        self._state._overshoot = overshoot
        self._trainer.log()
        self._state._overshoot = 0

    def _save(self, folder: RunFolder) -> None:
        exploration = {str(worker): part for worker, part in self.exploration.items()}
        folder.save(self._state.steps, self._trainer.save() | ({"exploration": exploration} if exploration else {}))
        self._note(folder)

    def _note(self, folder: RunFolder) -> None:
        agent = self._state.agent
        folder.note(outcome=agent.run_outcome() if hasattr(agent, "run_outcome") else {})
