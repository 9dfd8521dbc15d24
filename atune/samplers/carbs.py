"""CARBS (Fetterman et al., 2023): local Bayesian search along the front of value against cost."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from atune.journal.cache import Cache
from atune.journal.columns import Floats
from atune.journal.view import StudyView, study_of
from atune.model.config import StudyConfig
from atune.model.distributions import CategoricalDistribution, Distribution
from atune.model.errors import UsageError
from atune.model.grid import exact
from atune.model.plain import real
from atune.model.spelling import knows_optunas_settings
from atune.samplers.cost_front import Front, front_of, log_gains, normal_scores
from atune.samplers.cube import Cube, inside, value_at
from atune.samplers.gaussian_process import (
    Kernel,
    Mask,
    Posterior,
    fit,
    on_one_thread,
    standardised,
)
from atune.samplers.protocol import Proposal, Request
from atune.samplers.random import completed_at_random, joint_stream
from atune.samplers.ranking import Results, Rows
from atune.samplers.settings import check_count, check_one_objective, check_share
from atune.samplers.spaces import shared_cube
from atune.samplers.tpe import completed_by_tpe
from atune.samplers.untried import Tried
from atune.seeding.arrays import normals, uniforms
from atune.seeding.streams import Stream

log = logging.getLogger("atune")

# The power of the density about the front, by which a candidate's promise is multiplied.
_LOCALITY = 0.3
_RIDGE = 0.1
_CANDIDATES_EACH, _MAX_CANDIDATES = 100, 1000
_MAX_FITTED, _MAX_MODELLED = 100, 400
# Repeats stop once so many have all given the very value of the trial that they repeat.
_EXACT_REPEATS = 2


@knows_optunas_settings
@dataclass(frozen=True)
class Carbs:
    """Looks for the best value at every cost, near the trials that give the best so far.

    A trial's cost is what it gave `record_cost`, or, if no trial gave any, the steps that it
    reported. No point is proposed that is expected to cost more than `max_cost`, unless all are.
    `radius` is the length of a move: in powers of ten on a log scale, and otherwise as a share of
    the declared range.
    """

    max_cost: float | None = None
    radius: float = 0.3
    n_startup_trials: int = 4
    repeat_every: int | None = 5
    _cache: Cache["_Memory"] = field(default_factory=Cache, init=False, repr=False, compare=False)

    version: ClassVar[int] = 2
    libraries: ClassVar[tuple[str, ...]] = ("numpy", "scipy")
    avoids_repeats: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_share(self, "radius", least=1e-6)
        check_count(self, "n_startup_trials", least=2)
        if self.repeat_every is not None:
            check_count(self, "repeat_every", least=1)
        if self.max_cost is not None:
            if not 0 < (cap := real(self.max_cost, "max_cost of Carbs")) < math.inf:
                raise UsageError(f"max_cost of Carbs must be above 0 and finite, not {cap}")
            object.__setattr__(self, "max_cost", cap)

    def check(self, config: StudyConfig) -> None:
        check_one_objective(self, config)

    def sample(self, request: Request) -> Proposal:
        view = request.view
        if request.note and "repeat_of" in request.note.content:
            return Proposal(_repeated(request, request.note.content["repeat_of"]), repeats=True)
        if len(view.columns) < self.n_startup_trials:
            return Proposal(self._near_centre(request))
        if request.leeway:
            request.leeway.is_unbounded = True
        with self._cache.borrow(view, _Memory) as memory:
            history = memory.history(view)
            fresh = request.first and not request.params
            if fresh and (origin := self._due(request, history)) is not None:
                note = {"repeat_of": origin}
                return Proposal(_repeated(request, origin), note, scarce=True, repeats=True)
            cube = shared_cube(request)
            asked = any(name in request.space for name in cube.names)
            with on_one_thread():
                params = self._propose(request, cube, history, memory) if asked else {}
        return Proposal(completed_by_tpe(request, params))

    def _near_centre(self, request: Request) -> dict[str, Any]:
        params = {}
        for name, each in request.space.items():
            if each.kind != "categorical":
                share = uniforms(joint_stream(request, f"carbs:{name}"), 1)
                place = _moved(np.array([0.5]), np.array([self._reach(each)]), share)
                params[name] = value_at(place.item(), each)
        if request.leeway:
            request.leeway.rivals.append([params])
        return completed_at_random(request, params)

    def _due(self, request: Request, history: "_History") -> int | None:
        """The least evaluated trial of the front, if it is time to repeat one."""
        view = request.view
        numbers, origins = history.results.numbers.tolist(), history.origins.tolist()
        losses = dict(zip(numbers, history.results.losses[:, 0].tolist(), strict=True))
        same = [losses[n] == losses.get(o) for n, o in zip(numbers, origins, strict=True) if n != o]
        if self.repeat_every is None or (len(same) >= _EXACT_REPEATS and all(same)):
            return None
        started = [*view.finished(), *(trial.number for trial in view.pending)]
        repeats = Counter(origin for n in started if (origin := _origin(view, n)) != n)
        if repeats.total() >= (len(numbers) - len(same)) // self.repeat_every:
            return None
        front = self._front(history, np.arange(len(numbers)))
        # One with a value out of range, enqueued or left behind by a bound, cannot be repeated.
        able = [origins[row] for row in front.rows if not _refused(request, origins[row])]
        return min(able, key=repeats.__getitem__, default=None)

    def _front(self, history: "_History", rows: Rows) -> Front:
        if self.max_cost and (within := history.log_costs[rows] <= math.log(self.max_cost)).any():
            rows = rows[within]
        violations = history.results.violations[rows]
        rows = rows[violations == violations.min()]
        return front_of(rows, history.origins, history.log_costs, history.scores)

    def _propose(
        self, request: Request, cube: Cube, history: "_History", memory: "_Memory"
    ) -> Mapping[str, Any]:
        points = cube.valued(request.view.columns)[history.rows]
        if len(usable := np.flatnonzero(inside(points))) < 2:
            return {}
        front, stream = self._front(history, usable), joint_stream(request, "carbs")
        rows = np.union1d(usable[-_MAX_MODELLED:], front.rows[-_MAX_MODELLED:])
        few = usable[_fitted_rows(len(usable))]
        kernel = memory.kernel("value", cube, points[few], normal_scores(history.results.take(few)))
        value = _Model(kernel, points[rows], history.scores[rows])
        kernel = memory.kernel("cost", cube, points[few], history.log_costs[few])
        cost = _Model(kernel, points[rows], history.log_costs[rows])
        pending = cube.pending(request)
        if len(pending := pending[inside(pending)]):
            value.imagine(pending, normals(stream, len(pending)))

        candidates, log_densities = self._candidates(cube, points[front.rows], stream)
        log_costs = cost.predict(candidates)[0]
        gains = log_gains(front, history.scores.max(), log_costs, *value.predict(candidates))
        excess = np.maximum(log_costs - math.log(self.max_cost or math.inf), 0)
        ranked = np.lexsort((-gains - _LOCALITY * log_densities, excess))
        return Tried(request).first(map(cube.params, candidates[ranked]))

    def _candidates(self, cube: Cube, centres: Floats, stream: Stream) -> tuple[Floats, Floats]:
        """Points near the centres, and the log of the density at each about the nearest one."""
        count = min(_CANDIDATES_EACH * len(cube), _MAX_CANDIDATES)
        reaches = np.array([self._reach(each) for each in cube.space.values()])
        starts, shares = (
            centres[np.arange(count) % len(centres)],
            uniforms(stream, count, len(cube)),
        )
        # A choice is drawn anew with a chance of `radius`.
        choices = np.where(shares < self.radius, shares / self.radius, starts)
        points = cube.snap(np.where(cube.categorical, choices, _moved(starts, reaches, shares)))
        nearest = np.full(count, np.inf)
        for centre in centres:
            gaps = (points - centre) / reaches
            squares = np.where(cube.categorical, np.abs(gaps) > 1e-9, gaps**2).sum(axis=1)
            nearest = np.minimum(nearest, squares)
        return points, -nearest / 2

    def _reach(self, live: Distribution) -> float:
        """`radius` as a share of the live range. It is never less than half a step of a grid."""
        if isinstance(live, CategoricalDistribution) or live.low == live.high:
            return 1.0
        first = live.growth or live
        if live.log:
            share = 1 / max(math.log10(live.high) - math.log10(live.low), 1e-9)
        else:
            share = float(
                (exact(first.high) - exact(first.low)) / (exact(live.high) - exact(live.low))
            )
        return min(max(self.radius * share, 0.5 / live.size if live.step else 0.0, 1e-9), 1.0)


class _History(NamedTuple):
    """The valued trials that have a cost, and their `rows` in the view's columns."""

    rows: Rows
    results: Results
    origins: NDArray[np.int64]
    log_costs: Floats
    scores: Floats


