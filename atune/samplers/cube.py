"""Unit-cube coordinates, in which a model sees every parameter alike."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from atune.journal.columns import Columns, Floats, as_number
from atune.model.distributions import (
    CategoricalDistribution,
    Distribution,
    Space,
)
from atune.samplers.protocol import Request
from atune.seeding.values import draw

_LAST_BELOW_ONE = 1 - 2.0**-53


def has_one_value(distribution: Distribution) -> bool:
    if isinstance(distribution, CategoricalDistribution):
        return distribution.size == 1
    return distribution.low == distribution.high


def is_continuous(distribution: Distribution) -> bool:
    return getattr(distribution, "step", 1) is None


def value_at(coordinate: float, distribution: Distribution) -> Any:
    """The value that a random word would give if it stood at `coordinate`, clipped to [0, 1]."""
    if coordinate >= 1 and not isinstance(distribution, CategoricalDistribution):
        return distribution.high
    if coordinate <= 0 and not isinstance(distribution, CategoricalDistribution):
        return distribution.low
    return draw(int(min(max(coordinate, 0.0), _LAST_BELOW_ONE) * 2.0**64), distribution)


class Cube:
    """A space whose ranges all run from 0 to 1, with its names sorted. Make one with `cube_of`.

    A log range is linear in its logarithm. Each value of a grid, and each choice, stands in the
    middle of a cell of its own, so uniform coordinates are random search. Points are the rows of
    an array. A coordinate is NaN where a value is absent or has no place, and lies outside
    [0, 1] where a value lies outside its range.
    """

    def __init__(self, space: Space) -> None:
        self.space = dict(sorted(space.items()))
        self.names = list(self.space)
        columns = np.array([_axis(each) for each in self.space.values()]).reshape(-1, 5).T.copy()
        self._shrink, self._origin, self._span, self._step, log = columns
        self._log = log > 0
        self._has_log, self._has_shrink = self._log.any(), (self._shrink != 1).any()
        # How many choices each parameter has, or 0 if it is a number.
        self.choices = np.array(
            [len(getattr(each, "choices", ())) for each in self.space.values()], int
        )
        self.categorical = self.choices > 0
        self.discrete = self._step > 0
        self.any_discrete = bool(self.discrete.any())

    def __len__(self) -> int:
        return len(self.names)

    def valued(self, columns: Columns) -> Floats:
        """A point for each row."""
        return self.encode(np.array(columns.params(self.space)).T)

    def pending(self, request: Request) -> Floats:
        """The points of the latest other unfinished trials, NaN where they have no value yet."""
        others = [trial for trial in request.view.latest_pending if trial.number != request.number]
        return self.points([(trial.params, trial.distributions) for trial in others])

    def point(self, params: Mapping[str, Any], space: Space) -> Floats:
        """The point of a trial that drew `params` from `space`."""
        point: Floats = self.points([(params, space)])[0]
        return point

    def points(self, trials: Sequence[tuple[Mapping[str, Any], Space]]) -> Floats:
        return self.encode_rows([self.numbers(params, space) for params, space in trials])

    def encode_rows(self, rows: Sequence[Sequence[float]]) -> Floats:
        return self.encode(np.array(rows).reshape(len(rows), len(self)))

    def params(self, point: Floats) -> dict[str, Any]:
        return dict(
            zip(self.names, map(value_at, point.tolist(), self.space.values()), strict=True)
        )

    def encode(self, numbers: Floats) -> Floats:
        """Points from rows of values, with each choice given as its index."""
        with np.errstate(all="ignore"):
            if self._has_log:
                numbers = np.where(
                    self._log, np.log(np.where(numbers > 0, numbers, np.nan)), numbers
                )
            if self._has_shrink:
                numbers = numbers * self._shrink
            points: Floats = numbers - self._origin
            points /= self._span
        return points

    def snap(self, points: Floats) -> Floats:
        """Move each discrete coordinate, which lies in [0, 1], to the place of its value."""
        if not self.any_discrete:
            return points
        points = points.copy()
        for axis in np.flatnonzero(self.discrete):
            inside = np.minimum(points[..., axis], _LAST_BELOW_ONE)
            origin, span = self._origin[axis], self._span[axis]
            if self._log[axis]:
                whole = np.floor(np.exp(origin + span * np.clip(inside, 1e-12, 1 - 1e-12)) + 0.5)
                points[..., axis] = (np.log(whole) - origin) / span
            elif (cell := self._step[axis] / span) > 2.0**-52:
                points[..., axis] = (np.floor(np.minimum(inside, 1 - cell / 2) / cell) + 0.5) * cell
        return points

    def cells(self, points: Floats) -> Floats:
        """How far apart neighbouring values are at each coordinate: 0 for a continuous one."""
        logs = np.where(self._log & self.discrete, self._origin + self._span * points, 0.0)
        cells: Floats = self._step / self._span * np.exp(-logs)
        return cells

    def numbers(self, params: Mapping[str, Any], space: Space) -> list[float]:
        """A trial's values as a row for `encode`."""
        return [as_number(name, each, params, space) for name, each in self.space.items()]


def cube_of(space: Space) -> Cube:
    return _cube_of(tuple(space.items()))


def inside(points: Floats, margin: float = 1e-9) -> Any:
    """Which points have every coordinate, and have it in range give or take `margin`."""
    return ((points >= -margin) & (points <= 1 + margin)).all(axis=-1)


def coincide(points: Floats, others: Floats) -> Any:
    """Which of `points` are among `others`."""
    # Few pairs agree in one coordinate and fewer in each further one.
    mine, theirs = np.nonzero(np.abs(points[:, :1] - others[:, 0]) < 1e-9)
    for axis in range(1, points.shape[1]):
        same = np.abs(points[mine, axis] - others[theirs, axis]) < 1e-9
        mine, theirs = mine[same], theirs[same]
    return np.bincount(mine, minlength=len(points)) > 0


@lru_cache(maxsize=256)
def _cube_of(items: tuple[tuple[str, Distribution], ...]) -> Cube:
    return Cube(dict(items))


def _axis(distribution: Distribution) -> tuple[float, float, float, float, bool]:
    """(shrink, origin, span, step, log): a coordinate is (shrink * value - origin) / span."""
    if isinstance(distribution, CategoricalDistribution):
        return 1.0, -0.5, distribution.size, 1.0, False
    step = distribution.step or 0.0
    low, high = float(distribution.low), float(distribution.high)
    # A range may be wider than the largest float.
    shrink = 1.0 if math.isfinite(abs(low) + abs(high) + step) or distribution.log else 0.25
    low, high, step = shrink * low, shrink * high, shrink * step
    low, high = low - step / 2, high + step / 2
    if distribution.log:
        low, high = np.log([low, high]).tolist()
    # Where floats cannot tell the ends apart, all values share one place.
    return shrink, low, high - low or 1.0, step, distribution.log
