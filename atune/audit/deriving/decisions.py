"""Checks of one `decision` record. Each raises if it is forged."""

import math
from typing import Any

import orjson

from atune.audit.deriving.algorithms import Algorithm
from atune.audit.deriving.choices import ASSIGNMENTS, Choice
from atune.audit.deriving.outcomes import Checked, Differs, Forged, Outcome, Rounded, worst
from atune.audit.deriving.rounding import (
    DRAWN,
    MODELLED,
    grows_by_logarithms,
    largest_gap,
    largest_share,
    names_apart,
)
from atune.journal.entry import TrialEntry
from atune.journal.records import Record
from atune.journal.state import StudyState
from atune.journal.values import encode_members
from atune.journal.view import StudyView
from atune.model.plain import plain
from atune.model.states import RUNNING
from atune.samplers.asking import live_space
from atune.schedulers.asking import assignment_fields, decision_fields
from atune.schedulers.protocol import Assignment, Traits, Vacancy


def check_decision(
    choice: Choice, record: Record, algorithm: Algorithm, view: StudyView, study: StudyState
) -> Checked:
    """`view` is at the head of its fold, and `study` as it ends."""
    if record["action"] not in ASSIGNMENTS:
        known = max(choice.claim_seq, choice.report_seq)
        if view.seq < known or view.state(choice.number) is not RUNNING:
            raise Forged(
                f"it claims to have seen the study at seq {view.seq}, before its worker's own line "
                f"at seq {known}"
            )
        decision = algorithm.component.judge(view, choice.number)
        derived = decision_fields(decision, view.seq) if decision else None
        return Checked(_compare(record, derived, algorithm), scarce=False)
    vacancy = Vacancy(record.get("may_create", False), record.get("limit"))
    scheduler = algorithm.component if Traits.of(algorithm.component).pauses else None
    assignment = scheduler.assign(view, vacancy) if scheduler else None
    derived = assignment_fields(assignment, view.seq, vacancy) if assignment else None
    of_record = _compare(record, derived, algorithm)
    assert assignment is not None
    of_subject = _check_subject(choice, assignment, view, study.trials[choice.number])
    scarce = assignment.action != "start" or bool(assignment.plan)
    return Checked(worst(of_record, of_subject), scarce)


def _compare(record: Record, derived: Record | None, algorithm: Algorithm) -> Outcome:
    if derived is None:
        raise Forged(f"it says {record['action']}, but the scheduler makes no decision there")

    def why(name: str) -> str:
        return f"its {name} is {record.get(name)!r}, but recomputing gives {derived.get(name)!r}"

    is_close_call = Traits.of(algorithm.component).is_close_call
    outcome: Outcome = None
    # Another release may word the same reason otherwise.
    names = "action", "prunes", "evidence", *(["reason"] if algorithm.same_release else [])
    unequal = [name for name in names if _text(record.get(name)) != _text(derived.get(name))]
    if "evidence" in unequal:
        gap = largest_gap(record.get("evidence"), derived["evidence"])
        if gap <= (MODELLED.share if is_close_call else DRAWN.ulps * math.ulp(1.0)):
            outcome = Rounded(why("evidence"))
        elif is_close_call and gap < math.inf:
            outcome = Differs(why("evidence"), min(gap, 1.0))
        if outcome:
            unequal.remove("evidence")
    if not unequal:
        return outcome
    if is_close_call and {*unequal} <= {"action", "reason"}:
        if is_close_call(record["evidence"]) or is_close_call(derived["evidence"]):
            return Differs(why(unequal[0]), 1.0)
        if unequal == ["reason"] and outcome:  # It quotes the evidence to a few digits.
            return worst(outcome, Differs(why("reason"), 0.0))
    raise Forged(why(unequal[0]))


def _check_subject(
    choice: Choice, assignment: Assignment, view: StudyView, trial: TrialEntry
) -> Outcome:
    """The trial that was then run must be the one that the scheduler asked for."""
    if assignment.action == "resume":
        if assignment.number != trial.number:
            raise Forged(f"the scheduler resumes trial {assignment.number}, not {trial.number}")
        return None
    extras, parent = trial.extras, assignment.number if assignment.action == "fork" else None
    if trial.moves[0] < choice.commit_seq or extras.parent != parent:
        raise Forged(f"it is not the new trial with parent {parent} that the scheduler asked for")
    if _members(extras.plan) != _members(assignment.plan):
        raise Forged(f"its plan is {extras.plan}, but recomputing gives {assignment.plan}")
    if parent is not None:
        saved = {(r.step, r.checkpoint) for r in view.reports(parent)}
        saved |= {
            view.checkpoint(parent, index) or (0, None) for index in range(len(extras.inherited))
        }
        if not extras.inherited or not saved.issuperset(extras.inherited):
            raise Forged(f"it starts from a checkpoint that trial {parent} did not have")
    if _members(extras.fixed) == _members(assignment.params):
        return None
    why = f"it was given {extras.fixed}, but recomputing gives {assignment.params}"
    if parent is None or extras.fixed.keys() != assignment.params.keys():
        raise Forged(why)
    space = live_space(view, trial.number, view.params(parent)[1])
    apart = names_apart(DRAWN, extras.fixed, assignment.params, space)
    if not apart:
        return Rounded(why)
    # A value at a bound is drawn anew where that bound is a bit nearer.
    if all(grows_by_logarithms(space[name]) for name in apart):
        if not names_apart(MODELLED, extras.fixed, assignment.params, space):
            return Rounded(why)
        return Differs(why, largest_share(extras.fixed, assignment.params, space)[0])
    raise Forged(why)


def _members(mapping: Any) -> bytes:
    return _text(encode_members(plain(mapping, "a scheduler's answer")))


def _text(value: Any) -> bytes:
    """Equal only for values of equal types and bits."""
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