class _Memory:
    """Only a cache: what has been read of each finished trial, and the last kernels."""

    def __init__(self) -> None:
        self._read: dict[int, tuple[int, float, bool]] = {}
        self._kernels: dict[str, tuple[bytes, Kernel]] = {}
        self._warned = False

    def history(self, view: StudyView) -> _History:
        numbers = view.columns.numbers.tolist()
        for number in numbers:
            if number not in self._read:
                log_cost = math.log(view.cost(number) or math.nan)
                self._read[number] = _origin(view, number), log_cost, _recorded_cost(view, number)
        read = zip(*map(self._read.__getitem__, numbers), strict=True)
        origins, log_costs, recorded = map(np.array, read)
        # A trial that was pruned before it could record its cost has steps, which are another unit.
        if recorded.any():
            log_costs[~recorded] = np.nan
        if not len(rows := np.flatnonzero(~np.isnan(log_costs))):
            rows, log_costs = np.arange(len(numbers)), np.zeros(len(numbers))
            if not self._warned:
                log.warning(
                    "no trial has a cost, so Carbs treats all costs as equal: call "
                    "trial.record_cost()"
                )
                self._warned = True
        results = Results.of(view.columns).take(rows)
        return _History(rows, results, origins[rows], log_costs[rows], normal_scores(results))

    def kernel(self, name: str, cube: Cube, points: Floats, values: Floats) -> Kernel:
        key = points.tobytes() + values.tobytes() + cube.categorical.tobytes()
        if name not in self._kernels or self._kernels[name][0] != key:
            rest = values - _trend(points, values, cube.categorical)(points)
            self._kernels[name] = key, fit(points, standardised(rest), cube.categorical)[0]
        return self._kernels[name][1]


