"""A mixture of kernels in the unit cube: the density estimate of `Tpe`."""

import math

import numpy as np

from atune.journal.columns import Floats
from atune.samplers.cube import Cube
from atune.seeding.arrays import normal_quantiles

# numpy has no erf. This table of it is right to 2e-4, which is ample for a weight.
_STEPS_PER_WIDTH = 1024
_MASSES = np.array([math.erf(step / _STEPS_PER_WIDTH / 2**0.5) / 2 for step in range(5 * 1024)])


class Mixture:
    """One kernel at each of `centres`, and a uniform prior.

    A kernel is a product over the parameters, so a draw takes all its coordinates from one. For a
    number it is a normal of that parameter's width, truncated to the range. For a choice it keeps
    the centre's or, with the width as its chance, takes any. `weights` need not add up to one.
    """

    def __init__(
        self, cube: Cube, centres: Floats, widths: Floats, weights: Floats, prior: float
    ) -> None:
        self._cube, self._centres, self._widths = cube, centres, widths
        self._weights, self._prior = weights, prior

    def draw(self, shares: Floats) -> Floats:
        """A point for each row of uniforms, which has one more column than the cube."""
        cube, widths = self._cube, self._widths
        ends = self._weights.cumsum()
        kernels = ends.searchsorted(shares[:, 0] * (ends[-1] + self._prior))
        shares = shares[:, 1:]
        centres = self._centres.take(kernels, axis=0, mode="clip")
        below, above = _mass_within(centres, widths), _mass_within(1 - centres, widths)
        points = centres + widths * normal_quantiles(0.5 - below + shares * (below + above))
        if cube.any_discrete:
            choices = np.where(shares < widths, shares / widths, centres)
            points = np.where(cube.categorical, choices, points)
        points = np.where((kernels == len(ends))[:, None], shares, points)
        return cube.snap(np.minimum(np.maximum(points, 0.0), 1.0))

    def log_density(self, points: Floats) -> Floats:
        """O(points * kernels * parameters), nearly all of it in one matrix product."""
        cube, centres, widths, numbers = self._cube, self._centres, self._widths, points
        if cube.any_discrete:
            numeric = ~cube.categorical
            centres, widths, numbers = centres[:, numeric], widths[numeric], points[:, numeric]
        masses = _mass_within(centres, widths) + _mass_within(1 - centres, widths)
        centres, numbers = centres / widths, numbers / widths
        logs = numbers @ centres.T
        logs -= (np.log(masses) + centres * centres / 2).sum(axis=1)
        logs -= (numbers * numbers / 2 + np.log(widths * (2 * math.pi) ** 0.5)).sum(1)[:, None]
        if cube.any_discrete:
            for axis in np.flatnonzero(cube.categorical):
                stray, count = self._widths[axis], cube.choices[axis]
                same = np.abs(points[:, axis, None] - self._centres[:, axis]) < 0.5 / count
                logs += np.where(same, math.log(stray + (1 - stray) * count), math.log(stray))
        # The prior's density is 1. What lies far below the top adds nothing, and exp is slow there.
        top = logs.max(axis=1, initial=0.0)
        logs -= top[:, None]
        densities = np.exp(np.maximum(logs, -600.0, out=logs), out=logs) @ self._weights
        total = self._weights.sum() + self._prior
        result: Floats = top + np.log((densities + self._prior * np.exp(-top.clip(0, 600))) / total)
        return result


def _mass_within(distances: Floats, widths: Floats) -> Floats:
    """The mass of a normal between its centre and a point at each distance from it."""
    steps = distances * (_STEPS_PER_WIDTH / widths) + 0.5
    return _MASSES.take(steps.astype(np.intp), mode="clip")
