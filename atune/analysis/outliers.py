"""Telling diverged trials from merely bad ones, so that they do not set the scale."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from atune.journal.columns import Floats
from atune.samplers.gaussian_process import Mask
from atune.samplers.ranking import Rows

# A fence stands so many times as far from the good end as a quantile does. The second quantile
# is for a space of which more than a quarter diverges.
_FENCES = ((0.75, 4.0), (0.5, 20.0))
_GOOD_END = 0.02
# A loss that is far better than the rest is what people look for, so it gets more room. So does
# a worse one that a parameter explains, such as a model's that has learnt nothing.
_MORE_ROOM = 25.0
# The chance of blaming a parameter for trials that diverge at random.
_FALSE_BLAME, _FALSE_BLAME_OF_AN_END = 0.02, 0.05


class Tamed(NamedTuple):
    """`losses` are finite, and a diverged trial has the worst of the others."""

    losses: Floats
    diverged: Mask
    # The same, for when a parameter explains the divergence: only the farthest are pulled in.
    explained: Floats
    # Those farthest ones.
    extreme: Mask


def tamed(losses: Floats, closest: Rows) -> Tamed:
    """The quantiles are of the rows in `closest`, which stand for the whole space alike.

    Those of all trials would make an outlier of whatever an adaptive sampler has left behind.
    """
    finite = np.isfinite(losses)
    if not finite.any():
        zeros, diverged = np.zeros(len(losses)), losses != -np.inf
        return Tamed(zeros, diverged, zeros, diverged)
    quarters = losses / 4  # The span of whole values can overflow.
    typical = quarters[closest][finite[closest]]
    typical = typical if len(typical) else quarters[finite]
    good = float(np.quantile(typical, _GOOD_END, method="higher"))
    reaches = [k * (float(np.quantile(typical, q, method="lower")) - good) for q, k in _FENCES]
    # On a plateau there is no spread to measure by.
    reach = min((each for each in reaches if each > 0), default=math.inf)
    diverged = ~(quarters <= good + reach) | (losses == np.inf)
    near = finite & (np.abs(quarters - good) <= _MORE_ROOM * reach)

    def within(sound: Floats) -> Floats:
        return np.where(np.isnan(losses), sound.max(), losses.clip(sound.min(), sound.max()))

    return Tamed(within(losses[near & ~diverged]), diverged, within(losses[near]), diverged & ~near)


def blamed(points: Floats, diverged: Mask, categorical: Mask) -> int | None:
    """The column that best tells the diverged trials from the rest, if more than chance would."""
    if diverged.sum() < 2 or diverged.all():
        return None
    scores = []
    for column, is_choice in zip(points.T, categorical, strict=True):
        _, groups, sizes = np.unique(column, return_inverse=True, return_counts=True)
        if is_choice:
            most = np.bincount(groups[diverged]).argmax()
            score = _association((groups == most) * 1.0, diverged)
        else:
            ranks = (np.cumsum(sizes) - sizes / 2)[groups] / len(column) - 0.5
            score = max(_association(ranks, diverged), _association(np.abs(ranks), diverged))
        scores.append(score)
    if max(scores) > -ndtri(_FALSE_BLAME / (2 * len(scores))):
        return int(np.argmax(scores))
    # Two or three trials can never lie so many standard errors out, even at the very end.
    chances = np.where(categorical, 1.0, [_chance_of_an_end(each, diverged) for each in points.T])
    return int(chances.argmin()) if chances.min() * len(chances) < _FALSE_BLAME_OF_AN_END else None


def _chance_of_an_end(values: Floats, chosen: Mask) -> float:
    """That as many, taken at random, would all lie as near to one end."""
    own = values[chosen]
    among = min((values >= own.min()).sum(), (values <= own.max()).sum())
    taken = np.arange(len(own))
    return 2 * float(np.prod((among - taken) / (len(values) - taken)))


def _association(values: Floats, chosen: Mask) -> float:
    """How many standard errors the mean of the chosen lies from the mean of all."""
    count, total = int(chosen.sum()), len(values)
    error = values.std() * math.sqrt((total - count) / (count * (total - 1)))
    return float(abs(values[chosen].mean() - values.mean()) / error) if error > 1e-12 else 0.0
