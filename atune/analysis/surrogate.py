"""A model of the loss over the whole space: a Gaussian process, and draws from it.

The kernel is fitted to a few hundred trials, and up to 10,000 then count in a regression on the
kernel's values at those (a subset of regressors).
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from atune.analysis.steps import Steps
from atune.journal.columns import Floats
from atune.samplers.gaussian_process import Kernel, Mask, evidence, whitener_of
from atune.samplers.ranking import Rows, thinned
from atune.seeding.arrays import normals
from atune.seeding.streams import Stream

FITTED = 240
_DRAWS = 40
# Basis points that are no trials let the draws differ where no trial has been.
_UNTRIED = 80
_BLOCK, _CELLS = 2048, 2**19
# With more trials than this, further ones hardly change the regression.
_REGRESSED = 10_000
# How hard the fit is pulled towards leaving a parameter out.
_SPARSITY = 0.5
# Steps were chosen to suit the trials, so they must err so many times less to be believed.
_HANDICAP = 10.0
# Chosen so that intervals hold the truth under each sampler: `python -m tools.bench_importances`.
_OF_CROWDING, _OF_UNSURE = 2.0, 0.8


class Surrogate:
    """`spread` covers the space evenly, and `closest` has the nearest row to each of its points."""

    def __init__(
        self, points: Floats, losses: Floats, categorical: Mask, spread: Floats, closest: Rows
    ) -> None:
        rows = fitted_rows(closest, len(points))
        unit = float(losses[rows].std() or losses.std())
        self.targets = (losses - losses[rows].mean()) / unit
        taken = np.unique(np.r_[rows, closest, thinned(np.arange(len(points)), _REGRESSED)])
        points, targets, self.count = points[taken], self.targets[taken], len(taken)
        rows, closest = np.searchsorted(taken, rows), np.searchsorted(taken, closest)
        # The gain is the log of how much likelier the results are under the model than as noise.
        self.kernel, self.gain = _fit(points[rows], targets[rows], categorical)
        self.noise = math.sqrt(self.kernel.noise) * unit
        self._basis = np.concatenate([points[rows], spread[:_UNTRIED]])
        whitener = whitener_of(self._covariances(self._basis), 1e-9 * self.kernel.scale)
        features = self._covariances(points) @ whitener.T
        root = whitener_of(features.T @ features, self.kernel.noise)
        whitened = features @ root.T
        mean = whitened.T @ targets
        leverages = np.minimum((whitened**2).sum(axis=1), 1 - 1e-9)
        errors = (targets - whitened @ mean) / (1 - leverages)
        # How much of the variance it predicts in trials that it has not seen, one at a time.
        self.explained = float(max(0.0, 1 - np.mean(errors**2) / targets.var()))
        # The standard error of an effect, as a part of the whole. Errors count by how much of the
        # space their trials stand for, and trials that crowd together count as few.
        unexplained = np.mean(errors[closest] ** 2)
        signal = max(np.var((targets - errors)[closest]), 1e-12)
        effective = _effective_count(closest, len(points))
        self.doubt = float(np.sqrt(unexplained / signal / effective))
        noise = normals(Stream(0, "importances"), len(mean), _DRAWS) * np.sqrt(self.kernel.noise)
        self._weights = whitener.T @ (root.T @ np.column_stack([mean, mean[:, None] + noise]))
        probes = spread[: len(closest)]
        covered = self._covariances(probes) @ whitener.T
        # How much its best guess varies over the space.
        self.deviation = max(float(np.std(covered @ root.T @ mean)), 1e-6)
        variances = self.kernel.noise * ((covered @ root.T) ** 2).sum(axis=1)
        variances += np.maximum(self.kernel.scale - (covered**2).sum(axis=1), 0.0)
        unsure = math.sqrt(variances.mean()) / self.deviation
        untried = float((np.abs(points[closest] - probes) > 1e-9).any(axis=1).mean())
        # As `doubt`, for what no trial has seen, of which errors say nothing. Where trials crowd,
        # `unsure` is far too small, since the crowd chose the kernel: hence its root.
        crowding = _OF_CROWDING * unsure**0.25 / effective
        self.unseen = untried * (crowding + _OF_UNSURE * unsure / math.sqrt(effective))
        steps = Steps(points[rows], targets[rows], categorical)
        weights = 1 + np.bincount(closest, minlength=len(points))[rows]
        is_stepped = _HANDICAP * (weights @ steps.errors**2) < weights @ errors[rows] ** 2
        self._steps = steps if is_stepped else None

    def at(self, points: Floats) -> Floats:
        """A row for each point: the best guess, and then each draw."""
        values: Floats = self._covariances(points) @ self._weights
        if self._steps:
            values[:, 0] = self._steps.at(points)
        return values

    def _covariances(self, points: Floats) -> Floats:
        blocks = (points[start : start + _BLOCK] for start in range(0, len(points), _BLOCK))
        return np.concatenate([self.kernel.between(block, self._basis)[0] for block in blocks])


def nearest(points: Floats, wanted: Floats, categorical: Mask) -> Rows:
    """For each of `wanted`, the row of `points` that lies closest."""
    numbers, asked = points[:, ~categorical], wanted[:, ~categorical]
    sizes, found = (numbers**2).sum(axis=1), []
    # A few at a time, since a table of all the distances is slow to allocate.
    for start in range(0, len(wanted), step := max(8, _CELLS // len(points))):
        squares = -2 * asked[start : start + step] @ numbers.T
        squares += sizes
        for axis in np.flatnonzero(categorical):
            squares += 0.5 * (wanted[start : start + step, axis, None] != points[:, axis])
        found.append(squares.argmin(axis=1))
    return np.concatenate(found)


def _effective_count(closest: Rows, count: int) -> float:
    """One over the chance that two points of the space have the same nearest trial."""
    sizes, total = np.bincount(closest), len(closest)
    return min(count, total * (total - 1) / max(int(sizes @ (sizes - 1)), 1))


def fitted_rows(closest: Rows, count: int) -> NDArray[np.intp]:
    """Most cover the space, since an adaptive sampler puts nearly all its trials in one place."""
    covering = np.array([*dict.fromkeys(closest.tolist())][: FITTED * 3 // 4], np.intp)
    rest = thinned(np.setdiff1d(np.arange(count), covering), FITTED - len(covering))
    return np.sort(np.concatenate([covering, rest]))


def _fit(points: Floats, targets: Floats, categorical: Mask) -> tuple[Kernel, float]:
    """The samplers' prior keeps every parameter in play. This one lets a parameter drop out."""

    def misfit(logs: Floats) -> tuple[float, Floats]:
        found = evidence(Kernel.of(logs, categorical), points, targets)
        pulls = np.r_[_SPARSITY * np.exp(logs[:-2] / 2), 0.0, 0.0]
        return pulls.sum() - found.log, pulls / 2 - found.by_logs

    width = len(categorical)
    # From the smooth start alone, a short wave can pass for noise. With many trials that is rare.
    starts = [(2 / width, -2.0), (min(8.0, 40 / width), -4.0)][: 1 + (len(points) < FITTED)]
    bounds = [(-14.0, 7.0)] * width + [(-5.0, 6.0), (-12.0, 1.0)]
    options = {"maxiter": 40, "maxfun": 45, "ftol": 1e-5, "gtol": 1e-2}
    logs = (np.r_[np.full(width, np.log(relevance)), 0.0, noise] for relevance, noise in starts)
    fits = (minimize(misfit, x, (), "L-BFGS-B", True, bounds=bounds, options=options) for x in logs)
    found = min(fits, key=lambda each: each.fun)
    return Kernel.of(found.x, categorical), float(targets @ targets / 2 - found.fun)
