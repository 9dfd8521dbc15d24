"""The space that a study has searched, as its trials show it, and the trials as points in it."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from atune.journal.columns import Floats
from atune.journal.state import StudyState
from atune.journal.view import StudyView
from atune.model.distributions import CategoricalDistribution, Distribution, exact_key
from atune.samplers.cube import Cube
from atune.seeding.arrays import evenly_spread

Mask = NDArray[np.bool_]

# Fewer trials than this say nothing about a parameter.
_LEAST_HOLDERS = 3
_MOST_CONDITIONS = 3
_LEAST_EXCLUDED = 2


class Condition(NamedTuple):
    """What the parameter in column `parent` was in every trial that used some other one."""

    parent: int
    # The coordinates of some choices or, for a number, of the two ends of a span.
    among: Floats
    is_span: bool

    def holds(self, points: Floats) -> Mask:
        column = points[:, self.parent]
        if self.is_span:
            return np.asarray((self.among[0] <= column) & (column <= self.among[1]))
        return np.isin(column, self.among)


class Searched:
    """A row for each valued trial, and a column for each parameter that varied, sorted by name."""

    def __init__(self, view: StudyView, study: StudyState) -> None:
        self.columns = columns = view.columns
        numbers = columns.numbers.tolist()
        self.own = np.array([not view.is_carried(number) for number in numbers], bool)
        spaces = [study.trials[number].space() for number in numbers]
        own = [space for space, is_own in zip(spaces, self.own, strict=True) if is_own]
        # A carried trial's ranges are another study's, so they count only for want of others.
        self.space = _covering(own or spaces, {} if own else view.config.space or {})
        holders = Counter(chain.from_iterable(spaces))
        common = {
            name: each for name, each in self.space.items() if holders[name] >= _LEAST_HOLDERS
        }
        values = dict(zip(common, columns.params(common), strict=True))
        self.cube = Cube({name: self.space[name] for name in values if _varies(values[name])})
        self.names = self.cube.names
        table = np.array([values[name] for name in self.names], np.float64)
        # A choice is given as its index. NaN where a trial has no value.
        self.values = table.reshape(len(self.names), len(numbers)).T
        # An enqueued or carried value may lie far outside its range.
        self.points = np.clip(self.cube.encode(self.values), -1.0, 2.0)
        self.present = ~np.isnan(self.points)

    @cached_property
    def conditions(self) -> dict[int, list[Condition]]:
        """By column, parents first. There is none for an absence that no parameter explains."""
        counts = self.present.sum(axis=0)
        columns = [int(c) for c in np.argsort(-counts, kind="stable")]
        partial = (c for c in columns if counts[c] < len(self.points))
        return {c: found for c in partial if (found := self._conditions_of(c))}

    def spread(self, count: int) -> tuple[Floats, Floats]:
        """Two independent sets of points, as random search would draw them among tried choices."""
        width = len(self.names)
        drawn = evenly_spread(np.full(2 * width, 0.5), count)
        both = np.stack([drawn[:, :width], drawn[:, width:]])
        snapped = self.cube.snap(both).copy()
        for axis in np.flatnonzero(self.cube.categorical):
            tried = np.unique(self.points[self.present[:, axis], axis])
            snapped[..., axis] = tried[(both[..., axis] * len(tried)).astype(int)]
        return snapped[0], snapped[1]

    def as_used(self, points: Floats) -> Floats:
        """With NaN for each parameter that a trial at such a point would not ask for."""
        points = points.copy()
        for column, conditions in self.conditions.items():
            for condition in conditions:
                points[~condition.holds(points), column] = np.nan
        return points

    def _conditions_of(self, column: int) -> list[Condition]:
        """Greedily, the few that together tell its trials from all the others."""
        used = self.present[:, column]
        # A carried trial may lack it for no reason but its own study's space.
        left, found = ~used & (self.own | ~self.own.any()), list[Condition]()
        candidates = [(each, ~each.holds(self.points)) for each in self._candidates(used)]
        while candidates and left.any() and len(found) < _MOST_CONDITIONS:
            best, excluded = max(candidates, key=lambda pair: int((pair[1] & left).sum()))
            if found and (excluded & left).sum() < _LEAST_EXCLUDED:
                break
            found.append(best)
            left = left & ~excluded
        return [] if left.any() else found

    def _candidates(self, used: Mask) -> Iterator[Condition]:
        """Choices come first and integers next, so that they win a tie."""
        parents = np.asarray(self.present[used].all(axis=0) & self.present[~used].any(axis=0))
        for parent in np.lexsort((~self.cube.discrete, ~self.cube.categorical)).tolist():
            if not parents[parent]:
                continue
            column = self.points[:, parent]
            seen, others = np.unique(column[used]), column[~used]
            if self.cube.categorical[parent]:
                yield Condition(parent, seen, is_span=False)
                continue
            # A threshold lies halfway to the nearest trial on its other side.
            if len(below := others[others < seen[0]]):
                yield Condition(parent, np.array([(below.max() + seen[0]) / 2, np.inf]), True)
            if len(above := others[others > seen[-1]]):
                yield Condition(parent, np.array([-np.inf, (above.min() + seen[-1]) / 2]), True)


def _varies(column: Floats) -> bool:
    held = column[np.isfinite(column)]
    return len(held) >= _LEAST_HOLDERS and bool(held.min() < held.max())


def _covering(
    spaces: list[Mapping[str, Distribution]], declared: Mapping[str, Distribution]
) -> dict[str, Distribution]:
    """For each name, in the order of first use, what covers all that it was drawn from."""
    seen: dict[str, dict[int, Distribution]] = {}
    for space in {id(space): space for space in spaces}.values():
        for name, each in space.items():
            known = seen.setdefault(name, {})
            known.pop(id(each), None)
            known[id(each)] = each
    return {name: _cover([*known.values()]) for name, known in seen.items()} | dict(declared)


def _cover(distributions: list[Distribution]) -> Distribution:
    """The last one gives the kind, the scale and the step."""
    last = distributions[-1]
    alike: list[Any] = [each for each in distributions if each.kind == last.kind]
    if isinstance(last, CategoricalDistribution):
        choices = {exact_key(choice): choice for each in alike for choice in each.choices}
        return CategoricalDistribution(list(choices.values()))
    low, high = min(each.low for each in alike), max(each.high for each in alike)
    if (low, high) == (last.low, last.high):
        return last
    cover: dict[str, Any] = {"low": low, "high": high, "log": last.log and low > 0, "growth": None}
    if last.step and not all(each.step == last.step and _on_grid(each, low) for each in alike):
        cover["step"] = 1 if last.kind == "int" else None
    return replace(last, **cover)


def _on_grid(distribution: Any, low: float) -> bool:
    steps = (distribution.low - low) / distribution.step
    return math.isfinite(steps) and abs(steps - round(steps)) < 1e-9
