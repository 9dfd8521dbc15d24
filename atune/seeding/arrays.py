"""Arrays of random numbers from a stream, one word for each."""

import math
from functools import lru_cache
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from atune.seeding.streams import Stream

Floats = NDArray[np.float64]

_quantile = NormalDist().inv_cdf


def uniforms(stream: Stream, *shape: int) -> Floats:
    """Uniform in (0, 1): a word's top 52 bits and a half, so neither end can occur."""
    words = np.array(stream.words(math.prod(shape)), np.uint64)
    return (((words >> np.uint64(12)) + 0.5) * 2.0**-52).reshape(shape)


def normals(stream: Stream, *shape: int) -> Floats:
    return normal_quantiles(uniforms(stream, *shape))


def normal_quantiles(shares: Floats) -> Floats:
    """The inverse of the standard normal CDF, for shares in (0, 1)."""
    flat = np.fromiter(map(_quantile, shares.ravel().tolist()), np.float64, shares.size)
    return flat.reshape(shares.shape)


def evenly_spread(offset: Floats, count: int) -> Floats:
    """`count` points that fill the unit cube evenly. Each is uniform if `offset` is.

    They are multiples of the square roots of primes, modulo 1 (Richtmyer's sequence).
    """
    points: Floats = offset + _multiples(len(offset), count)
    return points - np.floor(points)


@lru_cache(maxsize=32)
def _multiples(dimensions: int, count: int) -> Floats:
    primes: list[int] = []
    number = 1
    while len(primes) < dimensions:
        number += 1
        if all(number % prime for prime in primes):
            primes.append(number)
    multiples: Floats = np.arange(float(count))[:, None] * np.sqrt(primes)
    return multiples
