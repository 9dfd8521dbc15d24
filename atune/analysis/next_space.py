"""Where the good trials lie, which bounds they press against, and what to search next."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from atune.analysis.bounds import near_bound
from atune.analysis.searched import Searched
from atune.journal.columns import Floats
from atune.model import growth
from atune.model.distributions import CategoricalDistribution, Distribution
from atune.model.errors import UsageError
from atune.model.growth import Range
from atune.samplers.cube import value_at
from atune.samplers.open_space import BEST, CROWD, in_outer_fifth
from atune.samplers.ranking import Results, Rows, best_rows

Bound = Literal["lower", "upper"]

# A narrowed range keeps this much of the old one to each side of the good trials.
_ROOM = 0.15
# A range that is pressed grows to so many times its span.
_FACTOR = 1.5
# A choice is still in the running if its best is within this part of the way to a typical result.
_CLOSE = 0.25
# It takes so many trials to rule out a choice, or the stretch between the best and a bound.
_ENOUGH = 3


@dataclass(frozen=True)
class Parameter:
    """`good` is the choices that the good trials made, or their least and greatest value."""

    name: str
    searched: Distribution
    good: tuple[Any, ...]
    presses: Bound | None
    # None if only a branch that is dropped uses it.
    next: Distribution | None


def good_rows(searched: Searched) -> Rows:
    """The best feasible trials, best first. With several objectives they spread over the front."""
    results = Results.of(searched.columns)
    rows = np.flatnonzero((results.violations == 0) & (results.losses < np.inf).all(axis=1))
    count = max(BEST, math.isqrt(len(rows))) * results.losses.shape[1]
    count = min(count, max(len(rows) // 2, min(len(rows), BEST)))
    return rows[best_rows(results.take(rows), count)] if count else rows


def contenders(searched: Searched, good: Rows, losses: Floats, typical: float) -> Rows:
    """The best trial of each choice that no good trial made, if it comes close to the best.

    A sampler tunes the other parameters for the choice that leads early, so its rivals look worse
    than they are, and may want other ranges.
    """
    feasible, found = np.flatnonzero(searched.columns.violations == 0), list[int]()
    ranked = feasible[np.argsort(losses[feasible], kind="stable")]
    close = ranked[losses[ranked] <= (1 - _CLOSE) * losses[ranked[0]] + _CLOSE * typical]
    for values in searched.values.T[searched.cube.categorical]:
        others = close[~np.isin(values[close], values[good]) & ~np.isnan(values[close])]
        found += others[np.unique(values[others], return_index=True)[1]].tolist()
    return np.array(found, np.intp)


def parameters(searched: Searched, good: Rows, rivals: Rows, matter: set[str]) -> list[Parameter]:
    """Only those that `matter` change: where the others ended up is the sampler's accident."""
    found = {name: Parameter(name, each, (), None, each) for name, each in searched.space.items()}
    for column, name in enumerate(searched.names):
        held, each = good[searched.present[good, column]], searched.space[name]
        covered = np.r_[held, rivals[searched.present[rivals, column]]]
        values, changes = searched.values[:, column], name in matter and len(held) >= _ENOUGH
        if isinstance(each, CategoricalDistribution):
            made = tuple(each.choices[int(index)] for index in np.unique(values[held]))
            kept = _choices(each, values, covered) if changes else each
            found[name] = Parameter(name, each, made, None, kept)
        elif len(held):
            own_type = int if each.kind == "int" else float
            span = own_type(values[held].min()), own_type(values[held].max())
            bound = _pressed(each, values, held) if changes else None
            wanted = _range(each, searched.points[covered, column], bound) if changes else each
            found[name] = Parameter(name, each, span, bound, wanted)
    for column in searched.conditions:
        tests = requirements(searched, column)
        if not all(_can_be(found[parent].next, values) for parent, values in tests):
            found[searched.names[column]] = replace(found[searched.names[column]], next=None)
    return [*found.values()]


def requirements(searched: Searched, column: int) -> list[tuple[str, tuple[Any, ...]]]:
    """Each parent of a conditional parameter, with the choices or the span that bring it in."""
    found: list[tuple[str, tuple[Any, ...]]] = []
    for parent, among, is_span in searched.conditions.get(column, ()):
        name = searched.names[parent]
        seen = np.unique(searched.values[searched.present[:, column], parent]).tolist()
        each = searched.space[name]
        if is_span:
            seen = [*map(int, seen)] if each.kind == "int" else seen
            values = (seen[0], math.inf) if among[1] == math.inf else (-math.inf, seen[-1])
            found.append((name, values))
        else:
            found.append((name, tuple(each.at(int(index)) for index in seen)))
    return found


