"""What a program says about its trial, in lines of its standard output."""

import re
from collections.abc import Callable
from contextlib import suppress

from atune.model.errors import NeedsCheckpoint, TrialPruned, UsageError
from atune.model.plain import storable
from atune.runners.trial import Trial

MARKER = "atune:"
FORMS = {
    "value": "VALUE...",
    "report": "STEP VALUE...",
    "checkpoint": "STEP VALUE... REFERENCE",
    "constraints": "VALUE...",
    "cost": "COST",
    "attr": "KEY TEXT",
    "prune": "",
}
# A logger's prefix or an unfinished progress bar may come first.
_MESSAGE = re.compile(rf"{MARKER}\s*({'|'.join(FORMS)})(?:\s+(.*))?$")


class BadMessage(Exception):
    """A line that was meant for us, and cannot be understood. It fails its trial."""


class ReusedCheckpoint(NeedsCheckpoint):
    def __str__(self) -> str:
        return (
            f"trial {self.args[1]} gave the checkpoint {self.args[0]!r} for two steps. A program "
            "runs on while it is judged, so give each a name of its own, as in "
            "$ATUNE_TRIAL_NUMBER-$ATUNE_REPLICATE-$step.pt"
        )


class Listener:
    """Passes each message on to the trial. `TrialPruned` is raised where the program is to stop."""

    def __init__(
        self, trial: Trial, hide: Callable[[str], str], hide_known: Callable[[str], str]
    ) -> None:
        """`hide` also takes out what only may be a secret, which an attribute has to keep."""
        self._trial, self._hide, self._hide_known = trial, hide, hide_known
        self._value: list[float] | None = None
        self._reported: list[float] | None = None
        self._last_line, self._addressed = "", False

    def hear(self, line: str) -> None:
        self._last_line = line
        if MARKER not in line:
            return
        if message := _MESSAGE.search(line):
            self._addressed, verb = True, message[1]
            try:
                self._act(verb, (message[2] or "").strip())
            except NeedsCheckpoint:
                raise
            except ValueError as error:
                why = error if isinstance(error, UsageError) else f"expected {verb} {FORMS[verb]}"
                raise self._bad(message[0], why) from None
        elif line.startswith(MARKER):
            raise self._bad(line, f"expected one of {', '.join(FORMS)}")

    def result(self) -> list[float] | None:
        """The value, else the last report, else a last line that holds only the values."""
        if not self._addressed:
            with suppress(ValueError):
                return _numbers(self._last_line)
        return self._value or self._reported

    def _bad(self, line: str, why: object) -> BadMessage:
        return BadMessage(f"{self._hide(line)[:200]!r}: {why}")

    def _act(self, verb: str, rest: str) -> None:
        match verb:
            case "value":
                self._value = _numbers(rest)
            case "report":
                step, values = rest.split(maxsplit=1)
                self.report(int(step), _numbers(values))
            case "checkpoint":
                step, *texts, reference = rest.split(maxsplit=1 + self._trial._facts.objectives)
                self.report(int(step), _numbers(" ".join(texts)), reference)
            case "constraints":
                self._trial.record_constraints(_numbers(rest))
            case "cost":
                self._trial.record_cost(float(rest))
            case "attr":
                key, text = map(self._hide_known, rest.split(maxsplit=1))
                self._trial.set_user_attr(*(storable(part, len(part)) for part in (key, text)))
            case "prune":
                raise TrialPruned

    def report(self, step: int, values: list[float], reference: str | None = None) -> None:
        last = self._trial.checkpoint if self._trial._facts.may_pause and reference else None
        if last and last.reference == reference and last.step != step:
            raise ReusedCheckpoint(last.reference, self._trial.number)
        self._trial.report(values, step, checkpoint=reference)
        self._reported = values
        if self._trial.should_prune():
            raise TrialPruned


def _numbers(text: str) -> list[float]:
    return [float(word) for word in text.split() or [""]]
