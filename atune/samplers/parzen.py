"""A mixture of kernels in the unit cube: the density estimate of `Tpe`."""

import math

import numpy as np

from atune.journal.columns import Floats
from atune.samplers.cube import Cube

# numpy has no erf. This table of it is right to 2e-4, which is ample for a weight.
_STEPS_PER_WIDTH = 1024
_DISTANCES = np.arange(5 * _STEPS_PER_WIDTH) / _STEPS_PER_WIDTH
_MASSES = np.array([math.erf(distance / 2**0.5) / 2 for distance in _DISTANCES.tolist()])
# Points times kernels in one block, for up to 16 parameters.
_BLOCK_CELLS = 12_288


class Mixture:
    """One kernel at each of `centres`, and a uniform prior of weight 1.

    A kernel is a product over the parameters, so a draw takes all its coordinates from one. For a
    number it is a normal of that parameter's width, truncated to the range. For a choice it keeps
    the centre's or, with the width as its chance, takes any.
    """

    def __init__(self, cube: Cube, centres: Floats, widths: Floats, weights: Floats) -> None:
        self._cube, self._centres, self._widths, self._weights = cube, centres, widths, weights

    def draw(self, shares: Floats) -> Floats:
        """A point for each row of uniforms, which has one more column than the cube."""
        cube, widths = self._cube, self._widths
        ends = self._weights.cumsum()
        kernels = ends.searchsorted(shares[:, 0] * (ends[-1] + 1))
        shares = shares[:, 1:]
        centres = self._centres.take(kernels, axis=0, mode="clip")
        below, above = _mass_within(centres, widths), _mass_within(1 - centres, widths)
        masses = shares * (below + above) - below
        points = centres + np.copysign(widths * np.interp(abs(masses), _MASSES, _DISTANCES), masses)
        if cube.any_discrete:
            choices = np.where(shares < widths, shares / widths, centres)
            points = np.where(cube.categorical, choices, points)
        points = np.where((kernels == len(ends))[:, None], shares, points)
        return cube.snap(np.minimum(np.maximum(points, 0.0), 1.0))

    def log_density(self, points: Floats) -> Floats:
        """O(points * kernels * parameters), nearly all of it in matrix products.

        The kernels go in blocks so small that their memory is reused and BLAS starts no threads,
        which crawl when the cores are busy.
        """
        size = max(1, _BLOCK_CELLS // len(points) // -(-len(self._cube) // 16))
        total = np.zeros(len(points))  # The prior has density 1 and weight 1.
        for start in range(0, len(self._weights), size):
            total = np.logaddexp(total, self._log_sum(points, slice(start, start + size)))
        return total - math.log(self._weights.sum() + 1)

    def _log_sum(self, points: Floats, block: slice) -> Floats:
        cube, widths, numbers = self._cube, self._widths, points
        centres = self._centres[block].T
        if cube.any_discrete:
            numeric = ~cube.categorical
            centres, widths, numbers = centres[numeric], widths[numeric], points[:, numeric]
        across = widths[:, None]
        masses = _mass_within(centres, across)
        masses += _mass_within(1 - centres, across)
        centres, numbers = centres / across, numbers / widths
        logs = numbers @ centres
        logs -= (np.log(masses, out=masses) + centres * centres / 2).sum(axis=0)
        if cube.any_discrete:
            for axis in np.flatnonzero(cube.categorical):
                stray, count = self._widths[axis], cube.choices[axis]
                same = np.abs(points[:, axis, None] - self._centres[block, axis]) < 0.5 / count
                logs += np.where(same, math.log(stray + (1 - stray) * count), math.log(stray))
        top = logs.max(axis=1)
        logs -= top[:, None]
        top -= (numbers * numbers / 2 + np.log(widths * math.sqrt(math.tau))).sum(axis=1)
        # What lies this far below the top adds nothing, and exp is slow where it underflows.
        np.exp(np.maximum(logs, -600.0, out=logs), out=logs)
        sums: Floats = top + np.log(np.einsum("pk,k->p", logs, self._weights[block]) + 1e-300)
        return sums


def _mass_within(distances: Floats, widths: Floats) -> Floats:
    """The mass of a normal between its centre and a point at each distance from it."""
    steps = distances * (_STEPS_PER_WIDTH / widths)
    steps += 0.5
    return _MASSES.take(steps.astype(np.intp), mode="clip")
