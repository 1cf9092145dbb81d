"""What the checker found."""

import contextlib
import textwrap
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field

from goalrl.errors import UsageError


@dataclass
class Report:
    """Findings in words: `train` refuses `problems`, `warnings` deserve a look, and `notes` are handled."""

    name: str
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    goal_numbers: dict[str, list[int]] = field(default_factory=dict)
    """By key of the observation, the positions that depend on the goal, and that the networks leave out."""
    has_hindsight: bool = True

    @property
    def ok(self) -> bool:
        return not self.problems

    def __str__(self) -> str:
        purpose = "hindsight" if self.has_hindsight else "training without hindsight"
        lines = [f"{self.name} is {'ready' if self.ok else 'not ready'} for {purpose}."]
        for label, messages in (("Problem", self.problems), ("Warning", self.warnings), ("Note", self.notes)):
            lines += [textwrap.fill(f"{label}: {text}", 100, subsequent_indent="  ") for text in messages]
        return "\n".join(lines)

    def enforce(self) -> None:
        """Raise on problems, and warn of the rest."""
        if self.problems:
            raise UsageError(f"{self.name} is not ready for training. " + "\n".join(self.problems))
        for message in self.warnings:
            warnings.warn(message, stacklevel=2)

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def note(self, message: str) -> None:
        if message not in self.notes:
            self.notes.append(message)

    @contextlib.contextmanager
    def catching(self) -> Iterator[None]:
        """Record a fault after which no further check would make sense."""
        try:
            yield
        except UsageError as error:
            self.problems.append(str(error))
