"""Sobol's sequence, with a random linear scramble and a digital shift (Matoušek, 1998)."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar

from atune.model.config import StudyConfig
from atune.model.distributions import Space
from atune.model.spelling import knows_optunas_settings
from atune.samplers.protocol import Request
from atune.samplers.random import completed_at_random
from atune.seeding.streams import SAMPLER, Stream, trial_seed
from atune.seeding.values import draw

_BITS = 32
# Parameters beyond so many are drawn at random.
_MOST_DIMENSIONS = 1024


@knows_optunas_settings
@dataclass(frozen=True)
class Sobol:
    """Gives trial n point n of a sequence that fills the space more evenly than chance does.

    A parameter's dimension is its place in the declared space or, after those, in the order in
    which the trial asks. The same seed gives the same study for any number of workers.
    """

    version: ClassVar[int] = 1
    ignores_history: ClassVar[bool] = True

    def proposable(self, config: StudyConfig, space: Space) -> Space:
        """Any other name would take its place from the trials that happened to finish first."""
        return {name: each for name, each in space.items() if name in (config.space or ())}

    def sample(self, request: Request) -> dict[str, Any]:
        config = request.view.config
        names = {**(config.space or {}), **request.params, **request.space}
        params = {
            name: draw(_word(config.seed, dimension, request.number), request.space[name])
            for dimension, name in zip(range(_MOST_DIMENSIONS), names, strict=False)
            if name in request.space
        }
        return completed_at_random(request, params)


def _word(seed: int, dimension: int, number: int) -> int:
    """One coordinate of a point, as a share of 2**64."""
    word = _scramble(seed, dimension)[_BITS]
    for bit in range(number.bit_length()):
        if number >> bit & 1:
            word ^= _scrambled_direction(seed, dimension, bit)
    return word


@lru_cache(maxsize=4 * _MOST_DIMENSIONS)
def _scramble(seed: int, dimension: int) -> list[int]:
    """A word for each column of the dimension's matrix, and then its shift."""
    return Stream(trial_seed(seed, 0, SAMPLER), f"atune:sobol:{dimension}").words(_BITS + 1)


@lru_cache(maxsize=_BITS * _MOST_DIMENSIONS)
def _scrambled_direction(seed: int, dimension: int, bit: int) -> int:
    """Each digit flips itself and a random choice of the later ones, which keeps cells apart."""
    direction, word = _directions(max(16, 1 << dimension.bit_length()), bit)[dimension], 0
    for digit, column in enumerate(_scramble(seed, dimension)[:_BITS]):
        if direction >> (_BITS - 1 - digit) & 1:
            word ^= (column | 1 << 63) >> digit
    return word


@lru_cache(maxsize=256)
def _directions(dimensions: int, bit: int) -> list[int]:
    """Joe and Kuo's direction numbers for one bit of a point's number. O(dimensions * 2**bit).

    scipy holds them, and its plain sequence changes by just these as it reaches point 2**bit.
    """
    from scipy.stats import qmc  # It is slow to import, and a handle that only reads needs none.

    engine = qmc.Sobol(dimensions, scramble=False, bits=_BITS)
    if bit:
        engine.fast_forward(2**bit - 1)
    before, after = (engine.random(2) * 2**_BITS).tolist()
    return [int(one) ^ int(other) for one, other in zip(before, after, strict=True)]
