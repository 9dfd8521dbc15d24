"""A stand-in for another mathematics library: half of its results are one bit off ours."""

import math
from contextlib import contextmanager
from unittest import mock

import numpy as np

from atune.model import growth
from atune.samplers import cube


def _shifted(function, salt):
    def shifted(*arguments, **options):
        result = function(*arguments, **options)
        values = np.array(result, np.float64)
        turns = (values.view(np.uint64) % np.uint64(1009) + np.uint64(salt)) % np.uint64(4)
        moved = np.nextafter(values, np.where(turns == 0, np.inf, -np.inf))
        # Every library gets log(1) and exp(0) right.
        moves = (turns < 2) & np.isfinite(values) & (values != 0) & (values != 1)
        values = np.where(moves, moved, values)
        if isinstance(result, np.ndarray):
            result[...] = values
            return result
        return type(result)(values)

    return shifted


@contextmanager
def other_maths(salt=0):
    caches = cube._cube_of, growth.sides_of
    with (
        mock.patch.multiple(np, log=_shifted(np.log, salt), exp=_shifted(np.exp, salt)),
        mock.patch.multiple(math, log=_shifted(math.log, salt), exp=_shifted(math.exp, salt)),
    ):
        for cache in caches:
            cache.cache_clear()
        try:
            yield
        finally:
            for cache in caches:
                cache.cache_clear()
