"""CMA-ES (Hansen, 2016) with restarts. The cmaes package makes the updates; the draws are ours."""

import math
from bisect import bisect_right
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from cmaes import CMA

from atune.journal.cache import Cache
from atune.journal.columns import Floats
from atune.journal.view import StudyView
from atune.model.config import StudyConfig
from atune.model.distributions import CategoricalDistribution, Distribution, Space
from atune.model.errors import UsageError
from atune.model.spelling import knows_optunas_settings
from atune.samplers.cube import Cube, cube_of, has_one_value, value_at
from atune.samplers.folding import Valued, not_set_aside, results_of, valued_since
from atune.samplers.protocol import Proposal, Request
from atune.samplers.random import joint_stream
from atune.samplers.ranking import Results, order
from atune.samplers.settings import check_count, check_one_objective, check_share
from atune.samplers.tpe import completed_by_tpe
from atune.seeding.arrays import normal_quantiles, normals, uniforms
from atune.seeding.streams import SAMPLER, Stream, trial_seed

_MAX_REDRAWS = 100
_MAX_DOUBLINGS = 5
# A run ends once the better half of so many generations in a row has tied.
_MAX_FLAT_GENERATIONS = 4
# An update divides by the widths, so below this one it can magnify a last bit into a restart.
_NARROW = 1e-3


@knows_optunas_settings
@dataclass(frozen=True)
class Cmaes:
    """Adapts a normal distribution over the numeric parameters that every trial has.

    `sigma0` is its first width, as a share of each range. `popsize` is by default 4 + 3 ln d, and
    doubles at each restart. Choices and conditional parameters are left to `Tpe`.
    """

    sigma0: float = 1 / 6
    popsize: int | None = None
    _cache: Cache["_Runs"] = field(default_factory=Cache, init=False, repr=False, compare=False)

    version: ClassVar[int] = 2
    libraries: ClassVar[tuple[str, ...]] = ("numpy", "cmaes")
    avoids_repeats: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_share(self, "sigma0", least=1e-9)
        if self.popsize is not None:
            check_count(self, "popsize", least=4, most=10_000)

    def check(self, config: StudyConfig) -> None:
        check_one_objective(self, config)
        if config.space and not _numeric(config.space):
            raise UsageError(
                "Cmaes needs a numeric range, and the declared space has none. "
                "Use atune.samplers.Tpe()"
            )

    def sample(self, request: Request) -> Proposal:
        with self._cache.borrow(request.view, lambda: _Runs(self, request.view.config)) as runs:
            generation = runs.at(request.view)
        if generation is None:
            return Proposal(completed_by_tpe(request, {}))
        vector = _draw(request, generation).tolist()
        params = {
            name: _value_at(coordinate, request.space[name])
            for name, coordinate in zip(generation.cube.names, vector, strict=True)
            if name in request.space and request.space[name].kind != "categorical"
        }
        if request.leeway:
            request.leeway.rivals.append([params])
            request.leeway.is_unbounded |= generation.has_narrowed
        note = {"run": generation.run, "generation": generation.number, "vector": vector}
        return Proposal(completed_by_tpe(request, params), note)


class _Generation(NamedTuple):
    """All that a draw needs: a vector is `mean + stretch * (axes @ normals)`."""

    run: int
    number: int
    size: int
    cube: Cube
    mean: Floats
    axes: Floats
    stretch: Floats
    # Whether this or an earlier one was narrower than `_NARROW` along some axis.
    has_narrowed: bool


