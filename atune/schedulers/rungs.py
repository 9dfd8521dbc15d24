"""The rungs of successive halving, which `Asha` and `Hyperband` share."""

from array import array
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Callable, Container, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

from atune.journal.caches import Keep, Saved
from atune.journal.view import StudyView, study_of
from atune.model.errors import UsageError
from atune.model.frozen import EMPTY
from atune.model.states import PAUSED, TrialState
from atune.samplers.settings import check_count
from atune.schedulers.protocol import Decision
from atune.schedulers.tracking import Score, Tracker, Tracking, discard, score_between

_NAN = 2**62


class Rung(NamedTuple):
    """Trials compete only with those whose first rung was the same."""

    first_step: int
    step: int


@dataclass(slots=True)
class Climb:
    """One trial's way up."""

    next_rung: Rung
    latest: Score
    furthest: Score | None = None
    scores: tuple[tuple[Rung, Score], ...] = ()
    # Whether the latest report put it on a rung.
    is_new: bool = False
    # How many rungs it stood on at its latest checkpoint, and the step of the next one then.
    saved: int = 0
    step_after_saved: int | None = None
    # Whether the latest report is the first with a checkpoint since it reached a rung.
    can_pause: bool = False


class Standing(NamedTuple):
    """Where a score stands on its rung, of which the best `kept` go on."""

    rung: Rung
    score: Score
    rank: int
    of: int
    kept: int
    cutoff: Score

    def evidence(self) -> dict[str, Any]:
        return {
            "rung": self.rung.step,
            "step": self.score.step,
            "value": self.score.value,
            "rank": self.rank,
            "count": self.of,
            "kept": self.kept,
            "cutoff": self.cutoff.value,
            "cutoff_trials": [self.cutoff.number],
        }

    def __str__(self) -> str:
        return (
            f"{self.score.value:.6g} at step {self.score.step} ranks {self.rank} of {self.of} "
            f"on rung {self.rung.step}, which keeps {self.kept}, "
            f"down to trial {self.cutoff.number} with {self.cutoff.value:.6g}"
        )


class _Scores:
    """One rung's scores in order. They are kept as arrays, as each trial of a study has one."""

    def __init__(self) -> None:
        # The second sorts equal losses: by trial number, and a NaN after an infinity.
        self.columns: list[array[Any]] = [array("d"), array("q"), array("d")]

    def __len__(self) -> int:
        return len(self.columns[0])

    def at(self, place: int, step: int) -> Score:
        loss, tie, value = (column[place] for column in self.columns)
        return Score(loss, tie >= _NAN, tie % _NAN, step, value)

    def place_of(self, score: Score) -> int:
        losses, ties, _ = self.columns
        start, end = bisect_left(losses, score.loss), bisect_right(losses, score.loss)
        return bisect_left(ties, _tie(score), start, end)

    def add(self, score: Score) -> None:
        place = self.place_of(score)
        for column, item in zip(self.columns, (score.loss, _tie(score), score.value), strict=True):
            column.insert(place, item)

    def remove(self, place: int) -> None:
        for column in self.columns:
            del column[place]

    def without(self, numbers: Container[int]) -> "_Scores":
        """O(n)."""
        kept, rest = [tie % _NAN not in numbers for tie in self.columns[1]], _Scores()
        for column, whole in zip(rest.columns, self.columns, strict=True):
            column.extend(compress(whole, kept))
        return rest


def _tie(score: Score) -> int:
    return _NAN * score.is_nan + score.number


