"""The space that a study has searched, as its trials show it, and the trials as points in it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from atune.analysis.branches import LEAST_HOLDERS, Branch, Draws, Usage, cover, usages
from atune.analysis.conditions import ALWAYS, Column
from atune.journal.columns import Floats, as_number
from atune.journal.state import StudyState
from atune.journal.view import StudyView
from atune.model.distributions import Distribution, Space
from atune.samplers.cube import Cube, value_at
from atune.samplers.gaussian_process import Mask
from atune.seeding.arrays import evenly_spread


class Axis(NamedTuple):
    """A parameter in one of its branches, which is given by its place among them."""

    name: str
    branch: int


class Searched:
    """A row for each valued trial, and a column for each axis that varied, sorted by name."""

    def __init__(self, view: StudyView, study: StudyState) -> None:
        self.columns = columns = view.columns
        numbers = columns.numbers.tolist()
        self.own = np.array([not view.is_carried(number) for number in numbers], bool)
        spaces = [study.trials[number].space() for number in numbers]
        # A carried trial's ranges are another study's, so they count only for want of others.
        counted = self.own | ~self.own.any()
        draws = _draws(spaces, counted)
        declared = {} if self.own.any() else dict(view.config.space or {})
        # For each name, in the order of first use, what covers all that it was drawn from.
        self.space = {name: cover(each.distributions) for name, each in draws.items()} | declared
        common = {n: self.space[n] for n, each in draws.items() if each.held >= LEAST_HOLDERS}
        by_name = dict(zip(common, columns.params(common), strict=True))
        parents = [
            Column(name, self.space[name], values)
            for name, values in by_name.items()
            if _varies(values) and len({each.kind for each in draws[name].distributions}) == 1
        ]
        # Parents come first.
        self.usages = usages(draws, parents, counted) | {
            name: Usage(ALWAYS, [Branch(each, None, False)]) for name, each in declared.items()
        }
        values, asked = {}, []
        for name in sorted(self.usages.keys() & {*common, *declared}):
            usage = self.usages[name]
            for place, taken in enumerate(usage.taken(by_name, len(numbers))):
                column = columns.param(name, usage.branches[place].distribution)
                if _varies(column := np.where(taken, column, np.nan)):
                    values[Axis(name, place)] = column
                    asked.append(taken)
        self.axes = list(values)
        # A cube sorts its keys.
        self.cube = Cube(
            {f"{at:09}": self.branch(axis).distribution for at, axis in enumerate(values)}
        )
        # A choice is given as its index. NaN where a trial has no value.
        self.values = np.array([*values.values()], np.float64).reshape(len(values), len(numbers)).T
        # An enqueued or carried value may lie far outside its range.
        self.points = np.clip(self.cube.encode(self.values), -1.0, 2.0)
        self.present = ~np.isnan(self.points)
        # Where a trial lacks a value for no reason that its other parameters give.
        self.unexplained = np.array(asked, bool).reshape(self.present.T.shape).T & ~self.present

    def branch(self, axis: Axis) -> Branch:
        return self.usages[axis.name].branches[axis.branch]

    def spread(self, count: int) -> tuple[Floats, Floats]:
        """Two independent sets of points, as random search would draw them among tried choices."""
        width = len(self.axes)
        drawn = evenly_spread(np.full(2 * width, 0.5), count)
        both = np.stack([drawn[:, :width], drawn[:, width:]])
        snapped = self.cube.snap(both).copy()
        for axis in np.flatnonzero(self.cube.categorical):
            tried = np.unique(self.points[self.present[:, axis], axis])
            snapped[..., axis] = tried[(both[..., axis] * len(tried)).astype(int)]
        return snapped[0], snapped[1]

    def as_used(self, points: Floats) -> Floats:
        """With NaN for each axis that a trial at such a point would not ask for."""
        points, values = points.copy(), dict[str, Floats]()
        places = {axis: place for place, axis in enumerate(self.axes)}
        parents = set[str]().union(*(usage.parents for usage in self.usages.values()))
        for name, usage in self.usages.items():
            if name in parents:
                values[name] = np.full(len(points), np.nan)
            elif all(Axis(name, at) not in places for at in range(len(usage.branches))):
                continue
            for at, taken in enumerate(usage.taken(values, len(points))):
                place = places.get(Axis(name, at))
                if name in parents:
                    # A branch that did not vary has no column.
                    own = np.full(len(points), 0.5) if place is None else points[:, place]
                    values[name][taken] = self._numbers(Axis(name, at), own[taken])
                if place is not None:
                    points[~taken, place] = np.nan
        return points

    def _numbers(self, axis: Axis, coordinates: Floats) -> Floats:
        """The values at these coordinates, as a rule takes them."""
        name, each = axis.name, self.branch(axis).distribution
        distinct, places = np.unique(coordinates, return_inverse=True)
        numbers = [
            as_number(name, self.space[name], {name: value_at(coordinate, each)}, {name: each})
            for coordinate in distinct.tolist()
        ]
        found: Floats = np.array(numbers, np.float64)[places]
        return found


def _varies(column: Floats) -> bool:
    held = column[np.isfinite(column)]
    return len(held) >= LEAST_HOLDERS and bool(held.min() < held.max())


def _draws(spaces: Sequence[Space], counted: Mask) -> dict[str, Draws]:
    """For each name that a `counted` trial used, in the order of first use."""
    rows: dict[int, list[int]] = {}
    for row, space in enumerate(spaces):
        rows.setdefault(id(space), []).append(row)
    seen: dict[str, dict[int, tuple[Distribution, list[int]]]] = {}
    for members in rows.values():
        for name, each in spaces[members[0]].items():
            seen.setdefault(name, {}).setdefault(id(each), (each, []))[1].extend(members)
    found = {}
    for name, uses in seen.items():
        arrays = [(each, np.array(members)) for each, members in uses.values()]
        own = [(each, members[counted[members]]) for each, members in arrays]
        if own := sorted((use for use in own if len(use[1])), key=lambda use: use[1].max()):
            held = sum(len(members) for _, members in arrays)
            found[name] = Draws([each for each, _ in own], [members for _, members in own], held)
    return found
