"""For samplers whose state is a fold over finished trials, and is kept only as a cache."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from atune.journal.view import StudyView
from atune.model.distributions import Space
from atune.model.pareto import violation
from atune.samplers.ranking import Results

T = TypeVar("T")

_STUDIES_KEPT = 4


class Cache(Generic[T]):
    """A sampler's state for each of the last few studies. A pickle or a copy of it is empty."""

    def __init__(self) -> None:
        self._states: dict[object, T] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, ()

    @contextmanager
    def borrow(self, view: StudyView, make: Callable[[], T]) -> Iterator[T]:
        """The state for this view's study. One that an error or Ctrl-C left half-done is lost."""
        state = self._states.pop(view.key, None)
        if state is None:
            state = make()
        yield state
        self._states = dict([*list(self._states.items()), (view.key, state)][-_STUDIES_KEPT:])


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