class _Model:
    """A linear trend, which holds beyond the trials so far, and a Gaussian process for the rest."""

    def __init__(self, kernel: Kernel, points: Floats, values: Floats) -> None:
        self._trend = _trend(points, values, kernel.categorical)
        rest = values - self._trend(points)
        self._scale = max(rest.std(), 1e-6)
        self._process = Posterior(kernel, points, rest / self._scale)

    def predict(self, points: Floats) -> tuple[Floats, Floats]:
        mean, deviation, *_ = self._process.predict(points)
        return self._trend(points) + self._scale * mean, self._scale * deviation

    def imagine(self, points: Floats, luck: Floats) -> None:
        """Take `points` as tried, each `luck` deviations away from what is expected of it."""
        old = self._process
        mean, deviation, *_ = old.predict(points)
        targets = np.concatenate([old.targets, mean + luck * deviation])
        self._process = Posterior(old.kernel, np.concatenate([old.points, points]), targets)


def _trend(points: Floats, values: Floats, categorical: Mask) -> Callable[[Floats], Floats]:
    """Ridge regression on the numeric coordinates."""
    centre, mean = points.mean(axis=0), values.mean()
    offsets = np.where(categorical, 0.0, points - centre)
    slopes = np.linalg.solve(
        offsets.T @ offsets + _RIDGE * np.eye(len(centre)), offsets.T @ (values - mean)
    )
    return lambda others: mean + (others - centre) @ slopes


def _fitted_rows(count: int) -> Rows:
    """A kernel is fitted anew each time that the trials grow by an eighth to a quarter."""
    count -= count % (1 << max(count.bit_length() - 3, 0))
    kept = min(count, _MAX_FITTED)
    return np.arange(kept) * count // kept


def _moved(starts: Floats, reaches: Floats, shares: Floats) -> Floats:
    """The quantiles `shares` of normals about `starts`, truncated to the unit cube."""
    below, within = ndtr(-starts / reaches), ndtr((1 - starts) / reaches)
    moved: Floats = starts + reaches * ndtri(below + shares * (within - below))
    return moved.clip(0, 1)


def _origin(view: StudyView, number: int) -> int:
    """The trial that this one repeats, or else itself."""
    note = view.note(number, Carbs.__name__)
    origin = note.content.get("repeat_of") if note else None
    return origin if isinstance(origin, int) and 0 <= origin < number else number


def _recorded_cost(view: StudyView, number: int) -> bool:
    return study_of(view).trials[number].extras.cost is not None


def _refused(request: Request, number: int) -> set[str]:
    """The names whose values in a finished trial are not in the ranges that are asked for now."""
    params, drawn_from = request.view.params(number)
    return {
        name
        for name, each in request.space.items()
        if name in params
        and not (drawn_from[name].kind == each.kind and each.contains(params[name]))
    }


def _repeated(request: Request, origin: int) -> dict[str, Any]:
    params, refused = request.view.params(origin)[0], _refused(request, origin)
    return completed_at_random(request, {k: v for k, v in params.items() if k not in refused})
