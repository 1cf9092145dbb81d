"""What the checker found."""

import contextlib
import textwrap
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field

from goalrl.errors import UsageError


@dataclass
class Report:
    """Findings in words: `problems` would spoil training, `warnings` may, and `notes` are handled."""

    name: str
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.problems

    def __str__(self) -> str:
        lines = [f"{self.name} is {'ready' if self.ok else 'not ready'} for hindsight."]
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

    @contextlib.contextmanager
    def catching(self) -> Iterator[None]:
        """Record a fault after which no further check would make sense."""
        try:
            yield
        except UsageError as error:
            self.problems.append(str(error))
