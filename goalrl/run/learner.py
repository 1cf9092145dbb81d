"""The learning half of a round: stores rows, keeps the ratio of updates to steps, and sums up."""

from typing import Any

from goalrl.rows import Batch, State
from goalrl.run.args import LoopArgs
from goalrl.run.metrics import Averages, EpisodeTracker, prefixed
from goalrl.run.protocols import Arrival, Measured
from goalrl.run.state import LoopState


class Learner:
    """Feeds the buffer and trains the agent of `state`, and keeps its counts."""

    def __init__(self, state: LoopState, args: LoopArgs) -> None:
        self._state = state
        self._args = args
        self._averages = Averages()
        self.episodes = EpisodeTracker(self._averages)
        self._rows_owed = 0.0
        self._train_carry = state.agent.init_train(args.batch_size)
        self._report_carry = state.agent.init_report(args.batch_size)
        self._latest_batch: Batch | None = None
        self._logged = (0, 0.0)

    def add(self, arrivals: list[Arrival]) -> int:
        """Store a round's rows. Gives the number of updates that are due."""
        state, args = self._state, self._args
        before = state.steps
        for arrival in arrivals:
            state.replay.add(arrival.row, arrival.env, arrival.info)
            self.episodes.add(arrival)
            state.steps += not arrival.row["is_first"]
        if state.steps < args.warmup_steps or not state.replay.ready(args.batch_size):
            return 0
        if args.train_ratio is None:
            # More than a queue can give, yet finite for a buffer that stays ready.
            return len(arrivals)
        self._rows_owed += (state.steps - max(before, args.warmup_steps)) * args.train_ratio
        updates, self._rows_owed = divmod(self._rows_owed, args.batch_size * args.batch_length)
        return int(updates)

    def train(self, updates: int) -> None:
        """Make that many updates, or fewer if the buffer runs dry."""
        state, batch_size = self._state, self._args.batch_size
        for update in range(updates):
            if update and not state.replay.ready(batch_size):
                return
            batch = self._latest_batch = state.replay.sample(batch_size)
            self._train_carry, outs, metrics = state.agent.train(self._train_carry, batch)
            if "priority" in outs:
                state.replay.update(batch["stepid"], outs["priority"])
            self._averages.add(metrics, "train/")
            state.updates += 1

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
        metrics: dict[str, Any] = self._averages.pop()
        if isinstance(state.replay, Measured):
            metrics |= prefixed("replay/", state.replay.metrics())
        seconds = max(seconds, 1e-9)
        for worker, count in self.episodes.worker_steps.items():
            metrics[f"worker/{worker}/steps_per_second"] = count / seconds
        self.episodes.worker_steps.clear()
        metrics["time/updates"] = state.updates
        metrics["time/seconds"] = state.seconds
        metrics["time/steps_per_second"] = steps / seconds
        state.log(metrics)

    def save(self) -> State:
        """All that a checkpoint holds."""
        state = self._state
        loop = {
            "steps": state.steps,
            "updates": state.updates,
            "seconds": state.seconds,
            "rows_owed": float(self._rows_owed),
            "episodes": {str(env): count for env, count in self.episodes.begun.items()},
        }
        return {"loop": loop, "agent": state.agent.save(), "replay": state.replay.save()}

    def load(self, saved: State) -> None:
        state, loop = self._state, saved["loop"]
        state.agent.load(saved["agent"])
        state.replay.load(saved["replay"])
        state.steps, state.updates, state.seconds = loop["steps"], loop["updates"], loop["seconds"]
        self._rows_owed = loop["rows_owed"]
        self.episodes.begun.update({int(env): count for env, count in loop["episodes"].items()})
        self._logged = (state.steps, state.seconds)
