"""What a scheduler needs of an objective, and its answers as the fields of a `decision` record."""

from itertools import chain
from typing import cast

from atune.journal.entry import TrialEntry
from atune.journal.records import Record
from atune.journal.state import StudyState
from atune.journal.values import encode_members
from atune.model.errors import NeedsCheckpoint, UsageError
from atune.model.plain import plain, text
from atune.model.states import COMPLETE
from atune.schedulers.protocol import Assignment, Decision, PausingScheduler, Scheduler, Vacancy

_ACTIONS = {Decision: ("continue", "prune", "pause"), Assignment: ("start", "resume", "fork")}

# An objective may turn a few configurations down at once, with a result and no report.
_UNREPORTED_RESULTS = 3


class OverwrittenCheckpoint(NeedsCheckpoint):
    def __str__(self) -> str:
        return (
            f"trial {self.args[1]} wrote over the checkpoint {self.args[0]!r}, which a fork or "
            "another replicate may still start from. Give each checkpoint a file of its own, as "
            'in f"{trial.number}-{trial.replicate}-{step}.pt"'
        )


def gives_no_checkpoints(study: StudyState, completing: TrialEntry) -> bool:
    """Whether a trial that is about to complete shows that the objective can never be paused."""
    trials = chain([completing], reversed(study.trials))
    if any(report.checkpoint is not None for trial in trials for report in trial.reports):
        return False
    return bool(completing.reports) or study.counts[COMPLETE] + 1 >= _UNREPORTED_RESULTS


def pausing(scheduler: Scheduler) -> PausingScheduler | None:
    return cast("PausingScheduler", scheduler) if getattr(scheduler, "pauses", False) else None


def decision_fields(answer: Decision | Assignment, view_seq: int) -> Record:
    if getattr(answer, "action", None) not in _ACTIONS.get(type(answer), ()):
        raise UsageError(f"a scheduler cannot answer {answer!r}")
    return {
        "view": view_seq,
        "action": answer.action,
        "reason": text(answer.reason, "a decision's reason"),
        "evidence": encode_members(plain(answer.evidence, "a decision's evidence")) or None,
    }


def assignment_fields(assignment: Assignment, view_seq: int, vacancy: Vacancy) -> Record:
    """The vacancy is recorded too, because it is the one input that the view does not hold."""
    return decision_fields(assignment, view_seq) | vacancy._asdict() | {"prunes": assignment.prunes}
