"""The learning half of a round: stores rows, keeps the ratio of updates to steps, and sums up."""

from collections.abc import Callable

import numpy as np

from goalrl.rows import Batch, State, add_singly
from goalrl.run.args import LoopArgs
from goalrl.run.logging.metrics import Averages, EpisodeTracker, prefixed
from goalrl.run.protocols import Measured, Metrics, Pausing, Round, Split
from goalrl.run.sampling import Sampler
from goalrl.run.soundness import check_losses
from goalrl.run.state import LoopState

_MOST_UNREAD = 100


class Trainer:
    """Feeds the buffer and trains the agent of `state`, and keeps its counts.

    A `Split` agent's last update of a round is prepared and *held*. It runs while the next actions are chosen,
    their rows are stored, the envs step and the next batch is prepared. It changes no weight until those actions are
    chosen: if the agent is not `Pausing`, it does not even start before.
    """

    def __init__(self, state: LoopState, args: LoopArgs) -> None:
        self._state = state
        self._args = args
        self._averages = Averages()
        self.episodes = EpisodeTracker(self._averages)
        self.gauges: list[Measured] = []
        """Whatever else has figures for the log."""
        self._add_round = getattr(type(state.replay), "add_round", lambda own, *parts: add_singly(own.add, *parts))
        self._rows_owed = 0.0
        self._train_carry = state.agent.init_train(args.batch_size)
        self._report_carry = state.agent.init_report(args.batch_size)
        self._latest_batch: Batch | None = None
        self._logged = (0, 0.0)
        self._rows_in_a_batch = args.batch_size * args.batch_length
        self._rows_for_a_step = args.train_ratio
        if args.updates_per_step is not None:
            self._rows_for_a_step = args.updates_per_step * self._rows_in_a_batch
        agent = state.agent
        self._split = agent if isinstance(agent, Split) and agent.can_split_training else None
        self._pausing = agent if isinstance(agent, Pausing) else None
        self._sampler = Sampler(
            state.replay,
            args.batch_size,
            may_draw_ahead=self._split is not None,
            without=getattr(agent, "unsampled", ()),
        )
        self._held: tuple[Batch, object] | None = None
        self._running: tuple[Batch, Callable[[], tuple[Batch, Metrics]]] | None = None
        self._resume: Callable[[], None] | None = None
        self._unread: list[Metrics] = []
        """Reading a metric would wait for a GPU."""
        self._due = 0
        self.is_whole = True
        """False once an update has failed, which may have changed some weights and not others."""

    def add(self, round_: Round) -> int:
        """Store a round's rows. Gives the number of updates that are due."""
        state, args = self._state, self._args
        before = state.steps
        if round_:
            self._add_round(state.replay, round_.rows, round_.envs, round_.infos)
            state.steps += self.episodes.add(round_)
        if state.steps < args.warmup_steps or not state.replay.ready(args.batch_size):
            return 0
        if self._rows_for_a_step is None:
            # More than a queue can give, yet finite for a buffer that stays ready.
            return len(round_)
        self._rows_owed += (state.steps - max(before, args.warmup_steps)) * self._rows_for_a_step
        updates, self._rows_owed = divmod(self._rows_owed, self._rows_in_a_batch)
        self._due = int(updates)
        return self._due

    def train(self, updates: int, *, hold_last: bool = False) -> None:
        """Make that many updates, or fewer if the buffer runs dry."""
        state, batch_size = self._state, self._args.batch_size
        for update in range(updates):
            if update and not state.replay.ready(batch_size):
                break
            self.start_held()
            batch = self._latest_batch = self._sampler.next()
            if self._split:
                self._held = batch, self._split.prepare_update(batch)
            else:
                self.is_whole = False
                self._train_carry, outs, metrics = state.agent.train(self._train_carry, batch)
                self._take_in(metrics)
                self._count(batch, outs)
            self._due = min(self._due, updates - update - 1)
        self._due = 0
        if not hold_last:
            self.start_held()
            if len(self.episodes.begun) == 1:  # Only then can a run resume exactly.
                self._sampler.forget()

    def start_paused(self) -> None:
        """Begin the held update, if the agent can act meanwhile. `start_held` lets it go on."""
        if self._held and self._pausing and self._pausing.can_pause_updates:
            self.wait()
            (batch, prepared), self._held = self._held, None
            self.is_whole = False
            self._resume, result = self._pausing.start_paused(prepared)
            self._running = batch, result

    def start_held(self) -> None:
        if self._resume:
            (resume, running), self._resume, self._running = (self._resume, self._running), None, None
            resume()  # If this fails, there is nothing to wait for.
            self._running = running
        if self._held and self._split:
            self.wait()
            (batch, prepared), self._held = self._held, None
            self.is_whole = False
            self._running = batch, self._split.start_update(prepared)

    def wait(self) -> None:
        """Afterwards nothing is running, and anyone may touch the agent."""
        if self._running:
            (batch, result), self._running, self._resume = self._running, None, None
            outs, metrics = result()
            self._unread.append(metrics)
            is_at_hand = isinstance(next(iter(metrics.values()), 0.0), float | np.ndarray | np.generic)
            if is_at_hand or len(self._unread) >= _MOST_UNREAD:
                self._read_metrics()
            self._count(batch, outs)

    def _count(self, batch: Batch, outs: Batch) -> None:
        if "priority" in outs:
            self._state.replay.update(batch["stepid"], outs["priority"])
        self._state.updates += 1
        self.is_whole = True

    def _read_metrics(self) -> None:
        for metrics in self._unread:
            self._take_in({name: float(value) for name, value in metrics.items()})  # type: ignore[arg-type]
        self._unread.clear()

    def _take_in(self, metrics: Metrics) -> None:
        check_losses(metrics, self._state.steps)
        self._averages.add(metrics, "train/")

    def report(self) -> None:
        # A fresh sample would draw on the buffer's generator, and let the clock change what is learned.
        if self._latest_batch is not None:
            self._report_carry, metrics = self._state.agent.report(self._report_carry, self._latest_batch)
            if metrics:
                self._state.log(prefixed("report/", metrics))

    def log(self) -> None:
        """Write the figures since the last call, unless no step was taken."""
        state = self._state
        steps, seconds = state.steps - self._logged[0], state.seconds - self._logged[1]
        if not steps:
            return
        self._logged = (state.steps, state.seconds)
        self._read_metrics()
        metrics: dict[str, object] = self._averages.pop()
        if isinstance(state.replay, Measured):
            metrics |= prefixed("replay/", state.replay.metrics())
        for gauge in self.gauges:
            metrics |= gauge.metrics()
        seconds = max(seconds, 1e-9)
        for worker, count in self.episodes.worker_steps.items():
            metrics[f"worker/{worker}/steps_per_second"] = count / seconds
        self.episodes.worker_steps.clear()
        metrics["time/updates"] = state.updates
        metrics["time/seconds"] = state.seconds
        metrics["time/steps_per_second"] = steps / seconds
        state.log(metrics)

    def save(self) -> State:
        """All that a checkpoint holds. Updates that were due and not made are owed."""
        state = self._state
        self._read_metrics()
        loop = {
            "steps": state.steps,
            "updates": state.updates,
            "seconds": state.seconds,
            "rows_owed": float(self._rows_owed + self._rows_in_a_batch * (self._due + bool(self._held))),
            "episodes": {str(env): count for env, count in self.episodes.begun.items()},
        }
        if state.steps and not self.episodes.begun:  # Without envs there is no episode's end to forget batches at.
            loop["sampler"] = self._sampler.save()
        return {"loop": loop, "agent": state.save_agent(), "replay": state.replay.save()}

    def load(self, saved: State) -> None:
        state, loop = self._state, saved["loop"]
        state.agent.load(saved["agent"])
        state._weights.check(state.agent, saved["agent"], loop["steps"])
        state.replay.load(saved["replay"])
        state.steps, state.updates, state.seconds = loop["steps"], loop["updates"], loop["seconds"]
        self._rows_owed = loop["rows_owed"]
        if "sampler" in loop:
            self._sampler.load(loop["sampler"])
        self.episodes.begun.update({int(env): count for env, count in loop["episodes"].items()})
        self._logged = (state.steps, state.seconds)
