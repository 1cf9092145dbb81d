"""`goalrl.diagnose`: why a run does not learn, from its stored steps and metrics."""

import textwrap
from dataclasses import dataclass, field

from goalrl.diagnosis.causes import Finding, find_causes, is_solved
from goalrl.diagnosis.history import History, read_history
from goalrl.diagnosis.picture import draw_history
from goalrl.stored.storage import PathLike

_WIDTH = 100


@dataclass(frozen=True)
class Diagnosis:
    """`findings` are in order of likelihood. A healthy run has none."""

    findings: list[Finding]
    _history: History = field(repr=False)

    def __str__(self) -> str:
        lines = [self._summary()]
        for number, finding in enumerate(self.findings, 1):
            for text, lead in ((f"{finding.title}: {finding.evidence}", f"{number}. "), (finding.advice, "   ")):
                lines.append(textwrap.fill(text, _WIDTH, initial_indent=lead, subsequent_indent="   "))
        return "\n".join(lines)

    def draw(self, output: PathLike) -> None:
        """Draw what the findings rest on, as a `.png`, `.svg` or `.pdf`."""
        draw_history(self._history, self.findings, output)

    def _summary(self) -> str:
        history = self._history
        success = "" if history.success is None else f", success {history.success:.0%}"
        unseen = "" if history.episodes else " It stores no played episodes, so only its metrics were read."
        narrowed = f" It often fell, so avoid_falls left it {history.strength:.0%} of its actions' range."
        notes = unseen + narrowed * (history.strength < 1)
        verdict = (
            " Nothing looks wrong."
            if is_solved(history)
            else " No usual cause of failure shows, so it may only need longer."
        )
        return f"{history.steps:,} {history.unit}{success}.{notes}{'' if self.findings else verdict}"


def diagnose(logdir: PathLike) -> Diagnosis:
    """What is most likely wrong with a run, finished or not, and what to try. It makes no env, and changes nothing."""
    history = read_history(logdir)
    return Diagnosis(find_causes(history), history)
