"""Following a study's curves, so that a decision costs only what happened since the last."""

import math
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from atune.journal.cache import Cache
from atune.journal.entry import Report
from atune.journal.view import StudyView
from atune.model.config import StudyConfig
from atune.model.errors import UsageError
from atune.model.plain import text, whole
from atune.model.states import COMPLETE, FAILED, TrialState


class Score(NamedTuple):
    """One report. Scores sort from best to worst, NaN last and ties by trial number."""

    loss: float
    is_nan: bool
    number: int
    step: int
    value: float


def score_between(before: Score, after: Score, step: int) -> Score | None:
    """A trial's score at a step that it did not report, on the line between the two around it.

    If it went on to NaN or an infinity, it has that. If it came from one, there is no telling.
    """
    if not math.isfinite(after.loss):
        return after._replace(step=step)
    if not math.isfinite(before.loss):
        return None
    share = (step - before.step) / (after.step - before.step)
    # By halves, because the whole difference can overflow. Equal ends give that very value.
    half = share * (after.loss / 2 - before.loss / 2)
    loss = before.loss + half + half
    is_negated = (before.loss, after.loss) != (before.value, after.value)
    return Score(loss, False, after.number, step, -loss if is_negated else loss)


def discard(scores: list[Score], score: Score) -> None:
    """Take `score` out of a sorted list that holds it."""
    del scores[bisect_left(scores, score)]


class Tracker(ABC):
    """A summary of every trial's own curve. Failed and set-aside trials have none.

    What a subclass keeps must depend on where each trial stands now, never on when it looked.
    """

    def __init__(self) -> None:
        self._seq = 0
        # For each unfinished trial, its reports and how many of them have been added.
        self._read: dict[int, tuple[Sequence[Report], int]] = {}
        # The furthest step at which a trial has completed: as far as we know, the objective's last.
        self.last_step = -1

    def catch_up(self, view: StudyView, objective: int) -> None:
        self._read_trials(view, objective, view.touched_since(self._seq))
        self._seq = view.seq

    def _read_trials(self, view: StudyView, objective: int, numbers: Iterable[int]) -> None:
        sign = view.config.signs[objective]
        for number in dict.fromkeys(numbers):
            state, reports = view.state(number), view.reports(number)
            assert state is not None
            if state is COMPLETE and reports and not view.is_carried(number):
                self.last_step = max(self.last_step, reports[-1].step)
            if state is FAILED or number in view.set_aside:
                state, reports = FAILED, ()
            seen, count = self._read.pop(number, (reports, 0))
            if (reports is not seen and count) or number in view.set_aside:
                self.forget(number)
                count = 0
            for report in reports[count:]:
                if report.replicate is None:
                    value = report.values[objective]
                    is_nan = math.isnan(value)
                    loss = math.inf if is_nan else sign * value
                    score = Score(loss, is_nan, number, report.step, value)
                    self.add(view, score, report.checkpoint is not None)
            if not state.is_finished():
                self._read[number] = reports, len(reports)
            self.settle(view, number, state)

    @abstractmethod
    def add(self, view: StudyView, score: Score, saved: bool) -> None:
        """Take in a trial's next report. `saved` says that it came with a checkpoint."""

    @abstractmethod
    def forget(self, number: int) -> None:
        """Drop all of a trial's reports. Those that still stand are added again."""

    @abstractmethod
    def settle(self, view: StudyView, number: int, state: TrialState) -> None:
        """Take in a trial's state, after its reports."""


T = TypeVar("T", bound=Tracker)


@dataclass(frozen=True)
class ByMetric:
    """A scheduler that ranks trials by one objective: `metric`, by name or by position."""

    metric: str | int | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.metric is not None:
            what = f"metric of {type(self).__name__}"
            given = self.metric
            checked = text(given, what) if isinstance(given, str) else whole(given, what, least=0)
            object.__setattr__(self, "metric", checked)

    def check(self, config: StudyConfig) -> None:
        self._objective(config)

    def _objective(self, config: StudyConfig) -> int:
        labels, metric = config.value_labels, self.metric
        if metric in labels:
            return labels.index(metric)
        if metric in range(len(labels)) or (metric is None and len(labels) == 1):
            return int(metric or 0)
        name = type(self).__name__
        cause = f"this study has {len(labels)}" if metric is None else f"none is {metric!r}"
        raise UsageError(
            f"{name} ranks trials by one objective, and {cause}. "
            f"Name one of {list(labels)}, as in {name}(metric={labels[0]!r})"
        )


@dataclass(frozen=True)
class Tracking(ByMetric, Generic[T]):
    """One that keeps a `Tracker` for each study."""

    _trackers: Cache[T] = field(default_factory=Cache, init=False, repr=False, compare=False)

    @contextmanager
    def _tracked(self, view: StudyView, make: Callable[[], T]) -> Iterator[T]:
        with self._trackers.borrow(view, make) as tracker:
            tracker.catch_up(view, self._objective(view.config))
            yield tracker
