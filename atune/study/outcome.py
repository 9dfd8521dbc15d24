"""How an attempt ends."""

import math
import sys
import traceback
from dataclasses import dataclass
from typing import Any

from atune.journal.values import encode_floats
from atune.model.errors import UsageError
from atune.model.plain import reals, storable
from atune.model.states import COMPLETE, FAILED, PRUNED, WAITING, TrialState
from atune.model.trial import Values

MAX_ERROR_CHARACTERS = 2_000
MAX_TRACEBACK_CHARACTERS = 8_000


@dataclass(frozen=True, slots=True)
class Outcome:
    state: TrialState
    why: str
    values: Values | None = None
    error_type: str | None = None
    error: str | None = None
    traceback: str | None = None
    cause: BaseException | None = None

    def fields(self) -> dict[str, Any]:
        """What the transition says."""
        return {
            "why": self.why,
            "values": None if self.values is None else encode_floats(self.values),
            "error_type": self.error_type,
            "error": self.error,
            "traceback": self.traceback,
        }


def returned(result: Any, objectives: int, why: str, state: TrialState = COMPLETE) -> Outcome:
    """The outcome of a result, which fails its trial unless it can be ranked."""
    try:
        values = reals(result, "the result")
        if len(values) != objectives:
            raise UsageError(f"the result has {len(values)} values for {objectives} objective(s)")
        if any(map(math.isnan, values)):
            raise UsageError(f"the result is NaN: {list(values)}")
    except UsageError as error:
        return Outcome(FAILED, "bad result", error_type="BadResult", error=f"BadResult: {error}")
    except Exception as error:  # A GPU reports a fault only when its result is read.
        return raised(error)
    return Outcome(state, why, values)


def raised(error: BaseException, why: str = "raised", own_frames: int = 1) -> Outcome:
    # Optuna's callbacks for training libraries prune with Optuna's own exception.
    theirs = getattr(sys.modules.get("optuna.exceptions"), "TrialPruned", ())
    if why == "raised" and isinstance(error, theirs):
        return pruned("objective")
    kind = type(error).__name__
    try:
        message = str(error)
    except Exception:
        message = "(its message cannot be shown)"
    frames = error.__traceback__
    for _ in range(own_frames):  # Our own call of the objective explains nothing.
        frames = frames and frames.tb_next
    lines = traceback.format_exception(type(error), error, frames)
    trace = "".join(storable(line, MAX_ERROR_CHARACTERS) for line in lines)
    return Outcome(
        FAILED,
        why,
        error_type=storable(kind, 200),
        error=storable(f"{kind}: {message}" if message else kind, MAX_ERROR_CHARACTERS),
        traceback=storable(trace, MAX_TRACEBACK_CHARACTERS),
        cause=error,
    )


def pruned(why: str) -> Outcome:
    return Outcome(PRUNED, why)


def released(why: str) -> Outcome:
    return Outcome(WAITING, why)
