"""Where unfinished learning curves will end, by what the study's other curves did.

At each of a few steps, the rungs, the final result is regressed on the value there and on its
recent change, over the trials that went on. It works back from the end, so a trial that stopped
late counts, with its own forecast, toward the earlier rungs.

Results are compared as scores: the logarithm of the gap to the best at that step, plus an offset.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import compress, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from atune.journal.columns import Floats
from atune.journal.comparable import Curve, finished_curve
from atune.journal.view import StudyView, study_of
from atune.model.states import COMPLETE
from atune.samplers.ranking import Rows

# In units of the median gap.
_OFFSET, _WIDEST_GAP = 0.7, 50.0
# A gap this many times the next smaller one has diverged, and must not flatten the rest.
_LEAP = 20.0
# NaN and the infinities stand here, so that they can be ranked and subtracted.
_FARTHEST = 1e300
# Last reports that differ from the results by more than this factor are in another unit.
_OTHER_UNIT = 2.0
# So many complete trials show whether results are means, by lying this many times nearer to them.
_MEANS_CHECKED, _MEANS_NEARER = 8, 10.0
_RUNGS_PER_DOUBLING, _MAX_RUNGS = 2, 16
# A value at a rung is the mean of so many reports since the rung before, which evens out noise.
_AVERAGED = 4
_MAX_UNFINISHED_REPORTS = 256
# While no trial is complete, the furthest rung that so many have reached stands for the end.
_LEAST_COMPARED = 3
# The prior: a gap stays as it is, and its recent change says nothing. How firmly each of those is
# held, and the residual, are shares of the scores' variance.
_SLOPES, _FIRMNESS, _RESIDUAL = np.array([1.0, 0.0]), np.array([0.3, 1.0]), 0.15


class Forecast(NamedTuple):
    """Each trial's final score as seen from each rung, and last of all as it was measured.

    `means` and `variances` are shaped (trials, rungs + 1), with NaN where a trial was not seen.
    `counts` are the trials that each column was fitted to: the freedoms of Student's t.
    """

    steps: Floats
    means: Floats
    variances: Floats
    counts: Rows

    def final_gaps(self) -> tuple[Floats, Floats]:
        """Each trial's gap by its last forecast, and the deviation of that. NaN if it has none.

        However well a trial stood, it has not shown that it ends ahead of the best.
        """
        last = last_seen(self.means)
        widened = np.exp(self.means[last].clip(math.log(_OFFSET), math.log(_WIDEST_GAP + _OFFSET)))
        return np.maximum(widened - _OFFSET, 0.0), widened * np.sqrt(self.variances[last])


def level_of(steps: Floats | int) -> Floats:
    """A curve is on a new rung whenever this goes up."""
    levels: Floats = np.floor(_RUNGS_PER_DOUBLING * np.log2(np.maximum(steps, 0.5)) + 1e-9)
    return levels


def last_seen(table: Floats) -> tuple[Rows, Rows]:
    """The index of each row's last number, or of a NaN if it has none."""
    return np.arange(len(table)), table.shape[1] - 1 - np.isnan(table)[:, ::-1].argmin(axis=1)


def forecast_at(
    view: StudyView, numbers: Sequence[int], objective: int, step: int | None = None
) -> Forecast:
    """For these trials. The rungs are steps of the longest curve, and `step` if it is given."""
    complete, sign = [view.state(n) is COMPLETE for n in numbers], view.config.signs[objective]
    finals = np.full(len(numbers), np.nan)
    results = filter(None, map(view.objective_value, compress(numbers, complete)))
    finals[complete] = _bounded(sign * np.array([values[objective] for values in results]))
    if all(complete):
        return forecast(np.empty(0), finals[:, None])
    curves = curves_of(view, numbers, objective)
    read = _steps_read(max((each.steps for each in curves), key=lambda s: s.max(initial=-1)), step)
    with np.errstate(all="ignore"):
        early = np.array([_read(curve, read, objective) for curve in curves]).mean(axis=2)
        lasts = [each.losses[-1, objective] if len(each.steps) else np.nan for each in curves]
        if (worth := _worth_of_a_report(np.array(lasts), finals)) != 1:
            early = np.where(
                _is_ordinary(early), (worth * early).clip(-_FARTHEST, _FARTHEST), early
            )
    return forecast(read[:, -1], np.column_stack([early, finals]))