class _Runs:
    """Each generation so far, and the seq from which it holds. None while nothing is modelled."""

    _cma: CMA

    def __init__(self, settings: Cmaes, config: StudyConfig) -> None:
        self._settings, self._config, self._seen = settings, config, 0
        self._seqs = [0]
        self._generations: list[_Generation | None] = [None]
        self._run, self._doublings, self._flat = -1, 0, 0
        self._members: list[Valued] = []
        self._space: Space | None = None
        # The best carried trial, at which a run starts until a generation has closed.
        self._lead: Valued | None = None
        self._has_closed = self._has_narrowed = False
        if config.space:
            self._start(0, _numeric(config.space))

    def at(self, view: StudyView) -> _Generation | None:
        for trial in valued_since(view, self._seen):
            self._learn(view, trial)
        self._seen = max(self._seen, view.finished_count)
        return self._generations[bisect_right(self._seqs, view.seq) - 1]

    def _learn(self, view: StudyView, trial: Valued) -> None:
        if view.is_carried(trial.number):
            self._follow(view, trial)
        elif self._space is None:
            self._start(trial.seq, _numeric(trial.space))
        elif not self._config.space and not self._space.keys() <= trial.space.keys():
            self._start(trial.seq, {k: v for k, v in self._space.items() if k in trial.space})
        elif (generation := self._generations[-1]) and _vector(view, trial, generation):
            self._members = not_set_aside(view, [*self._members, trial], trial.seq)
            if len(self._members) == generation.size:
                self._close(view, trial.seq, generation)

    def _follow(self, view: StudyView, trial: Valued) -> None:
        # One that was invalid where it came from is set aside by the line after its own.
        rivals = not_set_aside(view, [*filter(None, [self._lead]), trial], trial.seq + 1)
        if self._has_closed or not rivals:
            return
        self._lead = rivals[order(results_of(view.at(trial.seq), rivals))[0]]
        if self._lead is trial and self._space:
            self._start(trial.seq, self._space)

    def _close(self, view: StudyView, seq: int, generation: _Generation) -> None:
        self._has_closed = True
        results = results_of(view.at(seq), self._members)
        rows = order(results)
        members = [self._members[row] for row in rows]
        mean, stretch = generation.mean, generation.stretch
        moves = np.array([_vector(view, member, generation) for member in members]) - mean
        # Ranks stand in for values, which may be infinite or infeasible.
        self._cma.tell([(mean + move / stretch, rank) for rank, move in enumerate(moves)])
        self._cma.mean[:] += (stretch - 1) * (self._cma.mean - mean)
        self._flat = self._flat + 1 if _tied(results, rows[0], rows[len(rows) // 2]) else 0
        space = _settled_space(generation.cube.space, members)
        if space != generation.cube.space:
            self._start(seq, space)
        elif self._cma.should_stop() or self._flat == _MAX_FLAT_GENERATIONS:
            self._doublings = min(self._doublings + 1, _MAX_DOUBLINGS)
            seed = trial_seed(self._config.seed, members[0].number, SAMPLER)
            stream = Stream(seed, "atune:restart")
            self._start(seq, space, uniforms(stream, len(space)))
        else:
            self._open(seq, generation.cube)

    def _start(self, seq: int, space: Space, mean: Floats | None = None) -> None:
        self._space, self._run, self._flat = space, self._run + 1, 0
        if not space:
            self._seqs.append(seq)
            self._generations.append(None)
            return
        size = self._settings.popsize or 4 + int(3 * math.log(len(space)))
        if self._lead and not self._has_closed:
            point = cube_of(space).point(self._lead.params, self._lead.space)
            mean = np.nan_to_num(point, nan=0.5).clip(0, 1)
        mean = np.full(len(space), 0.5) if mean is None else mean
        self._cma = CMA(mean, self._settings.sigma0, population_size=size << self._doublings)
        self._open(seq, cube_of(space))

    def _open(self, seq: int, cube: Cube) -> None:
        cma, size = self._cma, self._cma.population_size
        # The package has no public way to its distribution, so its version is bounded.
        basis, lengths = cma._eigen_decomposition()
        # The symmetric root, since eigenvectors' signs and rotations differ between builds of BLAS.
        axes = cma._sigma * (basis * lengths) @ basis.T
        self._has_narrowed |= bool(cma._sigma * lengths.min() < _NARROW)
        # A grid would freeze once the width fell below its step, so moves along it are stretched
        # until they leave a cell about once in a generation (after Hamano et al., 2022).
        reach = normal_quantiles(np.array(1 - 0.5 / (len(cube) * size)))
        least = cube.cells(cma.mean) / 2 / reach
        stretch = np.maximum(1.0, least / np.sqrt((axes**2).sum(axis=1)))
        self._members = []
        self._seqs.append(seq)
        self._generations.append(
            _Generation(
                self._run,
                cma.generation,
                size,
                cube,
                cma.mean.copy(),
                axes,
                stretch,
                self._has_narrowed,
            )
        )


def _tied(results: Results, one: int, other: int) -> bool:
    """Equal violations tie, unless they are 0 or were not measured: the losses then decide."""
    violation, losses = results.violations[one], results.losses[:, 0]
    return violation == results.violations[other] and (
        0 < violation < math.inf or math.isclose(losses[one], losses[other], rel_tol=1e-12)
    )


def _draw(request: Request, generation: _Generation) -> Floats:
    """A point in the live ranges. One that falls outside is drawn again, and in the end clipped."""
    names, axes = generation.cube.names, generation.stretch[:, None] * generation.axes
    low, high = np.array([_bounds(request, name) for name in names]).T
    stream = joint_stream(request, "cmaes")
    point = generation.mean + axes @ _first_normals(request, len(names), generation.size)
    for _ in range(_MAX_REDRAWS):
        if ((low <= point) & (point <= high)).all():
            break
        point = generation.mean + axes @ normals(stream, len(names))
    clipped: Floats = point.clip(low, high)
    return clipped


def _first_normals(request: Request, count: int, size: int) -> Floats:
    """Standard normals. Those of neighbouring trials are opposite, or at right angles.

    Such a generation covers more directions than one of independent draws does.
    """
    pair, side = divmod(request.number, 2)
    block, place = divmod(pair, min(count, size))
    stream = Stream(trial_seed(request.view.config.seed, block, SAMPLER), "atune:cmaes:block")
    vectors = normals(stream, place + 1, count)
    basis, triangle = np.linalg.qr(vectors.T)
    length = math.copysign(math.hypot(*vectors[place]), triangle[place, place])
    drawn: Floats = basis[:, place] * (-length if side else length)
    return drawn


def _vector(view: StudyView, trial: Valued, generation: _Generation) -> list[float] | None:
    """What the trial drew, unless it is late or enqueued and so came from another distribution."""
    note = view.note(trial.number, Cmaes.__name__)
    content = note.content if note else {}
    vector: list[float] = content.get("vector", [])
    belongs = (content.get("run"), content.get("generation")) == generation[:2]
    return vector if belongs and len(vector) == len(generation.cube) else None


def _numeric(space: Space) -> Space:
    return {
        name: _declared(each)
        for name, each in space.items()
        if each.kind != "categorical" and not has_one_value(_declared(each))
    }


def _settled_space(space: Space, members: list[Valued]) -> Space:
    """`space` with each range that a whole generation agrees on. Others depend on the trial."""
    settled = dict(space)
    for name, old in space.items():
        ranges = {_declared(member.space.get(name, old)) for member in members}
        if len(ranges) == 1:
            settled[name] = ranges.pop()
    return _numeric(settled)


def _declared(distribution: Distribution) -> Distribution:
    """An open range as it was before it grew. Coordinates are relative to that."""
    if isinstance(distribution, CategoricalDistribution) or distribution.growth is None:
        return distribution
    ends: dict[str, Any] = {"low": distribution.growth.low, "high": distribution.growth.high}
    return replace(distribution, **ends, growth=None)


def _bounds(request: Request, name: str) -> tuple[float, float]:
    live = request.space.get(name) or request.view.known_space.get(name)
    return _live_ends(live) if live else (0.0, 1.0)


def _live_ends(live: Distribution) -> tuple[float, float]:
    """Where the live range begins and ends, if the declared one runs from 0 to 1."""
    if isinstance(live, CategoricalDistribution) or live.growth is None:
        return 0.0, 1.0
    half_step = (live.step or 0) / 2
    ends = np.array([[live.low - half_step], [live.high + half_step]])
    low, high = cube_of({"": _declared(live)}).encode(ends)[:, 0].tolist()
    return low, high


def _value_at(coordinate: float, live: Distribution) -> Any:
    low, high = _live_ends(live)
    return value_at((coordinate - low) / (high - low or 1.0), live)
