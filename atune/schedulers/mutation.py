"""How a fork's parameter differs from its parent's."""

from typing import Any

from atune.model.distributions import CategoricalDistribution, Distribution
from atune.seeding.streams import Stream
from atune.seeding.values import draw

_FACTORS = (0.8, 1.2)  # Ray Tune's.


def mutated(value: Any, distribution: Distribution, stream: Stream, resample: float) -> Any:
    """A fresh draw with probability `resample`, or else a value near `value`. Always in range."""
    afresh, word, side = stream.unit() < resample, stream.word(), stream.below(2)
    if afresh or not distribution.contains(value):
        return draw(word, distribution)
    if isinstance(distribution, CategoricalDistribution):
        index, steps = distribution.index(value) or 0, 2 * side - 1
    else:
        scaled = min(max(value * _FACTORS[side], distribution.low), distribution.high)
        if distribution.step is None:
            return scaled
        index = round((value - distribution.low) / distribution.step)
        # At least one step, or 2 would round back to 2 for ever.
        away = (2 * side - 1) * (-1 if value < 0 else 1)
        steps = round((scaled - value) / distribution.step) or away
    return distribution.at(min(max(index + steps, 0), distribution.size - 1))
