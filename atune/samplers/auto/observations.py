"""What `Auto` learns from: a bounded number of trials, as arrays."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from atune.journal.columns import Floats
from atune.journal.view import StudyView, study_of
from atune.samplers.auto.search import Box
from atune.samplers.branches import Branches, branches_at
from atune.samplers.cube import Cube, inside
from atune.samplers.folding import recent_failures
from atune.samplers.forecast import forecast_at
from atune.samplers.gaussian_process import Mask
from atune.samplers.protocol import Request
from atune.samplers.ranking import Results, Rows, best_rows, thinned
from atune.samplers.shortlist import shortlist

_BEST_ROWS, _OTHER_ROWS, _NEAR_ROWS, _PENDING_ROWS, _LATEST_ENDINGS = 60, 100, 40, 64, 500
# From so many results on, every other trial looks only near the best one, at a finer scale.
_CLOSE_UP_RESULTS = 100
# A forecast's error is mostly that of its neighbours too, so it does not blur the differences.
_DOUBT_SHARE = 0.45
# More constraints than this are modelled as one: the largest.
_MAX_CONSTRAINTS, _WIDEST_LEVEL = 3, 50.0
# Where a trial has no value. A number stands in the middle, and a choice apart from all others.
_NO_NUMBER, _NO_CHOICE = 0.5, -1.0


class Frame(NamedTuple):
    """How the models see a point: `box` is their unit cube, and an unused name has one place."""

    cube: Cube
    box: Box
    branches: Branches

    @classmethod
    def whole(cls, view: StudyView, cube: Cube) -> "Frame":
        return cls(cube, Box(np.zeros(len(cube)), np.ones(len(cube))), branches_at(view))

    def used(self, points: Floats) -> Floats:
        """Proposals, with NaN for each name that the objective would not ask for."""
        return np.where(self.branches.active(self.cube, points), points, np.nan)

    def seen(self, used: Floats) -> Floats:
        (low, high), absent = self.box, np.where(self.cube.categorical, _NO_CHOICE, _NO_NUMBER)
        return np.where(np.isnan(used), absent, ((used - low) / (high - low)).clip(-1, 2))


class Observations(NamedTuple):
    """A row for each trial with a result or a forecast. Points are NaN where a name is unused."""

    frame: Frame
    is_close_up: bool
    numbers: NDArray[np.int64]
    points: Floats
    # To the best, in units of their median, with a column for each objective; and their deviations.
    gaps: Floats
    doubts: Floats
    # A column for each, which holds at or below 0, and is NaN where a trial did not record it.
    constraints: Floats
    # Feasible, and within today's ranges.
    eligible: Mask
    # The points of the unfinished trials that have no row.
    awaited: Floats


def observe(request: Request, cube: Cube) -> Observations:
    view, frame = request.view, Frame.whole(request.view, cube)
    points, results = shortlist(view, cube, _is_usable, _BEST_ROWS)
    has_many = len(points) >= _CLOSE_UP_RESULTS and len(view.config.signs) == 1
    if is_close_up := has_many and request.number % 2 == 1:
        rows, box = _close_up(cube, points, results)
        frame = frame._replace(box=box)
    else:
        rows = _overview(results)
    results, finished = results.take(rows), len(rows)

    others = [t for t in view.latest_pending if t.number != request.number and t.params]
    others = [others[row] for row in thinned(np.arange(len(others))[::-1], _PENDING_ROWS)]
    unfinished = frame.used(cube.points([(trial.params, trial.distributions) for trial in others]))
    latest = np.flatnonzero(_is_usable(unfinished))
    numbers = np.concatenate([results.numbers, np.array([t.number for t in others], int)[latest]])
    points = np.concatenate([points[rows], unfinished[latest]])

    gaps, doubts = np.empty((2, len(numbers), len(view.config.signs)))
    for objective in range(len(view.config.signs)):
        forecast = forecast_at(view, numbers.tolist(), objective)
        gaps[:, objective], doubts[:, objective] = forecast.final_gaps()
    is_known = ~np.isnan(gaps).any(axis=1)
    # A pruned trial that nothing can be compared with counts as the worst.
    gaps[~is_known], doubts[~is_known] = gaps[is_known].max(axis=0, initial=0.0), 0.0
    kept = is_known | (np.arange(len(numbers)) < finished)
    feasible = np.full(len(numbers), not view.has_constraints)
    feasible[:finished] = results.violations == 0
    recorded = [*map(view.constraints, results.numbers.tolist()), *[()] * len(latest)]
    return Observations(
        frame,
        is_close_up,
        numbers[kept],
        points[kept],
        gaps[kept],
        _DOUBT_SHARE * doubts[kept],
        _levels(recorded)[kept],
        (feasible & inside(np.nan_to_num(points)))[kept],
        points[~kept],
    )


def endings(request: Request, cube: Cube) -> tuple[Frame, Floats, Mask] | None:
    """The latest finished trials' points and which of them failed, if any that ran did."""
    view, trials = request.view, study_of(request.view).trials
    latest, set_aside = recent_failures(view, _LATEST_ENDINGS), view.set_aside
    ran = [number for number in latest if trials[number].draws and number not in set_aside]
    failed = np.array([latest[number] for number in ran], bool)
    if not failed.any():
        return None
    frame = Frame.whole(view, cube)
    return frame, frame.used(_proposed(view, cube, ran)), failed


