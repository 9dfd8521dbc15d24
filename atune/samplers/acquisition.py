"""What a point promises, by Gaussian processes, and the search for the one that promises most."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import erfcx, log_ndtr, ndtr

from atune.journal.columns import Floats
from atune.samplers.cube import Cube, coincide
from atune.samplers.gaussian_process import Mask, Posterior

_LOG_ROOT_TAU = math.log(2 * math.pi) / 2
_STARTS = 8
_MAX_ROUNDS = 3
_MAX_MOVES = 8
_MAX_CHOICES_TRIED = 64


def log_improvement(z: Floats) -> tuple[Floats, Floats]:
    """ln E[max(z - N, 0)] for a standard normal N, and its derivative. It never underflows."""
    high, low = np.maximum(z, -1.0), np.clip(z, -1e6, -1.0)
    direct = high * ndtr(high) + np.exp(-(high**2) / 2 - _LOG_ROOT_TAU)
    # In the tail the density is a common factor (Ament et al., 2023).
    mills = math.sqrt(math.pi / 2) * erfcx(-low / math.sqrt(2))
    rest = np.where(low < -1e3, low**-2, 1 + low * mills)
    logs = np.where(z > -1, np.log(direct), np.log(rest) - z**2 / 2 - _LOG_ROOT_TAU)
    return logs, np.where(z > -1, ndtr(high) / direct, mills / rest)


def log_probability(z: Floats) -> tuple[Floats, Floats]:
    """ln P(N < z) for a standard normal N, and its derivative."""
    return log_ndtr(z), math.sqrt(2 / math.pi) / erfcx(-np.minimum(z, 25.0) / math.sqrt(2))


@dataclass(frozen=True)
class Acquisition:
    """The log of the expected improvement on `best`, times the chance that each constraint holds.

    A constraint holds at or below its limit. With no `best` yet, only that chance counts.
    """

    objective: Posterior
    best: float | None
    constraints: tuple[tuple[Posterior, float], ...] = ()

    def __call__(self, points: Floats, slopes: bool = False) -> tuple[Floats, Floats]:
        """Each point's score and, if asked for, its gradient."""
        scores, gradients = np.zeros(len(points)), np.zeros(points.shape)
        terms = [(model, limit, False) for model, limit in self.constraints]
        if self.best is not None:
            terms.append((self.objective, self.best, True))
        for model, limit, is_objective in terms:
            mean, deviation, mean_slopes, deviation_slopes = model.predict(points, slopes)
            z = (limit - mean) / deviation
            logs, derivatives = log_improvement(z) if is_objective else log_probability(z)
            scores += logs + is_objective * np.log(deviation)
            if slopes:
                gradients -= (derivatives / deviation)[:, None] * mean_slopes
                gradients += ((is_objective - derivatives * z) / deviation)[
                    :, None
                ] * deviation_slopes
        return scores, gradients

    def believing(self, points: Floats) -> "Acquisition":
        """As if `points` had been tried, and had come out as expected."""
        objective = self.objective.believing(points)
        constraints = tuple((model.believing(points), limit) for model, limit in self.constraints)
        feasible = np.ones(len(points), bool)
        for model, limit in constraints:
            feasible &= model.targets[-len(points) :] <= limit
        believed = objective.targets[-len(points) :][feasible].tolist()
        best = min(believed if self.best is None else [self.best, *believed], default=None)
        return replace(self, objective=objective, best=best, constraints=constraints)


class Search:
    """Maximises an acquisition over the `free` coordinates, and shuns the points that it knows."""

    def __init__(self, acquisition: Acquisition, cube: Cube, free: Mask) -> None:
        self._acquisition, self._cube, self._free = acquisition, cube, free

    def best_of(self, candidates: Floats, refine: bool = True) -> Floats:
        """Climb from the best candidates: by gradients along numbers, by moves along the rest."""
        cube, free = self._cube, self._free
        points = candidates[np.argsort(-self._scores(candidates), kind="stable")[:_STARTS]]
        for turn in range(_MAX_ROUNDS if refine else 0):
            # At first a grid is climbed as if it were continuous.
            smooth = free & ~(cube.discrete if turn else cube.categorical)
            climbed = cube.snap(self._climb(points, smooth))
            points = np.where(
                (self._scores(climbed) > self._scores(points))[:, None], climbed, points
            )
            # The starts were climbed as one sum, which leaves each a little short.
            points = points[np.argsort(-self._scores(points), kind="stable")[: 1 if turn else 2]]
            moved = np.array([self._move(point) for point in points])
            if turn and (moved == points).all():
                break
            points = moved
        best: Floats = points[self._scores(points).argmax()]
        return best

    def _scores(self, points: Floats) -> Floats:
        known = coincide(points, self._acquisition.objective.points)
        return np.where(known, -np.inf, self._acquisition(points)[0])

    def _climb(self, starts: Floats, axes: Mask) -> Floats:
        if not axes.any():
            return starts
        # In units of the length scales, the climb is about as steep along every axis.
        scales = np.tile(np.sqrt(self._acquisition.objective.kernel.relevances[axes]), len(starts))
        scales *= 10

        def place(flat: Floats) -> Floats:
            points = starts.copy()
            points[:, axes] = (flat / scales).clip(0, 1).reshape(len(starts), -1)
            return points

        def descent(flat: Floats) -> tuple[float, Floats]:
            scores, gradients = self._acquisition(place(flat), slopes=True)
            return -scores.sum(), -gradients[:, axes].ravel() / scales

        bounds = [(0.0, scale) for scale in scales.tolist()]
        options = {"maxiter": 30, "ftol": 1e-6}
        start = starts[:, axes].ravel() * scales
        return place(
            minimize(descent, start, (), "L-BFGS-B", True, bounds=bounds, options=options).x
        )

    def _move(self, point: Floats) -> Floats:
        """Change one discrete coordinate at a time, for as long as that gains."""
        cube, axes = self._cube, np.flatnonzero(self._free & self._cube.discrete)
        for _ in range(_MAX_MOVES if len(axes) else 0):
            neighbours, cells = [point[None]], cube.cells(point)
            for axis in axes:
                reach = min(cube.choices[axis], _MAX_CHOICES_TRIED) or 3
                places = point[axis] + cells[axis] * np.arange(-reach, reach + 1)
                places = places[(places >= 0) & (places <= 1)]
                neighbours.append(np.tile(point, (len(places), 1)))
                neighbours[-1][:, axis] = places
            points = cube.snap(np.concatenate(neighbours))
            scores = self._scores(points)
            if not scores.max() > scores[0] + 1e-9:
                break
            point = points[scores.argmax()]
        return point