def curves_of(view: StudyView, numbers: Sequence[int], objective: int) -> list[Curve]:
    """Their losses by step. If a result is the mean of its reports, these are running means."""
    curves, sign = [_curve(view, number) for number in numbers], view.config.signs[objective]
    complete = (
        (curve.losses[:, objective], sign * values[objective])
        for number, curve in zip(numbers, curves, strict=True)
        if view.state(number) is COMPLETE and (values := view.objective_value(number))
    )
    if not _are_means(complete):
        return curves
    return [
        Curve(steps, losses.cumsum(axis=0) / np.arange(1, len(steps) + 1)[:, None])
        for steps, losses in curves
    ]


def forecast(steps: Floats, losses: Floats) -> Forecast:
    """From each trial's loss at each step, and then its final one. NaN is one that is unknown."""
    scores = _scores(losses)
    ends, doubts = scores[:, -1].copy(), np.zeros(len(scores))
    means, variances = np.full((2, *scores.shape), np.nan)
    means[:, -1], variances[:, -1] = ends, 0 * ends
    counts = np.zeros(scores.shape[1], np.intp)
    reached = scores[last_seen(scores)]
    reached = reached[~np.isnan(reached)]
    spread = max(float(reached.var()) if len(reached) else 0.0, 1e-3)
    for rung in reversed(range(len(steps))):
        there, before = scores[:, rung], scores[:, max(rung - _RUNGS_PER_DOUBLING, 0)]
        is_there, is_known = ~np.isnan(there), ~np.isnan(ends)
        if (went_on := is_there & is_known).any():
            features = np.column_stack([there, np.nan_to_num(there - before)])
            means[:, rung], variances[:, rung] = _regress(features, ends, doubts, went_on, spread)
            counts[rung] = went_on.sum()
        elif not is_known.any() and is_there.sum() >= min(_LEAST_COMPARED, len(scores)):
            means[:, rung], variances[:, rung] = there, 0 * there
        ends = np.where(is_known, ends, means[:, rung])
        doubts = np.where(is_known, doubts, variances[:, rung])
    return Forecast(steps, means, variances, counts)


def _regress(
    features: Floats, ends: Floats, doubts: Floats, known: NDArray[np.bool_], spread: float
) -> tuple[Floats, Floats]:
    """Bayesian linear regression on the `known` rows: a mean and a variance for every row."""
    count, middle = known.sum(), ends[known].mean()
    features = features - features[known].mean(axis=0)
    given, wanted = features[known], ends[known] - middle
    firmness, prior = spread * _FIRMNESS, _SLOPES
    covariance = np.linalg.inv(given.T @ given + np.diag(firmness))
    slopes = covariance @ (given.T @ wanted + firmness * prior)
    squares = ((wanted - given @ slopes) ** 2).sum() + (slopes - prior) ** 2 @ firmness
    variance = (squares + _RESIDUAL * spread) / count + doubts[known].mean()
    leverages = ((features @ covariance) * features).sum(axis=1)
    return middle + features @ slopes, variance * (1 + 1 / count + leverages)


def _are_means(complete: Iterable[tuple[Floats, float]]) -> bool:
    """Whether results lie far nearer to the mean of their reports, as of folds, than the last."""
    misses = (
        (abs(losses.mean() - final), abs(losses[-1] - final))
        for losses, final in complete
        if len(losses) > 1 and _is_ordinary(np.append(losses, final)).all()
    )
    by_mean, by_last = np.array([(0, 0), *islice(misses, _MEANS_CHECKED)]).sum(axis=0)
    return bool(_MEANS_NEARER * by_mean < by_last)


