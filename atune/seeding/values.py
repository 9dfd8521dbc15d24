"""From one random 64-bit word to a value."""

import math

from atune.model.distributions import Distribution, FloatDistribution, IntDistribution
from atune.model.plain import Scalar


def unit(word: int) -> float:
    return (word >> 11) * 2.0**-53


def below(word: int, bound: int) -> int:
    return word * bound >> 64


def draw(word: int, distribution: Distribution) -> Scalar:
    if isinstance(distribution, FloatDistribution) and distribution.step is None:
        low, high = distribution.low, distribution.high
        value = _log_between(word, low, high) if distribution.log else _between(word, low, high)
        return low if value < low else high if value > high else value
    if isinstance(distribution, IntDistribution) and distribution.log:
        # Half a step beyond each end, or the ends would get half their share.
        value = _log_between(word, distribution.low - 0.5, distribution.high + 0.5)
        return min(max(math.floor(value + 0.5), distribution.low), distribution.high)
    return distribution.at(below(word, distribution.size))


def _between(word: int, low: float, high: float) -> float:
    # Not low + u * (high - low), whose span can overflow.
    share = unit(word)
    return low * (1.0 - share) + high * share


def _log_between(word: int, low: float, high: float) -> float:
    top = math.log(high)
    return math.exp(min(_between(word, math.log(low), top), top))
