"""Stopping the trials whose curves, by the study's own evidence, will not end in the lead."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.special import stdtr

from atune.journal.view import StudyView
from atune.model.spelling import knows_optunas_settings
from atune.model.states import COMPLETE
from atune.samplers.forecast import Forecast, curves_of, forecast_at, last_seen, level_of
from atune.samplers.ranking import Results, best_rows
from atune.samplers.settings import check_count
from atune.schedulers.protocol import Decision
from atune.schedulers.tracking import ByMetric

_LEAST_COMPLETE, _LATEST_COMPLETE, _LATEST_PRUNED = 3, 40, 60
# The chance that a trial needs rises to this as the step explains more of the final results.
_MOST_NEEDED, _NO_TRUST, _FULL_TRUST = 0.35, 0.2, 0.6
# Less is needed before this share of the way: the first steps are cheap, and the best trials are
# often slow to start. Less is needed again toward the end, where stopping saves little.
_EARLY = 0.35
# Trials differ in length if the shortest complete one has less than this share of the longest.
_SAME_LENGTH, _LEAST_OF_MANY_LENGTHS = 0.8, 10
_CLEAR_LEAD = 1e-6


@knows_optunas_settings
@dataclass(frozen=True)
class Auto(ByMetric):
    """Prunes a trial that is unlikely to end ahead of the best. `max_resource` is the last step.

    Where the study's early reports have said nothing of its results, it prunes nothing.
    """

    max_resource: int

    version: ClassVar[int] = 1
    libraries: ClassVar[tuple[str, ...]] = ("numpy", "scipy")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count(self, "max_resource", 1, most=2**53)

    def judge(self, view: StudyView, number: int) -> Decision | None:
        own = (report for report in reversed(view.reports(number)) if report.replicate is None)
        latest, before = next(own, None), next(own, None)
        # Less one, because a loop over range(max_resource) ends there.
        if latest is None or latest.step >= self.max_resource - 1:
            return None
        if before and level_of(before.step) >= level_of(latest.step):
            return None
        if any(earlier.step >= latest.step for earlier in own):
            return None
        objective, step = self._objective(view.config), latest.step
        if not (others := _compared(view, objective)):
            return None
        if not (outlook := _outlook(forecast_at(view, [*others, number], objective, step), step)):
            return None
        needed = _needed(outlook.trust, step / self.max_resource)
        value = latest.values[objective]
        reason = (
            f"{value:.6g} at step {step} has a {outlook.chance:.1%} chance to end ahead of trial "
            f"{others[0]} and needs {needed:.1%}, since that step explains {outlook.trust:.0%} of "
            f"how {outlook.followed} trials went on"
        )
        evidence = {"step": step, "value": value, "chance": outlook.chance, "needed": needed}
        evidence |= {"trust": outlook.trust, "count": outlook.followed, "best_trial": others[0]}
        if outlook.chance >= needed:
            return Decision("continue", reason, evidence)
        if outlook.leads:
            return Decision("continue", f"{reason}, but the best looked no better there", evidence)
        if doubt := _doubt(view, number, others, objective, step):
            return Decision("continue", f"{reason}, but {doubt}", evidence)
        return Decision("prune", reason, evidence)

    def is_close_call(self, evidence: Mapping[str, Any]) -> bool:
        """A trial with clearly more than the chance that it needs goes on, on any platform."""
        return bool(evidence["chance"] < evidence["needed"] + _CLEAR_LEAD)


class _Outlook(NamedTuple):
    """`trust` is the share of the results' variance that a step explains, in `followed` trials."""

    chance: float
    leads: bool
    trust: float
    followed: int


def _compared(view: StudyView, objective: int) -> list[int]:
    """The best trial, and then the latest others. None while too few are complete or feasible."""
    columns = view.columns
    is_complete = np.isinf(columns.steps)
    complete, pruned = columns.numbers[is_complete], columns.numbers[~is_complete]
    losses, violations = columns.measured_losses[is_complete], columns.violations[is_complete]
    if len(complete) < _LEAST_COMPLETE or violations.all():
        return []
    [best] = complete[best_rows(Results(losses[:, [objective]], violations, complete), 1)].tolist()
    latest = [*complete[-_LATEST_COMPLETE:].tolist(), *pruned[-_LATEST_PRUNED:].tolist()]
    return list(dict.fromkeys([best, *latest]))


def _outlook(forecast: Forecast, step: int) -> _Outlook | None:
    """For the last trial against the first. None if too few went on from that step."""
    rung = int(forecast.steps.searchsorted(step))
    means, variances = forecast.means[:, rung], forecast.variances[:, rung]
    count = int(forecast.counts[rung])
    if count < _LEAST_COMPLETE:
        return None
    chance = stdtr(count, (forecast.means[0, -1] - means[-1]) / math.sqrt(variances[-1]))
    ends = forecast.means[last_seen(forecast.means)][:-1]
    trust = max(0.0, 1 - np.nanmedian(variances) / max(float(np.nanvar(ends)), 1e-9))
    leads = means[-1] <= (np.nanmin(means) if np.isnan(means[0]) else means[0])
    return _Outlook(float(chance), bool(leads), float(trust), count)


def _doubt(view: StudyView, number: int, others: list[int], objective: int, at: int) -> str | None:
    """Why the forecast at a step is not enough to stop this trial, if it is not.

    It knows only the trials that went on, so it never learns that those it stops would have caught
    up, as they do when a high rate anneals. The best trial's own gain shows how much is still open.
    Where lengths differ, a step is early for one trial and late for another, so any gain counts.
    """
    complete = [other for other in others if view.state(other) is COMPLETE]
    *curves, own = curves_of(view, [*complete, number], objective)
    if not len((best := curves[0]).steps):
        return None
    seen = {other: curve for other, curve in zip(complete, curves, strict=True) if len(curve.steps)}
    lengths, step = [curve.steps[-1] for curve in seen.values()], np.array(float(at))
    value = own.at(step, objective)
    if min(lengths) >= _SAME_LENGTH * max(lengths):
        if value < best.at(step, objective):  # The forecast has learnt that such a lead is lost.
            return None
        seen = {complete[0]: best}
    elif len(seen) < _LEAST_OF_MANY_LENGTHS:
        return f"trials differ in length and only {len(seen)} are complete"
    for other, curve in seen.items():
        gain = curve.at(step, objective) - curve.losses[-1, objective]
        if value - 2 * gain < best.losses[-1, objective]:
            return f"twice what trial {other} gained from there would put it ahead"
    return None


def _needed(trust: float, progress: float) -> float:
    most = float(np.interp(trust, [_NO_TRUST, _FULL_TRUST], [0.0, _MOST_NEEDED]))
    return most * min(progress / _EARLY, 1.0) ** 2 * (1 - progress**2)
