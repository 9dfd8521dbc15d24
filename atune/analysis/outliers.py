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
# A loss that is far better than the rest is what people look for, so it gets more room.
_ROOM_BELOW = 25.0
# The chance of blaming a parameter for trials that diverge at random.
_FALSE_BLAME = 0.02


class Tamed(NamedTuple):
    """`losses` are finite, and a diverged trial has the worst of the others."""

    losses: Floats
    diverged: Mask


def tamed(losses: Floats, closest: Rows) -> Tamed:
    """The quantiles are of the rows in `closest`, which stand for the whole space alike.

    Those of all trials would make an outlier of whatever an adaptive sampler has left behind.
    """
    finite = np.isfinite(losses)
    if not finite.any():
        return Tamed(np.zeros(len(losses)), losses != -np.inf)
    quarters = losses / 4  # The span of whole values can overflow.
    typical = quarters[closest][finite[closest]]
    typical = typical if len(typical) else quarters[finite]
    good = float(np.quantile(typical, _GOOD_END, method="higher"))
    reaches = [k * (float(np.quantile(typical, q, method="lower")) - good) for q, k in _FENCES]
    # On a plateau there is no spread to measure by.
    reach = min((each for each in reaches if each > 0), default=math.inf)
    diverged = ~(quarters <= good + reach) | (losses == np.inf)
    sound = losses[finite & ~diverged & (quarters >= good - _ROOM_BELOW * reach)]
    return Tamed(np.where(diverged, sound.max(), losses.clip(sound.min(), sound.max())), diverged)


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
    needed = -ndtri(_FALSE_BLAME / (2 * len(scores)))
    return int(np.argmax(scores)) if max(scores) > needed else None


def _association(values: Floats, chosen: Mask) -> float:
    """How many standard errors the mean of the chosen lies from the mean of all."""
    count, total = int(chosen.sum()), len(values)
    error = values.std() * math.sqrt((total - count) / (count * (total - 1)))
    return float(abs(values[chosen].mean() - values.mean()) / error) if error > 1e-12 else 0.0
