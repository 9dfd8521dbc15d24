"""Which choices the trials have ruled out, and where the others may yet beat the best.

A sampler tunes the other parameters for the choice that leads early, so its rivals look worse than
they are, and may want other ranges. A rival is therefore judged by its own trials alone. The other
trials say only how fast the result can change with each parameter.
"""

import math
from collections.abc import Iterator, Sequence, Set
from itertools import product
from typing import NamedTuple

import numpy as np

from atune.analysis.importances import Findings, Fit
from atune.analysis.searched import Searched
from atune.analysis.surrogate import fitted_rows, nearest
from atune.journal.columns import Floats
from atune.samplers.gaussian_process import Mask, Posterior
from atune.samplers.ranking import Rows, thinned

# It takes so many trials to rule out a choice, or the stretch between the best and a bound.
ENOUGH = 3
# A choice is still in the running if its best is within this part of the way to a typical result.
_CLOSE = 0.25
# An untried point may turn out at least so many standard deviations better than expected.
_HOPE = 2.5
# Room for a rival to gain more than any choice has so far.
_BEYOND = 1.25
# Two choices are alike if they differ by less than this part of the results' standard deviation.
_ALIKE = 0.4
_POINTS, _COMPARED = 512, 64


class Choice(NamedTuple):
    column: int
    place: int


class Rivals(NamedTuple):
    beaten: set[Choice]
    # Those that may win with values that they were not tried with.
    undecided: list[Choice]
    # What the next ranges must cover for the sake of the choices that are kept.
    points: Floats


def rivals(searched: Searched, good: Rows, known: Sequence[Findings], matter: Set[int]) -> Rivals:
    """`known` has the findings for each objective that has a model."""
    fits = [each.fit for each in known if each.fit]
    close = [_close(searched, each) for each in known]
    beaten, hopes, covered = set[Choice](), dict[Choice, Floats](), [good[:0]]
    draws = _draws(searched, good)
    for choice, leader in _challengers(searched, good):
        values = searched.values[:, choice.column]
        own, made = values == choice.place, values[np.concatenate(close)]
        near = np.concatenate([rows[own[rows]][:1] for rows in (good, *close)])
        covered.append(near)
        # Where several choices do well and this one is not seen to differ, it is one more of them.
        if len(np.unique(made[made >= 0])) > 1:
            differs = (_differs(fit, own, choice.column, leader) for fit in fits)
            is_seen = (searched.columns.violations[own] == 0).any()
            if not (any(differs) if is_seen else choice.column in matter):
                continue
        points = _with(searched, draws, choice)
        hopes[choice] = points = points[_may_win(fits, good, choice, points)]
        is_judged = min((values[good] >= 0).sum(), own.sum()) >= ENOUGH
        if choice.column in matter and is_judged and not (len(near) or len(points)):
            beaten.add(choice)
    for choice, other in product(hopes, beaten):
        is_left = hopes[choice][:, other.column] != _coordinate(searched, other)
        hopes[choice] = hopes[choice][is_left]
    undecided = [choice for choice, points in hopes.items() if len(points)]
    points = np.concatenate([searched.points[np.concatenate(covered)], *hopes.values()])
    return Rivals(beaten, undecided, points)


def _close(searched: Searched, findings: Findings) -> Rows:
    """The feasible trials that come close to the best, best first."""
    feasible, losses = np.flatnonzero(searched.columns.violations == 0), findings.losses
    ranked: Rows = feasible[np.argsort(losses[feasible], kind="stable")]
    limit: float = (1 - _CLOSE) * losses[ranked[0]] + _CLOSE * findings.typical
    return ranked[losses[ranked] <= limit]


def _challengers(searched: Searched, good: Rows) -> Iterator[tuple[Choice, int]]:
    """Each choice that the best trial did not make, with that trial's row."""
    for column in np.flatnonzero(searched.cube.categorical).tolist():
        for leader in good[searched.present[good, column]][:1].tolist():
            for place in range(searched.cube.choices[column]):
                if place != searched.values[leader, column]:
                    yield Choice(column, place), leader


def _differs(fit: Fit, own: Mask, column: int, leader: int) -> bool:
    """Whether the `own` trials would have come out otherwise with the leader's choice."""
    points = fit.inputs.points[thinned(np.flatnonzero(own), _COMPARED)]
    swapped = points.copy()
    swapped[:, column] = fit.inputs.points[leader, column]
    change = fit.model.at(points)[:, 0] - fit.model.at(swapped)[:, 0]
    return bool(np.abs(change).mean() > _ALIKE * fit.model.deviation)


def _draws(searched: Searched, good: Rows) -> Floats:
    """Points all over the space, and as many that differ from a good trial in one parameter."""
    anywhere, drawn = searched.spread(_POINTS)
    near = searched.points[np.resize(good, _POINTS)].clip(0, 1)
    axes = np.arange(_POINTS) // min(len(good), ENOUGH) % len(searched.axes)
    is_drawn = np.isnan(near) | (axes[:, None] == np.arange(len(searched.axes)))
    return np.concatenate([anywhere, np.where(is_drawn, drawn, near)])


def _with(searched: Searched, draws: Floats, choice: Choice) -> Floats:
    """The draws with this choice made, as far as they get to make it."""
    points = draws.copy()
    points[:, choice.column] = _coordinate(searched, choice)
    points = searched.as_used(points)
    return points[~np.isnan(points[:, choice.column])]


def _coordinate(searched: Searched, choice: Choice) -> float:
    return float((choice.place + 0.5) / searched.cube.choices[choice.column])


def _may_win(fits: Sequence[Fit], good: Rows, choice: Choice, points: Floats) -> Mask:
    """At which of `points` no good trial is surely better in every objective."""
    beats = np.ones((len(points), len(good)), bool)
    for fit in fits if len(points) else ():
        lowest = _at_best(fit, good, choice, fit.inputs.of_used(points))
        beats &= fit.model.at(fit.inputs.points[good])[:, 0] <= lowest[:, None]
    return np.asarray(~beats.any(axis=1))


def _at_best(fit: Fit, good: Rows, choice: Choice, points: Floats) -> Floats:
    """How low the loss may be at each point, in the model's unit, going by the choice's trials."""
    model, inputs, kept, _ = fit
    searched = inputs.searched
    values = searched.values[kept, choice.column]
    if not (own := values == choice.place).any():
        return np.full(len(points), -np.inf)
    # An infeasible result is no reason for hope.
    targets = np.where(searched.columns.violations[kept] > 0, model.targets.max(), model.targets)
    seen, targets = inputs.points[kept][own], targets[own]
    rows = fitted_rows(nearest(seen, points[::4], inputs.categorical), len(seen))
    # Little is known of a parameter that only rivals use, so it may be as steep as any other.
    relevances = model.kernel.relevances.copy()
    steepest = relevances[~inputs.categorical].max(initial=0.0)
    unknown = np.flatnonzero(~searched.present[good].any(axis=0))
    relevances[unknown] = np.maximum(relevances[unknown], steepest)
    kernel, level = model.kernel._replace(relevances=relevances), targets[rows].mean()
    found = Posterior(kernel, seen[rows], targets[rows] - level).predict(points)
    # The most that the other parameters have done for any one choice bounds a surprise. Far from
    # the trials a surprise can be that large, however flat most results are.
    swing = max(np.ptp(model.targets[values == each]) for each in np.unique(values[values >= 0]))
    most = _BEYOND * swing
    hope = max(_HOPE, _BEYOND * most / math.sqrt(kernel.scale))
    lowest: Floats = level + found.mean - np.minimum(hope * found.deviation, most)
    return lowest