def _worth_of_a_report(lasts: Floats, finals: Floats) -> float:
    """The factor from the reports' unit to the results', as from per cent to a share.

    Noise alone can change the values' spread, and an offset their size, so both must show it.
    """
    both = np.array([finals, lasts])
    both = both[:, _is_ordinary(both).all(axis=0)]
    if both.shape[1] < 2 or (both[0] == both[1]).all():
        return 1.0
    sizes = np.abs(both).max(axis=1)
    spreads = np.median(np.abs(both - np.median(both, axis=1, keepdims=True)), axis=1)
    by_size, by_spread = sizes[0] / sizes[1], spreads[0] / spreads[1]
    worth = float(np.median([by_size, 1.0, by_spread]))
    is_other_unit = 0 < worth < 1 / _OTHER_UNIT or _OTHER_UNIT < worth < math.inf
    return worth if is_other_unit else 1.0


def _is_ordinary(losses: Floats) -> NDArray[np.bool_]:
    return np.abs(losses) < _FARTHEST / _AVERAGED / 2


def _scores(losses: Floats) -> Floats:
    is_ordinary = _is_ordinary(losses)
    best = np.min(losses, axis=0, where=is_ordinary, initial=np.inf)
    gaps = np.maximum(losses - np.where(np.isfinite(best), best, 0.0), 0.0)
    gaps = np.minimum(gaps, list(map(_widest, gaps.T, is_ordinary.T)))
    reached = gaps[last_seen(gaps)]
    unit = np.median(reached[reached > 0]) if (reached > 0).any() else 1.0
    with np.errstate(over="ignore"):
        scores: Floats = np.log(np.minimum(gaps / unit, _WIDEST_GAP) + _OFFSET)
    return scores


def _widest(gaps: Floats, is_ordinary: NDArray[np.bool_]) -> float:
    """Those that have diverged count as a little worse than the worst of the rest."""
    ordinary = np.sort(gaps[is_ordinary & (gaps > 0)])
    worse = ordinary[len(ordinary) // 2 :]
    before_leaps = worse[:-1][worse[1:] / _LEAP > worse[:-1]]
    return 1.5 * float([*before_leaps, *worse[-1:], 1.0][0])


def _bounded(losses: Floats) -> Floats:
    bounded: Floats = np.where(np.isnan(losses), _FARTHEST, losses).clip(-_FARTHEST, _FARTHEST)
    return bounded


def _curve(view: StudyView, number: int) -> Curve:
    if (state := view.state(number)) and state.is_finished():
        return _finished(view, number)
    reports = view.reports(number)
    if len(reports) > _MAX_UNFINISHED_REPORTS:
        own = [report for report in reports if report.replicate is None]
        reports = own[:: -(1 + len(own) // _MAX_UNFINISHED_REPORTS)][::-1]
    steps, losses = Curve.of(reports, view.config.signs)
    return Curve(steps, _bounded(losses))


class _BoundedCurves(dict[int, Curve]):
    """Those of finished trials, by number. Each decision reads a hundred of them."""


def _finished(view: StudyView, number: int) -> Curve:
    study = study_of(view)
    curves = study.caches.get(_BoundedCurves) or study.caches.put(_BoundedCurves())
    if number not in curves:
        steps, losses = finished_curve(study, number)
        curves[number] = Curve(steps, _bounded(losses))
    return curves[number]


def _read(curve: Curve, steps: Floats, objective: int) -> Floats:
    """A curve that begins between two rungs is on the second, with the reports that it has."""
    if len(curve.steps) and steps.size and (first := curve.steps[0]) > steps[0, 0]:
        steps = np.maximum(steps, np.minimum(first, steps[:, -1:]))
    return curve.at(steps, objective)


def _steps_read(steps: Floats, step: int | None) -> Floats:
    """For each rung, the steps whose values are averaged. The last is its own."""
    ends = np.flatnonzero(np.diff(level_of(steps), prepend=-np.inf))[-_MAX_RUNGS:]
    if step is not None:
        steps, rungs = np.union1d(steps, [step]), np.union1d(steps[ends], [step])
        ends = steps.searchsorted(rungs)
    widths = np.diff(ends, prepend=ends[:1] - 1)
    read: Floats = steps[ends[:, None] - widths[:, None] * np.arange(_AVERAGED)[::-1] // _AVERAGED]
    return read
