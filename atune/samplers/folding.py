"""For samplers whose state is a fold over finished trials."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from atune.journal.comparable import Measured, comparable_losses, comparable_violations, measured
from atune.journal.view import StudyView, study_of
from atune.model.distributions import Space
from atune.samplers.ranking import Results

# How far back `Tpe` and `GpEi` look for failures.
RECENT_ENDINGS = 8


class Valued(NamedTuple):
    """A trial that is complete, or pruned with a report. `seq` is where it finished."""

    seq: int
    number: int
    measured: Measured
    params: Mapping[str, Any]
    space: Space


def valued_since(view: StudyView, start: int) -> Iterator[Valued]:
    """The valued trials after the first `start` to finish, those since set aside included."""
    study = study_of(view)
    for index, number in enumerate(view.finished(start), start):
        if result := measured(study, study.trials[number]):
            yield Valued(view.finished_seq(index), number, result, *view.params(number))


def recent_failures(view: StudyView, count: int = RECENT_ENDINGS) -> dict[int, bool]:
    """For each of the last `count` trials to finish, in that order, whether it has no value.

    One that was pruned without a value has failed too: objectives turn a configuration down so.
    """
    trials, recent = study_of(view).trials, view.finished(max(0, view.finished_count - count))
    return {number: trials[number].objective_value() is None for number in recent}


def not_set_aside(view: StudyView, trials: list[Valued], seq: int) -> list[Valued]:
    """Those that still counted at `seq`, which is no later than the view."""
    if not view.set_aside:
        return trials
    return [trial for trial in trials if view.set_aside.get(trial.number, seq + 1) > seq]


def results_of(view: StudyView, trials: list[Valued]) -> Results:
    """How some trials compare with each other at this view, by the rules of `view.columns`."""
    numbers = np.array([trial.number for trial in trials])
    steps, losses, violations = map(np.array, zip(*(t.measured for t in trials), strict=True))
    return Results(
        comparable_losses(study_of(view), numbers, steps, losses),
        comparable_violations(violations, view.has_constraints),
        numbers,
    )
