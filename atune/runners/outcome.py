"""How an attempt ends."""

import copy
import math
import re
import sys
import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from atune.host.secrets import without_secrets
from atune.journal.values import encode_floats
from atune.model.errors import UsageError
from atune.model.plain import reals, storable
from atune.model.states import COMPLETE, FAILED, PRUNED, WAITING, TrialState
from atune.model.trial import Values

MAX_ERROR_CHARACTERS = 2_000
MAX_TRACEBACK_CHARACTERS = 8_000
# Their frames lead to the objective, and explain nothing about its error.
_CALLERS = ("atune.study", "atune.runners", "atune.host")


class Outcome(NamedTuple):
    state: TrialState
    why: str
    values: Values | None = None
    error_type: str | None = None
    error: str | None = None
    traceback: str | None = None
    # A copy of the exception. The original would keep its frames, and so the model, alive.
    cause: BaseException | None = None
    is_death: bool = False
    # What the objective said with `TrialPruned`.
    message: str | None = None
    # The versions of what a child process had imported.
    packages: Mapping[str, str] | None = None

    def fields(self) -> dict[str, Any]:
        """What the transition says."""
        fields: dict[str, Any] = {"why": self.why}
        if self.message:
            fields["message"] = self.message
        if self.values is not None:
            fields["values"] = encode_floats(self.values)
        if self.error is not None:
            fields |= {"error_type": self.error_type, "error": self.error}
            fields["traceback"] = self.traceback
        return fields

    def hiding(self, secrets: Sequence[str]) -> "Outcome":
        """For secrets that the process which made it did not know."""
        texts = self.error, self.traceback, self.message
        error, trace, message = (text and without_secrets(text, secrets) for text in texts)
        return self._replace(error=error, traceback=trace, message=message)


def returned(result: Any, objectives: int, why: str, state: TrialState = COMPLETE) -> Outcome:
    """The outcome of a result, which fails its trial unless it can be ranked."""
    try:
        values = reals(result, "the result")
        if len(values) != objectives:
            raise UsageError(f"the result has {len(values)} values for {objectives} objective(s)")
        if any(map(math.isnan, values)):
            raise UsageError(f"the result is NaN: {list(values)}")
    except UsageError as error:
        return failed("bad result", f"BadResult: {error}", "BadResult")
    except Exception as error:  # A GPU reports a fault only when its result is read.
        return raised(error)
    return Outcome(state, why, values)


def raised(error: BaseException, why: str = "raised") -> Outcome:
    # Optuna's callbacks for training libraries prune with Optuna's own exception.
    theirs = getattr(sys.modules.get("optuna.exceptions"), "TrialPruned", ())
    if why == "raised" and isinstance(error, theirs):
        return gave_up(error)
    kind, message = type(error).__name__, _message_of(error)
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__package__") in _CALLERS:
        frames = frames.tb_next
    lines = traceback.format_exception(type(error), error, frames or error.__traceback__)
    ended = failed(why, f"{kind}: {message}" if message else kind, kind, lines)
    with suppress(Exception):  # Not every exception can be made again from its arguments.
        cause = copy.copy(error)
        cause.__traceback__ = cause.__cause__ = cause.__context__ = None  # Dask has these copied.
        cause.__notes__ = [ended.traceback or ""]
        return ended._replace(cause=cause)
    return ended


def failed(why: str, error: str, kind: str | None = None, trace: Sequence[str] = ()) -> Outcome:
    error, *lines = map(recordable, [error, *trace])
    return Outcome(
        FAILED,
        why,
        error_type=kind and storable(kind, 200),
        error=error,
        traceback=storable("".join(lines), MAX_TRACEBACK_CHARACTERS) or None,
    )


def recordable(text: str) -> str:
    return storable(without_secrets(text), MAX_ERROR_CHARACTERS)


def told(values: Any, state: TrialState | str | None, error: Any, objectives: int) -> Outcome:
    """The outcome that the arguments of `tell` stand for."""
    target = (COMPLETE if error is None else FAILED) if state is None else TrialState(state)
    if target is COMPLETE or (target is PRUNED and values is not None):
        return returned(values, objectives, "told", target)
    if target is PRUNED:
        return pruned("told")
    if target is not FAILED:
        raise UsageError(f"a trial can be told complete, pruned or failed, not {target}")
    if values is not None:
        raise UsageError("a failed trial has no values")
    if isinstance(error, BaseException):
        return raised(error, why="told")
    return failed("told", "told that it failed" if error is None else str(error))


def crashed(who: str, signal: str, dump: str) -> Outcome:
    lines = main_stack(dump).splitlines(keepends=True)
    return failed("crashed", f"Crashed: {who} died of it: {signal}", "Crashed", lines)


def main_stack(dump: str) -> str:
    """Of the stacks that `faulthandler` wrote: the current thread's, or else the main one's."""
    stacks = re.findall(r"(?m)^(?:Current thread|Thread) 0x.*\n(?:  .*\n)*", dump)
    current = [stack for stack in stacks if stack.startswith("Current")]
    return "".join(current[:1] or stacks[-1:])


def died(why: str) -> Outcome:
    """For a trial that is to be failed over, as if its worker had died."""
    return Outcome(WAITING, why, is_death=True)


def pruned(why: str) -> Outcome:
    return Outcome(PRUNED, why)


def gave_up(signal: BaseException) -> Outcome:
    """For an objective that has raised `TrialPruned`."""
    message = _message_of(signal)
    return Outcome(PRUNED, "objective", message=recordable(message) if message else None)


def _message_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "(its message cannot be shown)"


def released(why: str) -> Outcome:
    return Outcome(WAITING, why)