class _Proposed(NamedTuple):
    """The rows of the last call, nearly all of which the next one needs again."""

    cube: Cube
    rows: dict[int, list[float]]


def _proposed(view: StudyView, cube: Cube, finished: list[int]) -> Floats:
    """All that was proposed, since a trial may fail before it has asked for the rest."""
    study = study_of(view)
    last = study.caches.get(_Proposed)
    known = last.rows if last and last.cube is cube else {}
    rows = {n: known.get(n) or cube.numbers(*study.trials[n].drawn()) for n in finished}
    study.caches.put(_Proposed(cube, rows))
    return cube.encode_rows([*rows.values()])


def _is_usable(points: Floats) -> Mask:
    """A trial somewhat outside today's ranges still tells of what lies inside."""
    usable: Mask = ~np.isnan(points).all(axis=1) & inside(np.nan_to_num(points), margin=1.0)
    return usable


def _overview(results: Results) -> Rows:
    """All rows or, past a limit, the best and an even sample of the rest."""
    if len(results.numbers) <= _BEST_ROWS + _OTHER_ROWS:
        return np.arange(len(results.numbers))
    is_best = np.zeros(len(results.numbers), bool)
    is_best[best_rows(results, _BEST_ROWS)] = True
    return np.union1d(np.flatnonzero(is_best), thinned(np.flatnonzero(~is_best)[::-1], _OTHER_ROWS))


def _close_up(cube: Cube, points: Floats, results: Results) -> tuple[Rows, Box]:
    """The rows nearest to the best one, and a box around it that holds most of them."""
    filled = np.nan_to_num(points, nan=_NO_NUMBER)
    centre = filled[best_rows(results, 1)[0]]
    gaps = np.abs(filled - centre)
    distances = (np.where(cube.categorical, gaps > 1e-9, gaps) ** 2).sum(axis=1)
    count = min(_NEAR_ROWS + 2 * len(cube), _BEST_ROWS + _OTHER_ROWS, len(points))
    rows = np.flatnonzero(distances <= np.partition(distances, count - 1)[count - 1])[-count:]
    centre = centre.clip(0, 1)
    reach = np.maximum(np.quantile(gaps[rows], 0.9, axis=0), 1e-7 + 1.5 * cube.cells(centre))
    # No axis may close so far that the search cannot move along it.
    reach = np.maximum(reach, reach[~cube.categorical].max(initial=0.0) / 8)
    reach[cube.categorical] = 1.0
    return rows, Box((centre - reach).clip(0, 1), (centre + reach).clip(0, 1))


def _levels(recorded: list[tuple[float, ...]]) -> Floats:
    """Constraints on one scale, which is linear near their limit and logarithmic far from it."""
    values = np.full((len(recorded), max(map(len, recorded), default=0)), np.nan)
    for row, each in zip(values, recorded, strict=True) if values.size else ():
        row[: len(each)] = np.where(np.isnan(each), np.inf, each)
    for column in values.T:
        sizes = np.abs(column[np.isfinite(column) & (column != 0)])
        with np.errstate(over="ignore"):
            shares = column / (np.quantile(sizes, 0.5, method="lower") if len(sizes) else 1.0)
        column[:] = np.arcsinh(shares.clip(-_WIDEST_LEVEL, _WIDEST_LEVEL))
    return values if values.shape[1] <= _MAX_CONSTRAINTS else np.fmax.reduce(values, 1)[:, None]
