"""Whether two groups of trials differ by more than their parameters explain.

A sampler that learns makes later results better anyway. So the results are modelled as one
Gaussian process over the parameters, plus a step between the groups, and the step is estimated.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from atune.journal.columns import Floats
from atune.journal.entry import TrialEntry
from atune.samplers.cube import Cube
from atune.samplers.gaussian_process import Kernel, Mask, evidence, on_one_thread, whitener_of

LEAST_TRIALS, MOST_TRIALS = 5, 100
# In standard errors. The model is never quite right, so two or three would often cry wolf.
_CLEAR = 4.0
# The prior variance of the level and of the step, in standardised results.
_VAGUE = 25.0


class Shift(NamedTuple):
    """In the objective's own unit. A step of less than `margin` would not be told from none."""

    size: float
    margin: float

    @property
    def is_clear(self) -> bool:
        return abs(self.size) > self.margin


def shift_between(
    before: Sequence[TrialEntry], after: Sequence[TrialEntry], objective: int
) -> Shift | None:
    """Of complete trials, in order. None if either side has too few with a finite result."""

    def finite(trials: Sequence[TrialEntry]) -> list[TrialEntry]:
        return [t for t in trials if t.values and abs(t.values[objective]) < 1e150]

    sides = finite(before)[-MOST_TRIALS:], finite(after)[:MOST_TRIALS]
    if min(map(len, sides)) < LEAST_TRIALS:
        return None
    trials = [*sides[0], *sides[1]]
    values = np.array([trial.values[objective] for trial in trials if trial.values])
    is_after = np.arange(len(trials)) >= len(sides[0])
    cube = Cube({name: each for trial in trials for name, each in trial.space().items()})
    points = cube.points([trial.params() for trial in trials])
    points = np.where(np.isnan(points), np.where(cube.categorical, -1.0, 0.5), points.clip(-1, 2))
    kept = _inliers(values, is_after)
    if not (scale := float(values[kept].std())):
        return Shift(0.0, 0.0)
    targets = (values[kept] - values[kept].mean()) / scale
    with on_one_thread():
        step, error = _step(points[kept], targets, is_after[kept], cube.categorical)
    return Shift(step * scale, _CLEAR * error * scale)


def _inliers(values: Floats, is_after: Mask) -> Mask:
    """A trial that has diverged would hide any step. Each side is judged by its own spread."""
    kept = np.ones(len(values), bool)
    for side in (is_after, ~is_after):
        low, high = np.quantile(values[side], [0.15, 0.85])
        reach = 5 * (high - low)
        kept[side] = (low - reach <= values[side]) & (values[side] <= high + reach)
    return kept


def _step(points: Floats, targets: Floats, is_after: Mask, kinds: Mask) -> tuple[float, float]:
    """The step and its standard error, by generalised least squares under the likeliest kernel."""
    design = np.column_stack([np.ones(len(points)), is_after])

    def misfit(logs: Floats) -> tuple[float, Floats]:
        found = evidence(Kernel.of(logs, kinds), points, targets, _VAGUE * design @ design.T)
        return -found.log, -found.by_logs

    start = np.r_[np.zeros(len(kinds)), 0.0, -3.0]
    bounds = [(-8.0, 6.0)] * len(kinds) + [(-6.0, 6.0), (-10.0, 1.0)]
    fit = minimize(misfit, start, jac=True, bounds=bounds, options={"maxiter": 40})
    kernel = Kernel.of(fit.x, kinds)
    whitener = whitener_of(kernel.between(points, points)[0], kernel.noise)
    whitened = whitener @ design
    covariance = np.linalg.inv(whitened.T @ whitened)
    step = (covariance @ whitened.T @ (whitener @ targets))[1]
    return float(step), float(np.sqrt(covariance[1, 1]))
