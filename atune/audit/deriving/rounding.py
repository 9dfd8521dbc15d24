"""How far apart two values are, and how far rounding may put them."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from atune.model.distributions import CategoricalDistribution, Distribution, Space, exact_key

Params = Mapping[str, Any]


class Tolerance(NamedTuple):
    """Units in the last place of a range's ends, plus a share of it, both on its own scale."""

    ulps: int
    share: float


# For a value that comes straight from a random word, and for one that a model computes.
DRAWN, MODELLED = Tolerance(8, 0.0), Tolerance(1024, 1e-9)
# Too far for a match, and too near to accuse anyone.
NEAR = Tolerance(1024, 1e-6)


def is_within(tolerance: Tolerance, one: Any, other: Any, distribution: Distribution) -> bool:
    if exact_key(one) == exact_key(other):
        return True
    if not (scaled := _scaled(one, other, distribution)):
        return False
    gap, low, high = scaled
    is_log = getattr(distribution, "log", False)
    # Whole numbers and grids on a linear scale are drawn without floats.
    if tolerance == DRAWN and not is_log and getattr(distribution, "step", None):
        return False
    last_place = math.ulp(max(abs(low), abs(high), float(is_log)))
    return gap <= tolerance.ulps * last_place + tolerance.share * (high - low)


def names_apart(tolerance: Tolerance, these: Params, those: Params, space: Space) -> list[str]:
    return [k for k, each in space.items() if not is_within(tolerance, these[k], those[k], each)]


def share_between(one: Any, other: Any, distribution: Distribution) -> float:
    """As a share of the range, and at most 1. Two choices are 1 apart."""
    if exact_key(one) == exact_key(other):
        return 0.0
    gap, low, high = _scaled(one, other, distribution) or (1.0, 0.0, 0.0)
    return min(gap / (high - low), 1.0) if high > low else 1.0


def largest_share(these: Params, those: Params, space: Space) -> tuple[float, str]:
    """With the name whose values are that far apart."""
    shares = ((share_between(these[k], those[k], each), k) for k, each in space.items())
    return max(shares, default=(0.0, ""))


def largest_gap(one: Any, other: Any) -> float:
    """Between the floats of two plain values, relative to any above 1. Infinite if more differs."""
    if isinstance(one, Mapping) and isinstance(other, Mapping) and one.keys() == other.keys():
        return max((largest_gap(one[key], other[key]) for key in one), default=0.0)
    if isinstance(one, list | tuple) and isinstance(other, list | tuple) and len(one) == len(other):
        return max(map(largest_gap, one, other), default=0.0)
    if type(one) is type(other) is float and math.isfinite(one - other):
        return abs(one - other) / max(abs(one), abs(other), 1.0)
    return 0.0 if repr(one) == repr(other) else math.inf


def grows_by_logarithms(distribution: Distribution) -> bool:
    """Whether it is an open range whose bounds depend on the platform. Squaring is exact."""
    growth = getattr(distribution, "growth", None)
    return growth is not None and getattr(distribution, "log", False) and growth.factor != 2


def _scaled(one: Any, other: Any, distribution: Distribution) -> tuple[float, float, float] | None:
    """The gap and the range's ends, on the range's scale. None unless both have a place there."""
    if isinstance(distribution, CategoricalDistribution) or type(one) is not type(other):
        return None
    if type(one) not in (int, float) or not (math.isfinite(one) and math.isfinite(other)):
        return None
    if not distribution.log:  # By halves, because a whole span can overflow.
        return abs(one / 2 - other / 2), distribution.low / 2, distribution.high / 2
    if min(one, other) <= 0:
        return None
    gap = abs(math.log(one) - math.log(other))
    return gap, math.log(distribution.low), math.log(distribution.high)
