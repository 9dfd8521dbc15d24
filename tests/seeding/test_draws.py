"""From a word to a value."""

import json
import math
import random
import sys
from collections import Counter

import pytest

from atune import CategoricalDistribution, FloatDistribution, IntDistribution
from atune.model.distributions import distribution_from_plain
from atune.seeding.values import below, draw, unit
from tools.goldens.files import SPEC

TOP, HUGE = 2**64 - 1, sys.float_info.max
EVENLY = range(2**51, 2**64, 2**52)
RANGES = [
    FloatDistribution(-HUGE, HUGE),
    FloatDistribution(HUGE, HUGE),
    FloatDistribution(0.1, 0.1),
    FloatDistribution(0.1, math.nextafter(0.1, 1)),
    FloatDistribution(5e-324, HUGE, log=True),
    FloatDistribution(0.1, 0.1, log=True),
    FloatDistribution(0, 1e9, step=0.001),
    FloatDistribution(1e6, 1e6 + 1, step=1e-7),
    FloatDistribution(-HUGE, HUGE, step=1e-300),
    FloatDistribution(0, HUGE, step=1e308),
    FloatDistribution(1 / 3, 10, step=1 / 7),
    IntDistribution(-(2**63), 2**63 - 1),
    IntDistribution(1, 2**63 - 1, log=True),
    IntDistribution(2**63 - 2, 2**63 - 1, log=True),
    IntDistribution(1, 1, log=True),
    IntDistribution(-7, 7, step=5),
]


def test_the_vectors_hold():
    for vector in json.loads((SPEC / "seed_vectors.json").read_text())["draws"]:
        value = draw(int(vector["word"], 16), distribution_from_plain(vector["distribution"]))
        assert repr(value) == repr(vector["value"])


def test_the_ends_of_a_word_give_the_ends_of_a_range():
    assert [unit(0), unit(2**63), unit(TOP)] == [0.0, 0.5, 1 - 2**-53]
    assert [below(0, 10), below(2**63, 10), below(TOP, 10), below(TOP, 2**64)] == [0, 5, 9, TOP]
    assert [draw(word, FloatDistribution(-2, 6)) for word in (0, 2**62, 2**63)] == [-2, 0, 2]
    assert draw(2**63, FloatDistribution(1e-4, 1, log=True)) == pytest.approx(1e-2)


@pytest.mark.parametrize("distribution", RANGES, ids=repr)
def test_every_draw_is_in_its_distribution_and_of_its_type(distribution):
    rng = random.Random(0)
    for word in [0, 1, 2**63, TOP, *(rng.getrandbits(64) for _ in range(200))]:
        value = draw(word, distribution)
        assert distribution.contains(value) and type(value) is type(distribution.low), word


@pytest.mark.parametrize(
    ("distribution", "points"),
    [
        (FloatDistribution(0, 0.35, step=0.1), [0.0, 0.1, 0.2, 0.3]),
        (IntDistribution(-3, 7, step=3), [-3, 0, 3, 6]),
        (CategoricalDistribution([1, 1.0, True, math.nan]), [1, 1.0, True, math.nan]),
    ],
)
def test_every_point_of_a_grid_has_the_same_share(distribution, points):
    counts = Counter(repr(draw(word, distribution)) for word in EVENLY)
    assert counts == dict.fromkeys(map(repr, points), len(EVENLY) // 4)


def test_a_log_integer_has_the_share_of_its_whole_cell_even_at_the_ends():
    counts = Counter(draw(word, IntDistribution(1, 4, log=True)) for word in EVENLY)
    for value in range(1, 5):
        share = math.log((value + 0.5) / (value - 0.5)) / math.log(4.5 / 0.5)
        assert counts[value] == pytest.approx(share * len(EVENLY), abs=1)
