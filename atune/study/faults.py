"""Telling a broken objective from an unlucky one."""

from itertools import chain, islice, product
from math import isclose

from atune.journal.carried import is_carried
from atune.journal.entry import TrialEntry
from atune.journal.state import StudyState
from atune.journal.study_rules import CarriedKindError
from atune.model.budget import Budget
from atune.model.errors import NeedsCheckpoint, TooManyFailures, UsageError
from atune.model.states import COMPLETE, FAILED, PRUNED
from atune.model.trial import Values
from atune.runners.outcome import Outcome
from atune.study.components import Components

FAILURES_FROM_THE_START, FAILURES_IN_A_ROW = 10, 50
_SILENT_TRIALS = 10
# An objective may turn a few configurations down at once, with a result and no report.
_UNREPORTED_RESULTS = 3
_NOTHING_REPORTED = (
    "the only limit is fidelity, and no trial has used any, so the study would never end. "
    "Call trial.report(value, step) with steps from 1, or give n_trials"
)
# What is added to a metric's negative to turn it round, as for an error from an accuracy.
_TURNS = {0: "minus", 1: "1 minus", 100: "100 minus"}
# Fewer could add up so by chance, where a small test set gives the result.
_TURNED_RESULTS, _COMPARED_RESULTS = 3, 20
_TURNED = (
    "each trial returns {} what it reports, so the scheduler stops the best trials. Report the "
    "quantity that you return, in a new study, since this one's reports would mislead it"
)


class FailureStreak:
    """A handle's run of failures."""

    def __init__(self) -> None:
        self._length, self._limit = 0, FAILURES_FROM_THE_START
        self._last: Outcome | None = None

    def count(self, ended: Outcome) -> TooManyFailures | None:
        if ended.state is not FAILED:
            self._length, self._limit = 0, FAILURES_IN_A_ROW
            return None
        self._length += 1
        self._last = ended._replace(cause=None)  # Its arguments may hold a model.
        if self._length < self._limit:
            return None
        self._length = 0
        which = "the first" if self._limit == FAILURES_FROM_THE_START else "the last"
        error = TooManyFailures(f"{which} {self._limit} trials all failed, with {ended.error}")
        error.__cause__ = ended.cause
        if ended.traceback and not ended.cause:  # It was raised in another process.
            error.add_note(ended.traceback)
        return error

    def all_failed(self, count: int, last_error: str | None) -> TooManyFailures:
        """For a study too small for a streak. In memory, nothing else shows the traceback."""
        error = TooManyFailures(
            f"all {count} trials of the study failed, the last with {last_error}"
        )
        if self._last and self._last.error == last_error and self._last.traceback:
            error.add_note(self._last.traceback)
        return error


def why_endless(
    study: StudyState, number: int, ended: Outcome, budget: Budget, components: Components
) -> tuple[UsageError, str] | None:
    """The error and the reason to stop, if a trial's end shows that the study cannot work."""
    # A sampler would learn to avoid the name's branch, and the study would seem to have worked.
    if ended.error_type == CarriedKindError.__name__:
        return UsageError(f"trial {number} failed with {ended.error}"), "error"
    if budget.fidelity is not None and not study.fidelity and ended.state in (COMPLETE, PRUNED):
        is_only_limit = budget == Budget(fidelity=budget.fidelity) and not components.finite
        if is_only_limit and len(study.finished) - study.carried >= _SILENT_TRIALS:
            return UsageError(_NOTHING_REPORTED), "no reports"
    if components.pausing and ended.state is COMPLETE and _gives_no_checkpoints(study, number):
        return NeedsCheckpoint(type(components.pausing).__name__, number), "no checkpoint"
    is_judged = ended.state is COMPLETE and components.judges_by_direction
    if is_judged and (turn := _turn_of_all(study, study.trials[number], ended.values)):
        return UsageError(_TURNED.format(turn)), "error"
    return None


def _turn_of_all(study: StudyState, ending: TrialEntry, values: Values | None) -> str | None:
    """How the latest results are their trials' reports turned round, if they all are."""
    if not (own := _turned_reports(ending, values)):
        return None
    complete = (trial for trial in reversed(study.trials) if trial.state is COMPLETE)
    others = (_turned_reports(it, it.values) for it in islice(complete, _COMPARED_RESULTS))
    found = [own, *(it for it in others if it is not None)]
    for offset in own:
        # They must differ: a residual falls from 1 to about 0 in every trial.
        reports = {it.get(offset) for it in found}
        if None not in reports and len(reports) >= _TURNED_RESULTS:
            return _TURNS[offset]
    return None


def _turned_reports(trial: TrialEntry, values: Values | None) -> dict[int, float] | None:
    """By offset, the last or extreme report that gives the result. None if it shows nothing."""
    if not (values and len(values) == 1 and (curve := [it[0] for it in trial.curve().values()])):
        return None
    if values[0] in (reported := {curve[-1], min(curve), max(curve)}):
        return None
    return {
        offset: report
        for offset, report in product(_TURNS, reported)
        # The result may have been computed in single precision.
        if isclose(values[0], offset - report, rel_tol=1e-6, abs_tol=offset * 1e-6)
    }


def _gives_no_checkpoints(study: StudyState, number: int) -> bool:
    trials = chain([study.trials[number]], reversed(study.trials))
    if any(report.checkpoint is not None for trial in trials for report in trial.reports):
        return False
    results = sum(trial.state is COMPLETE and not is_carried(trial) for trial in study.trials)
    return bool(study.trials[number].reports) or results + 1 >= _UNREPORTED_RESULTS
