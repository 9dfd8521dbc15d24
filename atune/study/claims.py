"""Which trial a free worker takes. Settled under the lock, so a budget is never overshot."""

from collections.abc import Callable
from typing import NamedTuple

from atune.journal.draft import Draft
from atune.journal.entry import TrialEntry
from atune.journal.records import Record
from atune.journal.state import StudyState
from atune.journal.values import encode_members
from atune.journal.view import StudyView
from atune.model.budget import Budget
from atune.model.distributions import Space
from atune.model.errors import UsageError
from atune.model.plain import plain
from atune.model.states import PAUSED, PRUNED, RUNNING, WAITING
from atune.model.trial import Checkpoint
from atune.samplers.protocol import FiniteSampler
from atune.schedulers.asking import assignment_fields
from atune.schedulers.protocol import Assignment, Vacancy
from atune.study.components import Components, recordable
from atune.study.goals import GOALS, met_goal
from atune.study.points import add_point, has_run_out
from atune.study.worker import Worker

# Why there is no work, beside the names of the budget's limits.
NOTHING_ASSIGNED, NO_POINT_LEFT = "scheduler", "grid"
_OVERTAKEN = "overtaken"
# The limits that let no trial start at all, and those that only forbid new ones.
HALTING = ("deadline", *GOALS)
_ON_CREATION = ("trials", NO_POINT_LEFT)


class Claim(NamedTuple):
    number: int
    epoch: int


class _Order(NamedTuple):
    """An assignment, and what it was decided on."""

    assignment: Assignment
    view_seq: int
    vacancy: Vacancy


Extra = Callable[[Draft, StudyState, Claim], object]


def next_trial(
    study: StudyState, budget: Budget, now_micros: int, exhausted: bool, resume: bool = True
) -> int | str:
    """The number of the trial to run, which may be a new one, or else the limit that binds."""
    count = len(study.trials)
    limit = budget.binding_limit(count, study.fidelity, now_micros)
    if budget.has_goal:
        limit = met_goal(study, budget) or limit
    if exhausted and limit in (None, "trials"):
        limit = NO_POINT_LEFT
    # Waiting trials are owed their run. Paused ones would go on using the resource.
    waiting = study.open[WAITING] if limit not in HALTING else []
    paused = study.open[PAUSED] if resume and (limit is None or limit in _ON_CREATION) else []
    for numbers in (waiting, paused):
        if numbers and (budget.trials is None or numbers[0] < budget.trials):
            return numbers[0]
    return limit or count


def add_claim(
    draft: Draft, study: StudyState, budget: Budget, how: Record, finite: FiniteSampler | None
) -> Claim | str:
    """Claim the next trial of a study whose scheduler assigns none."""
    exhausted = finite is not None and has_run_out(finite, study, StudyView(draft.state, study))
    number = next_trial(study, budget, draft.time, exhausted)
    if isinstance(number, str):
        return number
    if number == len(study.trials):
        draft.create(study, why="sample")
    return _add_move(draft, study, number, how, finite)


def is_foreseeable(study: StudyState, ending: int, used: Space) -> bool:
    """Whether the next trial's first draw can be taken early, to share the commit of its claim.

    That needs a space that this end does not change, and a good guess at the next number: nobody
    else is creating trials.
    """
    trial = study.trials[ending]
    same_space = len(trial.draws) == 1 and trial.draws[0].layout.space == used
    latest = study.trials[-2:]
    alone = latest[0].worker == latest[-1].worker == trial.worker
    return same_space and alone and not study.open[WAITING] and not study.has_open_ranges


def find_work(worker: Worker, components: Components, budget: Budget) -> _Order | int | str:
    """What this worker would do now, by the state as last read, or why it would do nothing."""
    scheduler, finite = components.pausing, components.finite
    with worker.read() as study:
        exhausted = finite is not None and has_run_out(finite, study, worker.view())
        now = worker.journal.clock.now_micros()
        found = next_trial(study, budget, now, exhausted, resume=not scheduler)
        if scheduler is None or found not in (*_ON_CREATION, len(study.trials)):
            return found
        view, vacancy = worker.view(), Vacancy(found not in _ON_CREATION, budget.trials)
        if assignment := scheduler.assign(view, vacancy):
            return _Order(recordable(scheduler, assignment), view.seq, vacancy)
    return NOTHING_ASSIGNED if vacancy.may_create else found


