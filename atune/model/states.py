"""The six states of a trial and the moves between them."""

import enum

from atune.model.errors import Conflict, UsageError
from atune.model.spelling import SharedWord


class _FailedOrFail(str):
    """Our name for that state, which equals Optuna's too."""

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return other in ("FAILED", "FAIL")

    def __ne__(self, other: object) -> bool:
        return not self == other


class TrialState(SharedWord):
    WAITING = "waiting"
    RUNNING = "running"
    PAUSED = "paused"
    COMPLETE = "complete"
    PRUNED = "pruned"
    FAILED = "failed"
    FAIL = FAILED  # As Optuna spells it.

    @enum.property
    def name(self) -> str:
        return _FailedOrFail(self._name_) if self is FAILED else self._name_

    def is_finished(self) -> bool:
        return self not in MOVES

    @classmethod
    def _missing_(cls, value: object) -> "TrialState":
        if (found := cls._spelt_as(value)) is None:
            raise UsageError(f"{value!r} is not a trial state; the states are {', '.join(cls)}")
        return found


WAITING, RUNNING, PAUSED, COMPLETE, PRUNED, FAILED = TrialState

# Final states have no row: nothing leads out of them.
MOVES: dict[TrialState, frozenset[TrialState]] = {
    WAITING: frozenset({RUNNING, FAILED}),
    RUNNING: frozenset({WAITING, PAUSED, COMPLETE, PRUNED, FAILED}),
    PAUSED: frozenset({RUNNING, PRUNED, FAILED}),
}


def check_move(number: int, source: TrialState, target: TrialState) -> None:
    if target not in MOVES.get(source, ()):
        raise Conflict(f"trial {number} is {source} and cannot become {target}")
