"""Which trial a free worker takes. Decided under the lock, so a budget is never overshot."""

from typing import NamedTuple

from atune.journal.draft import Draft
from atune.journal.state import StudyState
from atune.model.budget import Budget
from atune.model.states import RUNNING, WAITING


class Claim(NamedTuple):
    number: int
    epoch: int


def next_trial(study: StudyState, budget: Budget, now_micros: int) -> int | str:
    """The number of the trial to run, which may be a new one, or else the limit that binds."""
    waiting = study.open[WAITING]
    if waiting and not budget.is_overdue(now_micros):  # noqa: SIM102
        if budget.trials is None or waiting[0] < budget.trials:
            return waiting[0]
    count = len(study.trials)
    return budget.binding_limit(count, study.fidelity, now_micros) or count


def add_claim(draft: Draft, study: StudyState, budget: Budget, ahead: bool) -> Claim | str:
    number = next_trial(study, budget, draft.time)
    if isinstance(number, str):
        return number
    if number == len(study.trials):
        claim = Claim(draft.create(study, why="sample"), epoch=1)
    else:
        claim = Claim(number, study.trials[number].epoch + 1)
    why = "optimize" if ahead else "ask"
    draft.move(study, number, WAITING, RUNNING, epoch=claim.epoch, why=why, ahead=ahead or None)
    return claim