def claim(
    worker: Worker, components: Components, budget: Budget, how: Record, extra: Extra
) -> Claim | str:
    """Take a trial in a commit of its own, to which `extra` adds. `how` goes into the claim."""
    assigning, finite = components.pausing is not None, components.finite

    def build(draft: Draft, study: StudyState) -> Claim | str:
        if assigning:
            taken = _add_assigned(draft, study, budget, how, work, finite)
        else:
            taken = add_claim(draft, study, budget, how, finite)
        if isinstance(taken, Claim):
            extra(draft, study, taken)
        return taken

    with worker.read(fresh=assigning):
        # Each round that we lose, another worker has won.
        while True:
            work = find_work(worker, components, budget)
            if assigning and isinstance(work, str):
                return work
            if (taken := worker.commit(build)) != _OVERTAKEN:
                return taken


def _add_assigned(
    draft: Draft,
    study: StudyState,
    budget: Budget,
    how: Record,
    work: _Order | int | str,
    finite: FiniteSampler | None,
) -> Claim | str:
    exhausted = finite is not None and has_run_out(finite, study, StudyView(draft.state, study))
    found = next_trial(study, budget, draft.time, exhausted, resume=False)
    if found not in (*_ON_CREATION, len(study.trials)):
        return found if isinstance(found, str) else _add_move(draft, study, found, how, finite)
    if not isinstance(work, _Order) or work.vacancy.may_create == (found in _ON_CREATION):
        return _OVERTAKEN
    assignment = work.assignment
    scarce = assignment.action != "start" or assignment.plan
    if scarce and study.contested_seq > work.view_seq:
        return _OVERTAKEN
    fields = assignment_fields(*work)
    number = _add_subject(draft, study, work)
    draft.add("decision", study=study.id, trial=number, **fields)
    if assignment.prunes is not None:
        draft.move(study, assignment.prunes, PAUSED, PRUNED, why="scheduler")
    return _add_move(draft, study, number, how, finite)


def _add_subject(draft: Draft, study: StudyState, order: _Order) -> int:
    """The trial that an assignment is about, created if it is new."""
    assignment, vacancy = order.assignment, order.vacancy
    if assignment.action == "resume":
        trial = study.trial(-1 if assignment.number is None else assignment.number)
        if trial.state is not PAUSED or not vacancy.admits(trial.number):
            raise UsageError(f"the scheduler cannot resume trial {trial.number}")
        return trial.number
    if not vacancy.may_create:
        raise UsageError("the scheduler asked for a new trial, which the budget does not allow")
    plan = encode_members(plain(assignment.plan, "a plan")) or None
    if assignment.action == "start":
        return draft.create(study, why="sample", plan=plan)
    parent = study.trial(-1 if assignment.number is None else assignment.number)
    width = study.config.seed_protocol.width
    curves = range(width) if width > 1 else [None]
    checkpoints = [_checkpoint_at(parent, index, assignment.step) for index in curves]
    if not all(checkpoints):
        raise UsageError(f"the scheduler cannot fork trial {parent.number}: it has no checkpoint")
    number = draft.create(
        study,
        why="fork",
        parent=parent.number,
        fixed=encode_members(plain(assignment.params, "a fork's parameters")),
        checkpoints=[list(checkpoint or ()) for checkpoint in checkpoints],
        plan=plan,
    )
    draft.keep_seed(study, number, parent)
    return number


def _checkpoint_at(trial: TrialEntry, replicate: int | None, step: int | None) -> Checkpoint | None:
    for report in reversed(trial.reports):
        in_time = step is None or report.step <= step
        if in_time and report.replicate == replicate and report.checkpoint is not None:
            return Checkpoint(report.step, report.checkpoint)
    return trial.inherited(replicate)


def _add_move(
    draft: Draft, study: StudyState, number: int, how: Record, finite: FiniteSampler | None
) -> Claim:
    source, epoch = WAITING, 1
    if number < len(study.trials):
        source, epoch = study.trials[number].state, study.trials[number].epoch + 1
    draft.move(study, number, source, RUNNING, epoch=epoch, **how)
    if finite:
        add_point(draft, study, finite, number, epoch)
    return Claim(number, epoch)
