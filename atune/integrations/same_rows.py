"""Whether two passes over a data set gave the same rows, from one number for each row.

A field is one part of every batch, such as the inputs or the labels. Every field must match,
because any one of them may be alike in all splits.
"""

from collections.abc import Mapping
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

Rows = Mapping[str, NDArray[np.float32]]

# A field of more rows than this is kept as that many sums.
_KEPT = 1000
# Far above the rounding of a sum in another order, or on another host.
_TOLERANCE = 1e-5


class Summary(TypedDict):
    """In the types that `torch.load` takes by default."""

    in_order: dict[str, list[float]]
    any_order: dict[str, list[float]]


def summary(rows: Rows) -> Summary:
    return {"in_order": _shortened(rows), "any_order": _shortened(_sorted(rows))}


def are_same(then: Summary, now: Summary) -> bool:
    return _match(then["in_order"], now["in_order"]) or _match(then["any_order"], now["any_order"])


def _sorted(rows: Rows) -> Rows:
    """Whole rows, each once: a sampler repeats some to give every rank as many.

    There are none if a row is known by its place, as a node is in a mask over a graph.
    """
    if len(lengths := set(map(len, rows.values()))) != 1:
        return {}
    keys = sum(rows[name].astype(float) * np.sin(1 + i) for i, name in enumerate(sorted(rows)))
    _, order = np.unique(keys, return_index=True)
    return {name: it[order] for name, it in rows.items()} if 2 * len(order) > max(lengths) else {}


def _shortened(rows: Rows) -> dict[str, list[float]]:
    def sums(numbers: NDArray[np.float32]) -> list[float]:
        starts = np.linspace(0, len(numbers), min(len(numbers), _KEPT), endpoint=False, dtype=int)
        return list(map(float, np.add.reduceat(numbers, starts, dtype=float)))

    return {name: sums(it) for name, it in rows.items()}


def _match(then: Mapping[str, list[float]], now: Mapping[str, list[float]]) -> bool:
    if not then or then.keys() != now.keys():
        return False
    return all(
        len(it) == len(now[name])
        and np.allclose(it, now[name], _TOLERANCE, _TOLERANCE * np.median(np.abs(it)))
        for name, it in then.items()
    )
