"""A search space as scikit-learn's users write it, in atune's distributions."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from atune.model.distributions import (
    CategoricalDistribution,
    Distribution,
    FloatDistribution,
    IntDistribution,
)
from atune.model.errors import UsageError

_PLAIN = (type(None), str, int, float, np.bool_, np.integer, np.floating)


class Dimension(NamedTuple):
    """`objects` are the items of a list, for which the distribution's choices stand."""

    distribution: Distribution
    objects: Sequence[Any] = ()

    def value(self, drawn: Any) -> Any:
        if self.objects and isinstance(self.distribution, CategoricalDistribution):
            place = self.distribution.index(drawn)
            return drawn if place is None else self.objects[place]
        return drawn


def dimensions(space: Any) -> dict[str, Dimension]:
    if not isinstance(space, Mapping):
        raise UsageError(
            "space must be one dict of parameter names and their distributions, not a "
            f"{type(space).__name__}. For several spaces, run a search on each"
        )
    found = {}
    for name, given in space.items():
        try:
            found[name] = _dimension(given)
        except UsageError as error:
            raise UsageError(f"parameter {name!r}: {error}") from None
    return found


def points_in(space: Mapping[str, Dimension]) -> float:
    ranges = [dimension.distribution for dimension in space.values()]
    if any(getattr(it, "growth", None) or getattr(it, "step", 1) is None for it in ranges):
        return math.inf
    return math.prod(it.size for it in ranges)


def _dimension(given: Any) -> Dimension:
    if isinstance(given, Distribution):
        return Dimension(given)
    if isinstance(given, list | tuple | range) or (isinstance(given, np.ndarray) and given.ndim):
        objects = list(given)
        if all(isinstance(each, _PLAIN) for each in objects):
            return Dimension(CategoricalDistribution(objects), objects)
        labels = [f"{place}: {_label(each):.80}" for place, each in enumerate(objects)]
        return Dimension(CategoricalDistribution(labels), objects)
    family = type(getattr(given, "dist", None))
    if family is type(stats.uniform):
        return Dimension(FloatDistribution(*given.support()))
    if family is type(stats.randint):
        return Dimension(IntDistribution(*given.support()))
    # Its third argument shifts it, and then it is no longer uniform in the logarithm.
    if family is type(stats.loguniform) and not any([*given.args[2:3], given.kwds.get("loc")]):
        low, high = given.support()
        return Dimension(FloatDistribution(low, high, log=True))
    shown = f"scipy's {given.dist.name}" if hasattr(given, "dist") else f"{given!r:.80}"
    raise UsageError(
        f"{shown} cannot be searched. Give an atune distribution, a list, or scipy's uniform, "
        "randint or loguniform (with no loc), as in loguniform(1e-3, 10)"
    )


def _label(value: Any) -> str:
    """Not its `repr`, which may hold an address and so differ between workers."""
    if isinstance(value, _PLAIN):
        return str(value)
    if isinstance(value, tuple | list):
        return f"({', '.join(map(_label, value))})"
    return str(getattr(value, "__name__", type(value).__name__))
