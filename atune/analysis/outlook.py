"""The chance that as many trials again bring a clearly better result.

It is a logistic curve. For a sampler that learns, its weights come from
`python -m tools.bench_importances --fit`, which runs studies on to see what they gain.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from atune.journal.columns import Floats
from atune.samplers.open_space import BEST

# A result is clearly better by this part of the way from a typical configuration to the best.
CLEAR_GAIN = 0.02
_BLIND_SAMPLERS = ("Random", "Sobol", "Grid")


class Curve(NamedTuple):
    ceiling: float
    weights: tuple[float, ...]

    def chance(self, signs: Floats) -> Floats:
        chances: Floats = self.ceiling * expit(signs @ np.array(self.weights))
        return chances


LEARNING = Curve(0.95, (3.95, 0.43, -0.81))
# The best is as likely in either half of a study, and a new one gains about half the lag.
_BLIND = Curve(0.5, (math.log(0.5 / CLEAR_GAIN), 1.0, 0.0))


class Outlook(NamedTuple):
    chance: float
    # What counts as clearly better, in the objective's own unit.
    gain: float
    # How far the fifth best lags behind the best, and how many trials each parameter has had.
    signs: tuple[float, ...]


def outlook(losses: Floats, typical: float, width: int, sampler: str | None) -> Outlook:
    """For at least `BEST` finite losses, and `width` parameters in a trial."""
    ranked = np.sort(losses) / 2  # The span of whole values can overflow.
    best, lagging = float(ranked[0]), float(ranked[BEST - 1])
    # Where most of the space is as good as the best, the worst gives the scale.
    gap = typical / 2 - best if typical / 2 > best else float(ranked[-1]) - best
    lag = min(max((lagging - best) / gap, 1e-4), 1.0) if gap else 1e-4
    signs = (1.0, math.log(lag), math.log(len(losses) / width))
    chance = (_BLIND if sampler in _BLIND_SAMPLERS else LEARNING).chance(np.array(signs))
    return Outlook(float(chance), 2 * CLEAR_GAIN * gap, signs)
