"""For samplers whose state is a fold over finished trials."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from atune.journal.view import StudyView
from atune.model.distributions import Space
from atune.model.pareto import violation
from atune.samplers.ranking import Results


class Valued(NamedTuple):
    """A trial that is complete, or pruned with a report. `seq` is where it finished."""

    seq: int
    number: int
    losses: tuple[float, ...]
    violation: float
    params: Mapping[str, Any]
    space: Space


def valued_since(view: StudyView, start: int) -> Iterator[Valued]:
    """The valued trials after the first `start` to finish, those since set aside included."""
    for index, number in enumerate(view.finished(start), start):
        if values := view.objective_value(number):
            losses = tuple(map(float.__mul__, view.config.signs, values))
            violated = violation(view.constraints(number))
            yield Valued(view.finished_seq(index), number, losses, violated, *view.params(number))


def not_set_aside(view: StudyView, trials: list[Valued], seq: int) -> list[Valued]:
    """Those that still counted at `seq`, which is no later than the view."""
    if not view.set_aside:
        return trials
    return [trial for trial in trials if view.set_aside.get(trial.number, seq + 1) > seq]


def results_of(trials: list[Valued]) -> Results:
    return Results(
        np.array([trial.losses for trial in trials]),
        np.array([trial.violation for trial in trials]),
        np.array([trial.number for trial in trials]),
    )
