"""Bayesian optimisation: a Gaussian process, and the point of greatest expected improvement."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from atune.journal.cache import Cache
from atune.journal.columns import Floats
from atune.journal.view import StudyView
from atune.model.config import StudyConfig
from atune.model.spelling import knows_optunas_settings
from atune.samplers.acquisition import Acquisition, Search
from atune.samplers.cube import Cube, inside
from atune.samplers.folding import recent_failures
from atune.samplers.gaussian_process import Kernel, Posterior, fit, on_one_thread, standardised
from atune.samplers.protocol import Request
from atune.samplers.random import completed_at_random, joint_stream
from atune.samplers.ranking import Results, Rows, order, scaled, thinned
from atune.samplers.settings import check_count, check_one_objective
from atune.samplers.spaces import shared_cube
from atune.samplers.tpe import completed_by_tpe
from atune.samplers.untried import Tried
from atune.seeding.arrays import evenly_spread, normals, uniforms

_FAR_CANDIDATES, _NEAR_CANDIDATES, _RUNNERS_UP = 1024, 64, 256
# Past this many trials the kernel is fitted anew only at every tenth, and to at most so many.
_ALWAYS_FITTED, _MAX_FITTED = 100, 200
_MAX_MODELLED, _MAX_BELIEVED, _MAX_FORESEEN = 1000, 256, 8
# Far from all trials, the model expects a loss this many deviations worse than their mean. That
# keeps it from spending a small budget on the corners of the cube.
_PESSIMISM = 1.0
_MAX_RECENT_FAILURES = 2

# A kernel, and whether its targets are logarithms.
_Fitted = tuple[Kernel, bool]
_Fit = Callable[[Cube, Floats, Floats], _Fitted]


@knows_optunas_settings
@dataclass(frozen=True)
class GpEi:
    """Models the parameters that every trial has, for objectives that cost seconds or more.

    Conditional parameters are left to `Tpe`. Each constraint has a model of its own.
    """

    n_startup_trials: int = 10
    _cache: Cache["_Fits"] = field(default_factory=Cache, init=False, repr=False, compare=False)

    version: ClassVar[int] = 2
    libraries: ClassVar[tuple[str, ...]] = ("numpy", "scipy")
    avoids_repeats: ClassVar[bool] = True
    spacing: ClassVar[float] = 0.02

    def __post_init__(self) -> None:
        check_count(self, "n_startup_trials", least=2)

    def check(self, config: StudyConfig) -> None:
        check_one_objective(self, config)

    def sample(self, request: Request) -> dict[str, Any]:
        if len(request.view.columns) < self.n_startup_trials:
            return completed_at_random(request, {})
        cube = shared_cube(request)
        failures = [*recent_failures(request.view).values()]
        # A failure leaves the model as it was, so the model would propose the same point again.
        stuck = failures[-1] or sum(failures) > _MAX_RECENT_FAILURES
        if stuck or not any(name in request.space for name in cube.names):
            return completed_by_tpe(request, {})
        if request.leeway:
            request.leeway.is_unbounded = True
        with on_one_thread():
            params = self._propose(request, cube)
        return completed_by_tpe(request, params)

    def _propose(self, request: Request, cube: Cube) -> Mapping[str, Any]:
        columns = request.view.columns
        points, results = cube.valued(columns), Results.of(columns)
        # A trial somewhat outside today's ranges still tells of what lies inside.
        rows = np.flatnonzero(inside(points, margin=1.0))
        if len(rows) < 2 or not inside(points).any():
            return {}
        points, results = points[rows], results.take(rows)
        with self._cache.borrow(request.view, _Fits) as fits:
            acquisition = _acquisition(request.view, cube, points, results, fits)
        pending = cube.pending(request)
        if len(known := pending[inside(pending, margin=1.0)]):
            acquisition = acquisition.believing(known[-_MAX_BELIEVED:])
        leaders = points[order(results)]
        held = _held(request, cube)
        free = np.isnan(held)
        candidates = np.where(free, _candidates(request, cube, leaders[inside(leaders)][:4]), held)
        # Workers that have yet to write their proposals see the same trials as this one does, so
        # their choices are made here first. In a crowd, each trial's own candidates keep it apart.
        earlier = sum(
            t.number < request.number and not t.params for t in request.view.latest_pending
        )
        refine = earlier <= _MAX_FORESEEN
        for _ in range(min(earlier, _MAX_FORESEEN)):
            foreseen = Search(acquisition, cube, free).best_of(candidates, refine)
            acquisition = acquisition.believing(foreseen[None])
        best = Search(acquisition, cube, free).best_of(candidates, refine)
        # A model that is sure of its optimum learns nothing from a running trial there.
        ranked = _ranked(best, acquisition, candidates)
        return Tried(request, spacing=self.spacing).first(map(cube.params, ranked))


class _Fits:
    """The latest fit of the objective and of each constraint, and the data that it was made to."""

    def __init__(self) -> None:
        self._latest: dict[object, tuple[bytes, _Fitted]] = {}

    def of(self, what: object, how: _Fit, cube: Cube, points: Floats, values: Floats) -> _Fitted:
        count = len(points) if len(points) <= _ALWAYS_FITTED else len(points) // 10 * 10
        rows = thinned(np.arange(count), _MAX_FITTED)
        data = points[rows].tobytes() + values[rows].tobytes() + cube.categorical.tobytes()
        if what not in self._latest or self._latest[what][0] != data:
            self._latest[what] = data, how(cube, points[rows], values[rows])
        return self._latest[what][1]


def _acquisition(
    view: StudyView, cube: Cube, points: Floats, results: Results, fits: _Fits
) -> Acquisition:
    rows, losses = _modelled_rows(results), results.losses[:, 0]
    kernel, in_logs = fits.of("objective", _fit_objective, cube, points, losses)
    targets = _targets(losses[rows], in_logs)[0]
    recorded = [view.constraints(number) for number in results.numbers.tolist()]
    constraints = []
    for index in range(max(map(len, recorded))):
        has = np.array([index < len(each) for each in recorded])
        values = np.array([each[index] if index < len(each) else 0.0 for each in recorded])
        if len(seen := rows[has[rows]]):
            own_kernel = fits.of(index, _fit_constraint, cube, points[has], values[has])[0]
            levels, limit = _levels(values[seen])
            constraints.append((Posterior(own_kernel, points[seen], levels), limit))
    reached = targets[(results.violations[rows] == 0) & inside(points[rows])]
    # While no trial is feasible, the constraints alone decide.
    best = reached.min() if len(reached) else None if constraints else targets.max()
    return Acquisition(Posterior(kernel, points[rows], targets), best, tuple(constraints))


def _fit_objective(cube: Cube, points: Floats, losses: Floats) -> _Fitted:
    """A few huge losses would flatten the rest, so logarithms are taken if they fit better."""
    fits = []
    for in_logs in (False, True):
        targets, log_jacobian = _targets(losses, in_logs)
        kernel, log_posterior = fit(points, targets, cube.categorical)
        fits.append((log_posterior + log_jacobian, kernel, in_logs))
    return max(fits, key=lambda each: each[0])[1:]


def _fit_constraint(cube: Cube, points: Floats, values: Floats) -> _Fitted:
    return fit(points, _levels(values)[0], cube.categorical)[0], False


def _targets(losses: Floats, in_logs: bool) -> tuple[Floats, float]:
    """What the model sees of `losses`, and the term that makes the two likelihoods comparable."""
    values, log_jacobian = scaled(losses), 0.0
    if in_logs and values.any():
        values = np.log(values + np.clip(np.median(values[values > 0]), 1e-100, 0.05))
        log_jacobian -= values.sum()
    log_jacobian -= len(values) * np.log(values.std() or 1.0)
    return standardised(values) - _PESSIMISM, log_jacobian


def _levels(values: Floats) -> tuple[Floats, float]:
    """A constraint's values standardised, and where its 0 then lies. NaN counts as violated."""
    finite = np.isfinite(values)
    size = np.abs(values[finite]).max(initial=0.0) or 1.0
    shares = np.where(finite, values / size, np.where(values < 0, -1.0, 1.0))
    return standardised(shares), float(-shares.mean() / max(shares.std() or 1.0, 1e-9))