class Rungs(Tracker):
    """Each rung's scores in order. All scores on a rung are values at that very step.

    A report puts its trial on the highest rung that it has reached. If it is past that rung, the
    score is read off the line from the report before. With none near, its own step is the rung.
    """

    def __init__(self, first_step: Callable[[int], int], factor: int, top: int | None) -> None:
        super().__init__()
        self._first_step, self._factor, self._top = first_step, factor, top
        self._scores: defaultdict[Rung, _Scores] = defaultdict(_Scores)
        # Of the unfinished trials.
        self.climbs: dict[int, Climb] = {}
        # The paused trials: sorted on the highest rung that each has reached, or else on none.
        self.paused: defaultdict[Rung, list[Score]] = defaultdict(list)
        self.paused_below: set[int] = set()
        self._paused_on: dict[int, tuple[Rung, Score]] = {}

    def is_below_top(self, step: int) -> bool:
        return self._top is None or step < self._top

    def add(self, view: StudyView, score: Score, saved: bool) -> None:
        if (climb := self.climbs.get(score.number)) is None:
            first = self._first_step(score.number)
            climb = self.climbs[score.number] = Climb(Rung(first, first), score)
        reached = None
        while (rung := climb.next_rung).step <= score.step and self.is_below_top(rung.step):
            reached, climb.next_rung = rung, rung._replace(step=rung.step * self._factor)
        climb.latest, climb.is_new = score, reached is not None
        if reached:
            there = self._score_at(reached.step, climb.furthest, score)
            rung = reached._replace(step=there.step)
            self._scores[rung].add(there)
            climb.scores += ((rung, there),)
        if climb.furthest is None or score.step >= climb.furthest.step:
            climb.furthest = score
        climb.can_pause = saved and len(climb.scores) > climb.saved
        if saved:
            climb.saved, climb.step_after_saved = len(climb.scores), climb.next_rung.step

    def _score_at(self, step: int, before: Score | None, after: Score) -> Score:
        # Over a gap wider than that between two rungs, a line is far from a learning curve.
        if before is None or not step < after.step <= before.step * self._factor:
            return after
        return score_between(before, after, step) or after

    def forget(self, number: int) -> None:
        if climb := self.climbs.pop(number, None):
            for rung, score in climb.scores:
                self._scores[rung].remove(self._scores[rung].place_of(score))
        else:  # A finished trial has been set aside.
            for scores in self._scores.values():
                for tie in (number, _NAN + number):
                    with suppress(ValueError):
                        scores.remove(scores.columns[1].index(tie))

    def save(self, keep: Keep) -> Any:
        """The finished trials' scores. Whoever loads them reads the other trials again."""
        finished = ((rung, scores.without(self._read)) for rung, scores in self._scores.items())
        rungs = [[*rung, *map(keep, scores.columns)] for rung, scores in finished]
        return self._seq, self.last_step, rungs, [*self._read]

    def load(self, view: StudyView, objective: int, saved: Saved) -> None:
        self._seq, self.last_step, rungs, unfinished = saved.content
        for first_step, step, *indexes in rungs:
            columns = self._scores[Rung(first_step, step)].columns
            for column, index in zip(columns, indexes, strict=True):
                column.frombytes(saved.arrays[index])
        self._read_trials(view, objective, [*unfinished, *view.touched_since(self._seq)])
        self._seq = view.seq

    def settle(self, view: StudyView, number: int, state: TrialState) -> None:
        if state.is_finished():
            self.climbs.pop(number, None)
        self.paused_below.discard(number)
        if place := self._paused_on.pop(number, None):
            discard(self.paused[place[0]], place[1])
        if state is PAUSED and (climb := self.climbs.get(number)) and climb.scores:
            rung, score = self._paused_on[number] = climb.scores[-1]
            insort(self.paused[rung], score)
        elif state is PAUSED:
            self.paused_below.add(number)

    def standing(self, rung: Rung, score: Score, share_ties: bool) -> Standing:
        """O(log n). Equal values share the best of their ranks, or else rank by trial number."""
        scores = self._scores[rung]
        # Keep at least one, so that the leader always reaches the top and the study has a result.
        kept = max(1, len(scores) // self._factor)
        rank = 1 + scores.place_of(score._replace(number=0) if share_ties else score)
        return Standing(rung, score, rank, len(scores), kept, scores.at(kept - 1, rung.step))

    def stop_or_go(self, number: int, more: Mapping[str, Any] = EMPTY) -> Decision | None:
        """The verdict on the rung that a trial's latest report has put it on, if any."""
        climb = self.climbs.get(number)
        if not (climb and climb.is_new and self.is_below_top(climb.latest.step)):
            return None
        standing = self.standing(*climb.scores[-1], share_ties=True)
        evidence = {**standing.evidence(), **more}
        if standing.score.is_nan:
            return Decision("prune", f"it reported NaN at step {climb.latest.step}", evidence)
        stops = standing.rank > standing.kept
        return Decision("prune" if stops else "continue", str(standing), evidence)


@dataclass(frozen=True)
class Halving(Tracking[Rungs]):
    """A scheduler with rungs, which one worker saves for the next."""

    def _rungs(
        self, view: StudyView, first_step: Callable[[int], int], factor: int, top: int | None
    ) -> AbstractContextManager[Rungs]:
        def save(view: StudyView, keep: Keep) -> Any:
            with self._rungs(view, first_step, factor, top) as rungs:
                return rungs.save(keep)

        def make() -> Rungs:
            rungs = Rungs(first_step, factor, top)
            load = partial(rungs.load, view, self._objective(view.config))
            study_of(view).caches.resume(repr(self), load, save)
            return rungs

        return self._tracked(view, make)


def check_rungs(scheduler: Any) -> None:
    """Refuse a `min_resource`, `max_resource` or `reduction_factor` that makes no ladder."""
    check_count(scheduler, "min_resource", 1, most=2**53)
    check_count(scheduler, "reduction_factor", 2)
    if scheduler.max_resource is not None:
        check_count(scheduler, "max_resource", 1, most=2**53)
        if scheduler.max_resource <= scheduler.min_resource:
            raise UsageError(
                f"max_resource of {type(scheduler).__name__} ({scheduler.max_resource}) must be "
                f"above min_resource ({scheduler.min_resource}), or no trial is ever judged"
            )
