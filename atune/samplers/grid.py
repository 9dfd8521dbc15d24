"""Grid search."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, ClassVar, cast

from atune.host.secrets import refuse_secret_choices
from atune.journal.cache import Cache
from atune.journal.view import StudyView, study_of
from atune.model.config import StudyConfig
from atune.model.distributions import (
    CategoricalDistribution,
    Distribution,
    Space,
    can_hold,
    exact_key,
)
from atune.model.errors import UsageError
from atune.model.grid import exact
from atune.model.plain import user_key
from atune.model.spelling import knows_optunas_settings
from atune.samplers.protocol import Proposal, Request
from atune.samplers.random import draw_at_random
from atune.seeding.streams import SAMPLER, Stream, trial_seed

_EXAMPLE = "as in Grid({'rate': [0.01, 0.1], 'layers': [2, 4]})"
# 1 over the golden ratio. Steps of this share of a circle spread more evenly than any others.
_STRIDE = 0x9E3779B97F4A7C15


@knows_optunas_settings
@dataclass(frozen=True)
class Grid:
    """Gives each combination of values to one trial, and then ends the study.

    `search_space` lists the values of each name. A declared parameter that it leaves out takes
    all of its values.
    """

    search_space: Mapping[str, Iterable[Any]] | None = None
    _listed: Space = field(default_factory=dict, init=False, repr=False, compare=False)
    _cache: Cache["_Coverage"] = field(default_factory=Cache, init=False, repr=False, compare=False)

    version: ClassVar[int] = 1
    ignores_history: ClassVar[bool] = True
    is_finite: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.search_space is None:
            return
        if not isinstance(self.search_space, Mapping):
            raise UsageError(f"Grid takes a list of values for each name, {_EXAMPLE}")
        listed = {
            user_key(name, "the parameter name"): _listed_axis(name, values)
            for name, values in self.search_space.items()
        }
        refuse_secret_choices(listed)
        object.__setattr__(self, "_listed", listed)
        object.__setattr__(self, "search_space", {k: each.choices for k, each in listed.items()})

    def check(self, config: StudyConfig) -> None:
        declared, listed = config.space or {}, self._listed
        if not (declared or listed):
            raise UsageError(
                "Grid must know its points before the first trial. Give create_study a space=, "
                f"or list the values, {_EXAMPLE}"
            )
        for name in listed if declared else ():
            if name not in declared:
                raise UsageError(f"Grid lists {name!r}, and the space has only {list(declared)}")
            if strays := _strays(listed[name], declared[name]):
                raise UsageError(f"Grid lists {strays[0]!r} for {name!r}, not in {declared[name]}")
        for name, each in declared.items():
            is_endless = getattr(_axis(each), "step", 1) is None or getattr(each, "growth", None)
            if is_endless and name not in listed:
                raise UsageError(
                    f"Grid cannot take every value of {name!r}, whose range is open or has no "
                    f"step. Give it fixed bounds and a step, or list its values, {_EXAMPLE}"
                )

    def proposable(self, config: StudyConfig, space: Space) -> Space:
        """Any other name may be a leftover of earlier trials, and is refused only if asked for."""
        declared, listed = config.space or {}, self._listed
        return {
            name: each
            for name, each in space.items()
            if not getattr(each, "growth", None)
            and (name in declared or (name in listed and not _strays(listed[name], each)))
        }

    def is_exhausted(self, view: StudyView) -> bool:
        with self._coverage(view) as coverage:
            return coverage.next_free(coverage.reserved(view).values()) is None

    def sample(self, request: Request) -> Proposal:
        point = _noted(request.note.content if request.note else {}) or self._choose(request)
        params = {}
        for name, each in request.space.items():
            if name not in point and not _is_constant(each):
                raise UsageError(
                    f"the objective asks for {name!r}, and Grid has values only for {list(point)}. "
                    f"List them all, {_EXAMPLE}"
                )
            params[name] = point[name] if name in point else _axis(each).at(0)
        return Proposal(params, {"point": point}, scarce=request.first)

    def _choose(self, request: Request) -> Mapping[str, Any]:
        view = request.view
        with self._coverage(view) as coverage:
            reserved = coverage.reserved(view)
            if (index := reserved.get(request.number)) is None and not request.params:
                index = coverage.next_free(reserved.values())
            # A trial that was enqueued off the grid has no point, and still needs values.
            return draw_at_random(request, coverage.axes) if index is None else coverage.at(index)

    @contextmanager
    def _coverage(self, view: StudyView) -> Iterator["_Coverage"]:
        def make() -> _Coverage:
            return _Coverage({**(view.config.space or {}), **self._listed}, view.config.seed)

        with self._cache.borrow(view, make) as cached:
            coverage = cached if cached.seq <= view.seq else make()
            coverage.catch_up(view)
            yield coverage


class _Coverage:
    """Which points the trials of a view have. A point is known by its index in the product."""

    def __init__(self, axes: Space, seed: int) -> None:
        self.axes, self.seq = {name: _axis(axes[name]) for name in sorted(axes)}, 0
        self._size = math.prod(each.size for each in self.axes.values())
        # A stride that shares no factor with the size visits every point once.
        self._start = Stream(trial_seed(seed, 0, SAMPLER), "atune:grid").below(self._size)
        self._stride = self._size * _STRIDE >> 64
        while math.gcd(self._stride, self._size) != 1:
            self._stride += 1
        self._taken: set[int | None] = set()
        # How many points at the start of the order are taken.
        self._passed = 0
        # The unfinished trials that `Grid` gave no point, whose values may yet change.
        self._others: set[int] = set()

    def catch_up(self, view: StudyView) -> None:
        for number in set(view.touched_since(self.seq)):
            note, state = view.note(number, Grid.__name__), view.state(number)
            self._others.discard(number)
            if note and (point := _noted(note.content)):
                self._taken.add(self._index(point))
            elif state and state.is_finished():
                self._taken.add(self._index(study_of(view).trials[number].values_by_name()))
            else:
                self._others.add(number)
        self.seq = view.seq

    def reserved(self, view: StudyView) -> dict[int, int]:
        """For each of the other trials, the first free point that agrees with its values so far."""
        trials, reserved, held = study_of(view).trials, {}, set[int]()
        values = {n: {**view.params(n)[0], **trials[n].extras.fixed} for n in self._others}
        # Those that have no choice go first.
        for number in sorted(values, key=lambda n: (not values[n].keys() >= self.axes.keys(), n)):
            for index in self._agreeing(values[number]) if values[number] else ():
                if index not in self._taken and index not in held:
                    reserved[number] = index
                    held.add(index)
                    break
        return reserved

    def next_free(self, reserved: Iterable[int]) -> int | None:
        while self._passed < self._size and self._in_turn(self._passed) in self._taken:
            self._passed += 1
        held, later = set(reserved), map(self._in_turn, range(self._passed, self._size))
        return next((each for each in later if each not in self._taken and each not in held), None)

    def at(self, index: int) -> dict[str, Any]:
        point = {}
        for name, axis in self.axes.items():
            index, place = divmod(index, axis.size)
            point[name] = axis.at(place)
        return point

    def _in_turn(self, turn: int) -> int:
        return (self._start + turn * self._stride) % self._size

    def _index(self, values: Mapping[str, Any]) -> int | None:
        return next(self._agreeing(values), None) if values.keys() >= self.axes.keys() else None

    def _agreeing(self, values: Mapping[str, Any]) -> Iterator[int]:
        """The points that have these values, whatever they have for the other names."""
        base, weight, free = 0, 1, []
        for name, axis in self.axes.items():
            if name not in values:
                free.append((weight, axis.size))
            elif (place := _place(axis, values[name])) is None:
                return
            else:
                base += place * weight
            weight *= axis.size
        for turn in range(math.prod(size for _, size in free)):
            index, rest = base, turn
            for weight, size in free:
                rest, place = divmod(rest, size)
                index += place * weight
            yield index


def _listed_axis(name: str, values: Any) -> CategoricalDistribution:
    try:
        return cast("CategoricalDistribution", _axis(CategoricalDistribution(values)))
    except UsageError as error:
        raise UsageError(f"the values of {name!r} in Grid: {error}") from None


@lru_cache(maxsize=1024)
def _strays(axis: CategoricalDistribution, distribution: Distribution) -> list[Any]:
    return [v for v in axis.choices if not (can_hold(distribution, v) and distribution.contains(v))]


def _is_constant(each: Distribution) -> bool:
    return each.size == 1 if isinstance(each, CategoricalDistribution) else each.low == each.high


def _axis(each: Distribution) -> Distribution:
    """A range of one float needs no step, and a choice that is offered twice is one value."""
    if isinstance(each, CategoricalDistribution):
        return CategoricalDistribution({exact_key(value): value for value in each.choices}.values())
    return CategoricalDistribution([each.low]) if _is_constant(each) else each


def _place(axis: Distribution, value: Any) -> int | None:
    if isinstance(axis, CategoricalDistribution):
        return axis.index_of_equal(value)
    if not (can_hold(axis, value) and axis.contains(value)):
        return None
    return round((exact(value) - exact(axis.low)) / exact(axis.step or 1))


def _noted(content: Mapping[str, Any]) -> Mapping[str, Any] | None:
    return point if isinstance(point := content.get("point"), dict) else None
