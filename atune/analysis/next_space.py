"""Where the good trials lie, which bounds they press against, and what to search next."""

import math
from collections.abc import Mapping, Set
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from atune.analysis.bounds import near_bound
from atune.analysis.conditions import ALWAYS, Rule, Test
from atune.analysis.rivals import ENOUGH, Rivals
from atune.analysis.searched import Axis, Searched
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


@dataclass(frozen=True)
class Parameter:
    """In one branch. `good` is the good trials' choices, or their least and greatest value."""

    name: str
    searched: Distribution
    good: tuple[Any, ...]
    presses: Bound | None
    # None if only a branch that is dropped uses it.
    next: Distribution | None
    # If the name has several branches, which this is: "if optimizer in ['sgd']", or "otherwise".
    branch: str | None = None


def good_rows(searched: Searched) -> Rows:
    """The best feasible trials, best first. With several objectives they spread over the front."""
    results = Results.of(searched.columns)
    rows = np.flatnonzero((results.violations == 0) & (results.losses < np.inf).all(axis=1))
    count = max(BEST, math.isqrt(len(rows))) * results.losses.shape[1]
    count = min(count, max(len(rows) // 2, min(len(rows), BEST)))
    return rows[best_rows(results.take(rows), count)] if count else rows


def parameters(
    searched: Searched, good: Rows, rivals: Rivals, matter: Set[int]
) -> dict[Axis, Parameter]:
    """Only columns that `matter` change: where the others ended up is the sampler's accident."""
    found = {
        Axis(name, place): Parameter(name, each, (), None, each)
        for name in searched.space
        for place, (each, *_) in enumerate(searched.usages[name].branches)
    }
    for column, axis in enumerate(searched.axes):
        held, each = good[searched.present[good, column]], found[axis].searched
        values = searched.values[:, column]
        if isinstance(each, CategoricalDistribution):
            made = tuple(each.choices[int(index)] for index in np.unique(values[held]))
            kept = [c for at, c in enumerate(each.choices) if (column, at) not in rivals.beaten]
            found[axis] = Parameter(axis.name, each, made, None, CategoricalDistribution(kept))
        elif len(held):
            own_type = int if each.kind == "int" else float
            span = own_type(values[held].min()), own_type(values[held].max())
            changes = column in matter and len(held) >= ENOUGH
            bound = _pressed(each, values, held) if changes else None
            covered = np.r_[searched.points[held, column], rivals.points[:, column]]
            wanted = _range(each, covered, bound) if changes else each
            found[axis] = Parameter(axis.name, each, span, bound, wanted)
    for name, usage in searched.usages.items():
        is_used = possible(searched, found, usage.rule or ALWAYS)
        own = [bool(possible(searched, found, each.rule or ALWAYS)) for each in usage.branches]
        # Where the next space goes beyond every rule, the last branch is taken.
        own[-1] |= not any(own)
        for place in (at for at, is_taken in enumerate(own) if not (is_used and is_taken)):
            found[Axis(name, place)] = replace(found[Axis(name, place)], next=None)
    return found


def possible(searched: Searched, table: Mapping[Axis, Parameter], rule: Rule) -> Rule:
    """The clauses that a trial in the next space could meet."""

    def can_pass(test: Test) -> bool:
        places = range(len(searched.usages[test.name].branches))
        ranges: list[Any] = [*filter(None, (table[Axis(test.name, at)].next for at in places))]
        if test.operator == "in":
            choices = map(searched.space[test.name].at, test.operand)
            return any(each.contains(choice) for choice in choices for each in ranges)
        return any(test.holds(np.array([each.low, each.high], float)).any() for each in ranges)

    return tuple(clause for clause in rule if all(map(can_pass, clause)))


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
            if (near and near[1] == side) or (sign * values > sign * outermost).sum() < ENOUGH:
                return side
    return None


def _range(searched: Range, good: Floats, pressed: Bound | None) -> Range:
    start, end = np.clip([np.nanmin(good), np.nanmax(good)], 0, 1).tolist()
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
