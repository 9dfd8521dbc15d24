"""Whether a value lies at a bound of its range."""

import math

from atune.model.distributions import CategoricalDistribution, Distribution

# A value counts as near a bound within this share of its range.
_MARGIN = 0.01


def near_bound(value: float, distribution: Distribution) -> tuple[str, str] | None:
    """How the value lies to a bound, and to which. Only an enqueued one can be past it."""
    if isinstance(distribution, CategoricalDistribution):
        return None
    low, high = distribution.low, distribution.high
    if low == high or (distribution.step is not None and distribution.size <= 2):
        return None
    where = "near" if low < value < high else "at" if value in (low, high) else "past"
    if where == "near" and distribution.log:
        low, high, value = math.log(low), math.log(high), math.log(value)
    margin = _MARGIN * high - _MARGIN * low
    if value - low <= margin:
        return where, "lower"
    return (where, "upper") if high - value <= margin else None
