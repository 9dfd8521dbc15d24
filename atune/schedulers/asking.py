"""A scheduler's answers as the fields of a `decision` record, for a worker and for an audit."""

from atune.journal.records import Record
from atune.journal.values import encode_members
from atune.model.errors import UsageError
from atune.model.plain import plain, text
from atune.schedulers.protocol import Assignment, Decision, Vacancy

_ACTIONS = {Decision: ("continue", "prune", "pause"), Assignment: ("start", "resume", "fork")}


def decision_fields(answer: Decision | Assignment, view_seq: int) -> Record:
    if type(answer) not in _ACTIONS or answer.action not in _ACTIONS[type(answer)]:
        raise UsageError(f"a scheduler cannot return {answer!r}")
    return {
        "view": view_seq,
        "action": answer.action,
        "reason": text(answer.reason, "a decision's reason"),
        "evidence": encode_members(plain(answer.evidence, "a decision's evidence")) or None,
    }


def assignment_fields(assignment: Assignment, view_seq: int, vacancy: Vacancy) -> Record:
    """The vacancy is recorded too, because it is the one input that the view does not hold."""
    return decision_fields(assignment, view_seq) | vacancy._asdict() | {"prunes": assignment.prunes}
