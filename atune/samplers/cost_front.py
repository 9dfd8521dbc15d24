"""The trials that give the best value for their cost, with repeated trials averaged."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp, ndtri

from atune.journal.columns import Floats
from atune.samplers.acquisition import log_improvement
from atune.samplers.ranking import Results, Rows, order

# Into how many stretches the costs are cut, to sum a gain over them.
_STRETCHES = 32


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


def log_gains(
    front: Front, worst: float, log_costs: Floats, means: Floats, deviations: Floats
) -> Floats:
    """The log of the area that each candidate is expected to add below the front.

    That is its expected improvement on the front, summed over all costs from its own upwards.
    """
    # Below its cheapest point the front soon passes the worst score, so it can grow at both ends.
    costs, scores = np.r_[front.log_costs[0] - 1, front.log_costs], np.r_[worst + 1, front.scores]
    every = np.r_[log_costs, front.log_costs]
    edges, stretch = np.linspace(every.min(), every.max() + 1, _STRETCHES + 1, retstep=True)
    widths = np.clip(edges[1:] - log_costs[:, None], 0, stretch)
    levels = np.interp(np.maximum(edges[:-1], log_costs[:, None]), costs, scores)
    improvements = log_improvement((levels - means[:, None]) / deviations[:, None])[0]
    gains: Floats = logsumexp(improvements, axis=1, b=widths) + np.log(deviations)
    return gains


def _means(groups: NDArray[np.intp], values: Floats) -> Floats:
    means: Floats = np.bincount(groups, values) / np.bincount(groups)
    return means
