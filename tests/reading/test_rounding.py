import math
import random
from decimal import Decimal

import pytest

from atune.journal.words import rounded


def awkward_floats():
    rng = random.Random(0)
    drawn = [rng.uniform(-1, 1) * 10.0 ** rng.randint(-8, 20) for _ in range(2000)]
    return [*drawn, 999999.5, 999999999.6, 1e9, 2.0**53 + 2, 1e22, 5e-324]


def has_only_true_digits(text, number):
    """Whether `number` lies within half a unit of the last digit that `text` shows."""
    unit = Decimal(1).scaleb(Decimal(text).as_tuple().exponent)
    return abs(Decimal(text) - Decimal(number)) <= unit / 2


@pytest.mark.parametrize(
    ("number", "text"),
    [
        (1234567.02, "1234567"),
        (-123456.7, "-123457"),
        (1234567.0, "1234567.0"),
        (1.0, "1.0"),
        (0.1 + 0.2, "0.3"),
        (1.23456789e-7, "1.23457e-07"),
        (123456789012.0, "1.23457e+11"),
        (-math.inf, "-inf"),
        (math.nan, "nan"),
    ],
)
def test_a_number_is_made_short(number, text):
    assert rounded(number) == text


def test_no_digit_is_made_up_and_the_text_fits_a_narrow_column():
    for number in awkward_floats():
        assert has_only_true_digits(rounded(number), number) and len(rounded(number)) <= 13
