"""When an open range grows: once the best trials crowd one of its bounds.

Expansions are a fold over the valued trials in journal order. A trial sees some of them and a
replay sees all, so the range that a trial records lies within the replayed one.
"""

import math
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from atune.journal.view import StudyView, study_of
from atune.model.distributions import CategoricalDistribution, Distribution
from atune.model.grid import exact
from atune.model.growth import Range, at_bounds, sides_of
from atune.samplers.folding import Valued, results_of, valued_since
from atune.samplers.ranking import Results

# Once LEAST_TRIALS hold a parameter, a side grows if CROWD of the BEST lie in its outer fifth.
LEAST_TRIALS, BEST, CROWD = 10, 5, 4
# An objective may declare one name in several ways. A fold is kept for so many of them.
_FOLDS_KEPT = 16


class _Folds(dict[str, dict[Range, "_Expansions"]]):
    """By a parameter's name, and then by how it was declared."""


def live_range(view: StudyView, number: int, name: str, distribution: Distribution) -> Distribution:
    """`distribution` as far as it has grown for trial `number`, whatever its own live bounds."""
    if isinstance(distribution, CategoricalDistribution) or distribution.growth is None:
        return distribution
    declared = at_bounds(distribution, distribution.growth.low, distribution.growth.high)
    caches = study_of(view).caches
    folds = (caches.get(_Folds) or caches.put(_Folds())).setdefault(name, {})
    # Out of the cache while it changes, so that Ctrl-C cannot leave it half-done.
    fold = folds.pop(declared, None) or _Expansions(name, declared)
    fold.catch_up(view)
    folds[declared] = fold
    if len(folds) > _FOLDS_KEPT:
        del folds[next(iter(folds))]
    return fold.range_for(number, view.seq)


def replayed_ranges(view: StudyView) -> dict[str, Distribution]:
    """Each open parameter's range, as last declared, after every expansion. O(trials)."""
    study = study_of(view)
    draws = (draw for trial in study.trials for draw in trial.draws if draw.seq <= view.seq)
    spaces = (*(draw.layout.space for draw in draws), view.config.space or {})
    declared = {
        name: each
        for space in spaces
        for name, each in space.items()
        if getattr(each, "growth", None)
    }
    number = len(study.trials)
    return {name: live_range(view, number, name, declared[name]) for name in sorted(declared)}


class _Contenders:
    """The trials that can still be among the best, each with how many beat it."""

    def __init__(self) -> None:
        self._trials: list[Valued] = []
        self._results: Results | None = None
        self._beaten_by = np.zeros(0, np.int64)

    def add(self, view: StudyView, trial: Valued) -> None:
        """O(contenders), or their square if the new trial changes what the others count as."""
        trials = [*self._trials, trial]
        results = results_of(view, trials)
        old, new = results.take(slice(-1)), results.take(slice(-1, None))
        if self._results and all(map(np.array_equal, self._results, old)):
            counts = np.append(self._beaten_by + _beats(new, old)[0], _beats(old, new).sum())
        else:
            counts = _beats(results, results).sum(axis=0)
        kept = np.flatnonzero(counts < BEST)
        self._trials = [trials[row] for row in kept.tolist()]
        self._results, self._beaten_by = results.take(kept), counts[kept]

    def best(self) -> list[Valued]:
        numbers = np.array([trial.number for trial in self._trials])
        rows = np.lexsort((numbers, self._beaten_by))
        return [self._trials[row] for row in rows[:BEST].tolist()]


def _beats(these: Results, those: Results) -> NDArray[np.bool_]:
    """Whether each of `these` beats each of `those`. Of two equals the lower number does."""
    no_worse, sooner = np.ones((), bool), these.numbers[:, None] < those.numbers
    for mine, theirs in zip(these.losses.T[::-1, :, None], those.losses.T[::-1], strict=True):
        no_worse = no_worse & (mine <= theirs)
        sooner = (mine < theirs) | (mine == theirs) & sooner
    mine, theirs = these.violations[:, None], those.violations
    # Infeasible trials form no front, so any order of their losses will do.
    beats: NDArray[np.bool_] = (mine < theirs) | (mine == theirs) & sooner & (no_worse | (mine > 0))
    return beats


class _Expansions:
    """Each side's triggers: the trials whose results made it grow, as (seq, number)."""

    def __init__(self, name: str, declared: Range) -> None:
        self._name, self._declared, self._sides = name, declared, sides_of(declared)
        self._triggers: tuple[list[tuple[int, int]], ...] = ([], [])
        self._seen = 0
        self._set_aside: set[int] = set()
        self._has_constraints = False
        self._trials: list[Valued] = []
        self._contenders = _Contenders()

    def range_for(self, number: int, seq: int) -> Range:
        def level(triggers: list[tuple[int, int]]) -> int:
            seen = (k for k, (at, by) in enumerate(triggers, 1) if at <= seq and by < number)
            return max(seen, default=0)

        low, high = (s.bounds[level(t)] for s, t in zip(self._sides, self._triggers, strict=True))
        return at_bounds(self._declared, low, high)

    def catch_up(self, view: StudyView) -> None:
        """O(contenders) for each new trial: five with one objective, about a front with several."""
        for trial in valued_since(view, self._seen):
            growing = [
                (side, triggers)
                for side, triggers in zip(self._sides, self._triggers, strict=True)
                if len(triggers) + 1 < len(side.bounds)
            ]
            if not growing:
                break
            if not self._counts(trial):
                continue
            self._add(view.at(trial.seq), trial)
            if len(self._trials) < LEAST_TRIALS:
                continue
            best = [each.params[self._name] for each in self._contenders.best()]
            for side, triggers in growing:
                edge = (self._declared, side.anchor, side.bounds[len(triggers)])
                if sum(in_outer_fifth(*edge, value) for value in best) >= CROWD:
                    triggers.append((trial.seq, trial.number))
        self._seen = max(self._seen, view.finished_count)

    def _counts(self, trial: Valued) -> bool:
        drawn_from = trial.space.get(self._name)
        if drawn_from is None or drawn_from.kind != self._declared.kind:
            return False
        return not any(map(math.isnan, trial.measured.losses))

    def _add(self, view: StudyView, trial: Valued) -> None:
        """`view` is where the trial finished."""
        counted = set(view.set_aside), view.has_constraints
        if counted != (self._set_aside, self._has_constraints):
            self._set_aside, self._has_constraints = counted
            self._trials = [each for each in self._trials if each.number not in self._set_aside]
            self._contenders = _Contenders()
            for each in self._trials:
                self._contenders.add(view, each)
        self._trials.append(trial)
        self._contenders.add(view, trial)


@lru_cache(maxsize=4096)  # The best trials seldom change.
def in_outer_fifth(declared: Range, anchor: Any, bound: Any, value: Any) -> bool:
    """Whether `value` lies four fifths of the way from `anchor` to `bound`, or further."""
    if not -math.inf < value < math.inf or (declared.log and value <= 0):  # It was enqueued.
        return False
    start, end, at = exact(anchor), exact(bound), exact(value)
    if declared.step and not declared.log:
        step = exact(declared.step)
        end, at, start = (Fraction(round((each - start) / step)) for each in (end, at, start))
    # On a log scale: 5 ln(at / start) against 4 ln(end / start), without the logarithms.
    lead = at**5 - end**4 * start if declared.log else 5 * (at - start) - 4 * (end - start)
    return bool(lead >= 0 if bound > anchor else lead <= 0)
