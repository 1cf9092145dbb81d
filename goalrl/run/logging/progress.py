"""Progress on stderr: a bar on a terminal, plain lines elsewhere."""

import datetime
import sys
import time

from goalrl.run.logging.metrics import number
from goalrl.run.protocols import Metrics

_LINE_SECONDS = 10.0
_PACE = ("realtime/control_rate", "realtime/late_steps", "realtime/weight_age")
_TAKEOVERS = "episode/takeover_share"
_SHOWN = ("time/steps_per_second", "eval/success_rate", "episode/success", "episode/return", _TAKEOVERS, *_PACE)


class _Status:
    """A logger that keeps the latest figures of a run, and puts them in words."""

    def __init__(self, total_steps: int, unit: str = "steps") -> None:
        self._total_steps, self._unit = total_steps, unit
        self._step = 0
        self._figures: dict[str, float] = {}
        self._began = (0, time.monotonic())

    def start(self, step: int) -> None:
        self._step = step
        self._began = (step, time.monotonic())

    def write(self, step: int, metrics: Metrics) -> None:
        self._step = step
        for key in _SHOWN:
            if key in metrics:
                self._figures[key] = number(metrics[key])

    def __str__(self) -> str:
        parts = [f"{self._step:,}/{self._total_steps:,} {self._unit}"]
        if _PACE[0] in self._figures:
            parts.append("{:.1f} Hz  {:,.0f} late  weights {:.2f} s old".format(*map(self._figures.get, _PACE)))
        elif rate := self._figures.get("time/steps_per_second"):
            parts.append(f"{rate:,.0f}/s" if rate >= 10 else f"{rate:.2g}/s")
        # By the wall clock, since the rate leaves out evaluation, which the user waits for too.
        done, elapsed = self._step - self._began[0], time.monotonic() - self._began[1]
        if done > 0 and self._step < self._total_steps:
            left = round(elapsed * (self._total_steps - self._step) / done)
            parts.append(f"{datetime.timedelta(seconds=left)} left")
        success = self._figures.get("eval/success_rate", self._figures.get("episode/success"))
        if success is not None:
            parts.append(f"success {success:.0%}")
        elif "episode/return" in self._figures:
            parts.append(f"return {self._figures['episode/return']:.4g}")
        if _TAKEOVERS in self._figures:
            parts.append(f"takeovers {self._figures[_TAKEOVERS]:.0%}")
        return "  ".join(parts)


class ProgressBar(_Status):
    """A bar with the rate, the time left and the success."""

    def __init__(self, total_steps: int, unit: str = "steps") -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress

        super().__init__(total_steps, unit)
        # Drawn only on a write: a thread that redraws would compete with the loop for the interpreter.
        self._bar = Progress(
            BarColumn(bar_width=24),
            "{task.description}",
            console=Console(stderr=True),
            auto_refresh=False,
            redirect_stdout=False,
        )
        self._task = self._bar.add_task("", total=total_steps)

    def start(self, step: int) -> None:
        super().start(step)
        self.write(step, {})

    def write(self, step: int, metrics: Metrics) -> None:
        super().write(step, metrics)
        self._bar.start()
        self._bar.update(self._task, completed=step, description=str(self), refresh=True)

    def close(self) -> None:
        self._bar.stop()


class ProgressLines(_Status):
    """The bar's text as a line, every ten seconds and at the end."""

    def __init__(self, total_steps: int, unit: str = "steps") -> None:
        super().__init__(total_steps, unit)
        self._printed_at = time.monotonic()
        self._has_news = False

    def write(self, step: int, metrics: Metrics) -> None:
        super().write(step, metrics)
        self._has_news = True
        if time.monotonic() - self._printed_at >= _LINE_SECONDS:
            self._print()

    def close(self) -> None:
        if self._has_news:
            self._print()

    def _print(self) -> None:
        print(self, file=sys.stderr, flush=True)
        self._printed_at = time.monotonic()
        self._has_news = False
