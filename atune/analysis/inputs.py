"""The trials, and points all over the space, as a model takes them."""

import numpy as np

from atune.analysis.outliers import blamed
from atune.analysis.searched import Searched
from atune.analysis.surrogate import Surrogate, nearest
from atune.journal.columns import Floats
from atune.samplers.gaussian_process import Mask

_POINTS, _COVERING = 1024, 384


class Inputs:
    """An absent number is in the middle, and a choice is -1.

    Where no parameter explains an absence, as when one was added later, a last column tells such
    trials apart. It is 0 wherever shares are measured.
    """

    def __init__(self, searched: Searched) -> None:
        self.searched, choices = searched, searched.cube.categorical
        self._absent = np.where(choices, -1.0, 0.5)
        unexplained = searched.unexplained
        self._groups = np.zeros((len(unexplained), 0))
        if unexplained.any():
            groups = np.unique(unexplained, axis=0, return_inverse=True)[1]
            self._groups = groups.astype(np.float64).reshape(-1, 1)
        self.categorical = np.r_[choices, np.ones(self._groups.shape[1], bool)]
        self.points = np.column_stack([self._filled(searched.points), self._groups])
        self.first, self.second = searched.spread(_POINTS)
        self.spread = self.of_draws(self.first)
        self.closest = nearest(self.points, self.spread[:_COVERING], self.categorical)

    def model(self, targets: Floats, kept: Mask) -> Surrogate:
        """`targets` has one for each trial that is `kept`."""
        points, closest = self.points[kept], self.closest
        if not kept.all():
            closest = nearest(points, self.spread[:_COVERING], self.categorical)
        return Surrogate(points, targets, self.categorical, self.spread, closest)

    def blamed(self, diverged: Mask) -> int | None:
        cube = self.searched.cube
        return blamed(self.points[:, : len(cube)], diverged, cube.categorical)

    def of_draws(self, points: Floats) -> Floats:
        return self.of_used(self.searched.as_used(points))

    def of_used(self, points: Floats) -> Floats:
        groups = np.zeros((len(points), self._groups.shape[1]))
        return np.column_stack([self._filled(points), groups])

    def _filled(self, points: Floats) -> Floats:
        return np.where(np.isnan(points), self._absent, points)