def _modelled_rows(results: Results) -> Rows:
    """All rows or, past the limit, the best half of it and an even sample of the rest."""
    ranked, half = order(results), _MAX_MODELLED // 2
    return np.sort(np.concatenate([ranked[:half], thinned(ranked[half:], half)]))


def _candidates(request: Request, cube: Cube, leaders: Floats) -> Floats:
    """Points all over the cube, and some at several distances from the best trials."""
    stream = joint_stream(request, "gp")
    far = evenly_spread(uniforms(stream, len(cube)), _FAR_CANDIDATES)
    widths = np.geomspace(0.003, 0.3, _NEAR_CANDIDATES)[:, None]
    near = leaders[:, None] + widths * normals(stream, _NEAR_CANDIDATES, len(cube))
    return cube.snap(np.concatenate([far, *near]).clip(0, 1))


def _ranked(best: Floats, acquisition: Acquisition, candidates: Floats) -> Iterator[Floats]:
    yield best
    yield from candidates[np.argsort(-acquisition(candidates)[0], kind="stable")[:_RUNNERS_UP]]


def _held(request: Request, cube: Cube) -> Floats:
    """The coordinates that are settled, and NaN for the rest.

    If the objective asks for a range other than the one proposed, only that is searched again.
    """
    known = request.view.known_space
    if request.first or all(known.get(name, each) == each for name, each in request.space.items()):
        return np.full(len(cube), np.nan)
    settled = request.params.keys() - request.space.keys()
    point = cube.point(request.params, {k: v for k, v in known.items() if k in settled})
    return np.where(inside(point[:, None]), point, np.nan)
