"""Whether two passes over a data set gave the same rows, from one number for each row.

A field is one part of every batch, such as the inputs or the labels.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# Of a field's rows, this many go into each checkpoint.
_KEPT = 1000
# Fewer rows than this correlate by chance too often.
_FEWEST = 16
# Far above the rounding of a sum in another order, or on another host.
_TOLERANCE = 1e-5


@dataclass(frozen=True)
class Field:
    """In the types that `torch.load` takes by default."""

    first: list[float]
    # The count, mean and quantiles, which no order changes.
    profile: list[float]
    # How many values the rows have in all.
    size: int
    # The share of the rows in one batch, which is what `drop_last` may leave out.
    batch_share: float
    has_full_batches: bool
    # It is the same in each batch, as a graph's edges are, and so says nothing about the rows.
    repeats: bool

    @classmethod
    def of(cls, batches: Sequence[NDArray[np.float32]], size: int, ranks: int) -> "Field":
        rows = np.concatenate(batches, dtype=float)
        profile = [len(rows), rows.mean(), *np.quantile(rows, np.linspace(0, 1, 33))]
        repeats = len(batches) > 1 and all(np.array_equal(it, batches[0]) for it in batches)
        share = ranks * len(batches[0]) / len(rows)
        is_full = len(set(map(len, batches))) == 1
        return cls(rows[:_KEPT].tolist(), list(map(float, profile)), size, share, is_full, repeats)


def changed_fields(
    then: Mapping[str, Field], now: Mapping[str, Field], rows: Mapping[str, NDArray[np.float32]]
) -> set[str] | None:
    """Those that differ although the rows are the same, or None if nothing shows that they are.

    `rows` has all the numbers that `now` sums up.
    """
    pairs = {name: (it, now[name]) for name, it in then.items() if name in now}
    if following := {name for name, pair in pairs.items() if _follows(*pair)}:
        others = ((name, *pairs[name]) for name in pairs.keys() - following)
        return {name for name, a, b in others if _is_packed_alike(a, b) and not is_equal(a, b)}
    is_reordered = pairs and all(_has_same_profile(*pair) for pair in pairs.values())
    return set() if is_reordered or _overlaps(pairs, rows) else None


def is_equal(then: Field, now: Field) -> bool:
    return len(then.first) == len(now.first) and _are_close(then.first, now.first)


def _is_packed_alike(then: Field, now: Field) -> bool:
    """Offsets, padding and pictures' sizes may differ in a fork, for the same rows."""
    return (then.size, then.batch_share) == (now.size, now.batch_share)


def _has_same_profile(then: Field, now: Field) -> bool:
    return then.profile[0] == now.profile[0] and _are_close(then.profile[1:], now.profile[1:])


def _are_close(then: Sequence[float], now: Sequence[float]) -> bool:
    return np.allclose(then, now, _TOLERANCE, _TOLERANCE * np.abs(then).mean())


def _follows(then: Field, now: Field) -> bool:
    """Whether the rows correlate clearly better in place than when shifted by any number of rows.

    That survives noise, resizing and padding. Labels that take turns or come in long runs would
    match in any split, but they also match when shifted.
    """
    count = min(len(then.first), len(now.first))
    a, b = (_ranks(field.first[:count]) for field in (then, now))
    if count < _FEWEST or then.repeats or now.repeats or _is_sorted(a) or _is_sorted(b):
        return False
    by_shift = np.fft.irfft(np.fft.rfft(a) * np.fft.rfft(b).conj(), count)
    by_shift /= np.linalg.norm(a) * np.linalg.norm(b)
    # Two standard errors, but a few rows must be able to reach it.
    return bool(by_shift[0] - by_shift[1:].max() > min(0.4, 2 / np.sqrt(count)))


def _is_sorted(values: NDArray[np.float64]) -> bool:
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())


def _ranks(values: Sequence[float]) -> NDArray[np.float64]:
    """Around zero. An outlier would otherwise decide the correlation."""
    ordered = np.sort(values)
    return (ordered.searchsorted(values) + ordered.searchsorted(values, "right")) - len(values)


def _overlaps(
    pairs: Mapping[str, tuple[Field, Field]], rows: Mapping[str, NDArray[np.float32]]
) -> bool:
    """Whether no more rows are missing than `drop_last` may leave out."""
    if not any(len(np.unique(rows[name])) > 0.9 * len(rows[name]) for name in pairs):
        return False  # Where values recur, any split would have them all.
    may_drop = any(now.has_full_batches for _, now in pairs.values())
    return all(
        1 - np.isin(then.first, rows[name]).mean() < min(0.4, may_drop * now.batch_share + 0.02)
        for name, (then, now) in pairs.items()
    )