def _can_be(distribution: Distribution | None, values: tuple[Any, ...]) -> bool:
    if isinstance(distribution, CategoricalDistribution):
        return any(map(distribution.contains, values))
    return bool(distribution and values[0] <= distribution.high and distribution.low <= values[1])


def _choices(searched: CategoricalDistribution, values: Floats, good: Rows) -> Distribution:
    tries = np.bincount(values[~np.isnan(values)].astype(int), minlength=searched.size)
    kept = np.union1d(values[good].astype(int), np.flatnonzero(tries < _ENOUGH))
    return CategoricalDistribution([searched.choices[index] for index in kept.tolist()])


def _pressed(searched: Range, values: Floats, good: Rows) -> Bound | None:
    """The best crowd a bound, as makes an open range grow, and no worse trials fence them off."""
    best = values[good[:BEST]].tolist()
    sides: Mapping[Bound, tuple[float, float, int]] = {
        "lower": (searched.high, searched.low, -1),
        "upper": (searched.low, searched.high, 1),
    }
    for side, (anchor, bound, sign) in sides.items():
        # A range of one or two values has no bound to speak of.
        if not near_bound(bound, searched):
            continue
        if sum(in_outer_fifth(searched, anchor, bound, value) for value in best) >= CROWD:
            outermost = sign * (sign * values[good]).max()
            near = near_bound(best[0], searched)
            if (near and near[1] == side) or (sign * values > sign * outermost).sum() < _ENOUGH:
                return side
    return None


def _range(searched: Range, good: Floats, pressed: Bound | None) -> Range:
    start, end = np.clip([good.min(), good.max()], 0, 1).tolist()
    low, high = value_at(start - _ROOM, searched), value_at(end + _ROOM, searched)
    if searched.step is None:
        low, high = _rounded(searched, low, high)
        low, high = max(low, searched.low), min(high, searched.high)
    if pressed == "lower":
        low = _extended(searched)[0]
    elif pressed == "upper":
        high = _extended(searched)[1]
    return replace(searched, low=low, high=high, growth=None)


def _extended(searched: Range) -> tuple[Any, Any]:
    """Each bound, moved outward as an open range's would be."""
    least, most = _limits(searched)
    try:
        opened = growth.open(
            searched.low,
            searched.high,
            log=searched.log,
            step=searched.step,
            integer=searched.kind == "int",
            limit=(least, most),
            factor=_FACTOR,
            max_expansions=1,
        )
    except UsageError:  # Its grid has too many digits to be continued.
        return searched.low, searched.high
    low, high = (side.bounds[-1] for side in growth.sides_of(opened))
    if searched.step is None:
        low, high = _rounded(searched, low, high)
    return low if least is None else max(low, least), high if most is None else min(high, most)


def _limits(searched: Range) -> growth.Limit:
    """No range crosses 0, no count falls below 1, and floats within 0 to 1 stay there.

    A float goes only halfway to such a limit, since a rate of 0 or a momentum of 1 is no use.
    """
    low, high, whole = searched.low, searched.high, searched.kind == "int"
    least: list[float] = []
    most: list[float] = []
    if low >= 0 and (whole or not searched.log):
        least.append(min(low, 1) if whole else low / 2)
    if high <= 0:
        most.append(max(high, -1) if whole else high / 2)
    elif not whole and low >= 0 and high <= 1:
        most.append(max(high, round((high + 1) / 2, 12)))
    if declared := searched.growth:
        ends = (
            (declared.limit_low if declared.grow_low else low),
            (declared.limit_high if declared.grow_high else high),
        )
        least += [] if ends[0] is None else [ends[0]]
        most += [] if ends[1] is None else [ends[1]]
    return max(least, default=None), min(most, default=None)


def _rounded(searched: Range, low: float, high: float) -> tuple[float, float]:
    """To as few digits as move neither end by more than a fiftieth of the span."""
    scale = math.log if searched.log else float
    slack = scale(high) / 50 - scale(low) / 50

    def short(value: float) -> float:
        tries = (float(f"{value:.{digits}g}") for digits in range(1, 17))
        return next((each for each in tries if abs(scale(each) - scale(value)) <= slack), value)

    return short(low), short(high)
