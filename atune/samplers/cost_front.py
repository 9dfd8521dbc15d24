"""The trials that give the best value for their cost, with repeated trials averaged."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from atune.journal.columns import Floats
from atune.samplers.ranking import Results, Rows, order


class Front(NamedTuple):
    """From cheap to dear: a row of each point, and its mean log cost and mean score."""

    rows: Rows
    log_costs: Floats
    scores: Floats


def normal_scores(results: Results) -> Floats:
    """Each result's rank as a normal quantile, so that no outlier or infinity sets the scale."""
    rows = order(results)
    keys = np.column_stack([results.violations, results.losses])[rows]
    tied = ((keys[1:] == keys[:-1]) | np.isnan(keys[1:]) & np.isnan(keys[:-1])).all(axis=1)
    ties = np.concatenate([[0], np.cumsum(~tied)])
    scores = np.empty(len(rows))
    scores[rows] = ndtri(
        _means(ties, np.arange(0.5, len(rows), dtype=np.float64))[ties] / len(rows)
    )
    return scores


def front_of(rows: Rows, origins: NDArray[np.int64], log_costs: Floats, scores: Floats) -> Front:
    """The front among `rows`. Rows with the same origin are results of one point.

    A point that was tried once may have been lucky, so it must beat the best result of the cheaper
    point before it, and not only its mean.
    """
    _, firsts, points = np.unique(origins[rows], return_index=True, return_inverse=True)
    costs, means = _means(points, log_costs[rows]), _means(points, scores[rows])
    counts, bests = np.bincount(points), np.full(len(firsts), np.inf)
    np.minimum.at(bests, points, scores[rows])
    by_cost = np.lexsort((means, costs))
    kept = [by_cost[0]]
    for point in by_cost[1:]:
        if means[point] < (means if counts[point] > 1 else bests)[kept[-1]]:
            kept.append(point)
    return Front(rows[firsts[kept]], costs[kept], means[kept])


def _means(groups: NDArray[np.intp], values: Floats) -> Floats:
    means: Floats = np.bincount(groups, values) / np.bincount(groups)
    return means
