"""Making results comparable, for samplers: pruned trials, and constraints that nobody measured.

A pruned trial's last report is ranked among what the complete trials reported at that step, and
the trial counts as the final loss of the same rank.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from atune.journal.entry import Report, TrialEntry
from atune.journal.state import StudyState
from atune.model.pareto import violation
from atune.model.states import COMPLETE

Floats = NDArray[np.float64]

# Ranks are read off at most so many complete trials, evenly spaced from the best to the worst.
_MAX_REFERENCES = 32
# So many rows are compared with all the references at once, which bounds the memory.
_ROWS_AT_ONCE = 2**15
_LARGEST = np.finfo(np.float64).max


class Measured(NamedTuple):
    """A result as it was recorded. Only those of one step can be compared as they are."""

    # Infinite for a complete trial, and -1 for a pruned one that has values but no report.
    step: float
    losses: tuple[float, ...]
    # NaN if the trial recorded no constraints.
    violation: float


class Curve(NamedTuple):
    """A trial's own first report of each step. The losses are shaped (steps, objectives)."""

    steps: Floats
    losses: Floats

    @classmethod
    def of(cls, reports: Sequence[Report], signs: Sequence[float]) -> "Curve":
        # A loop over folds reports each step again, and a pruned trial may have just the first.
        by_step = sorted({r.step: r.values for r in reports[::-1] if r.replicate is None}.items())
        values = np.array([each for _, each in by_step]).reshape(-1, len(signs))
        return cls(np.array([step for step, _ in by_step], np.float64), values * signs)

    def at(self, steps: Floats, objective: int) -> Floats:
        """With lines between its reports. NaN before and after them."""
        if not len(self.steps):
            return np.full(steps.shape, np.nan)
        return np.interp(steps, self.steps, self.losses[:, objective], np.nan, np.nan)


class _Curves(dict[int, Curve]):
    """By trial number."""


def measured(study: StudyState, trial: TrialEntry) -> Measured | None:
    """None unless the trial is complete, or pruned with a value."""
    if not (values := trial.objective_value()):
        return None
    step = math.inf if trial.state is COMPLETE else -1.0
    if step < 0 and (last := trial.last_report()):
        step = float(last.step)
        # Values that it was told have no step, unlike its report. One that diverged needs none.
        if all(map(math.isfinite, values)):
            own = (it for it in trial.reports if it.replicate is None)
            values = next(it.values for it in own if it.step == last.step)  # As in a `Curve`.
    constraints = trial.extras.constraints
    losses = tuple(map(float.__mul__, study.config.signs, values))
    return Measured(step, losses, violation(constraints) if constraints else math.nan)


def finished_curve(study: StudyState, number: int) -> Curve:
    curves = study.caches.get(_Curves) or study.caches.put(_Curves())
    if number not in curves:
        curves[number] = Curve.of(study.trials[number].reports, study.config.signs)
    return curves[number]


def losses_at(study: StudyState, objective: int, number: int, steps: Floats) -> Floats:
    return finished_curve(study, number).at(steps, objective)


def comparable_violations(violations: Floats, has_constraints: bool) -> Floats:
    """Where trials record constraints, one that recorded none ranks behind all that did."""
    return np.where(np.isnan(violations), np.inf if has_constraints else 0.0, violations)


def comparable_losses(
    study: StudyState, numbers: NDArray[np.int64], steps: Floats, losses: Floats
) -> Floats:
    """The `Measured` losses of some trials, with the pruned ones' on the scale of the complete.

    O(trials * _MAX_REFERENCES) for each objective, if any is pruned.
    """
    if not len(steps) or steps.min() == steps.max():
        return losses
    result = losses.copy()
    with np.errstate(all="ignore"):  # Values near the largest float overflow, and are clipped.
        for objective, column in enumerate(result.T):
            # NaN and the infinities mean the same at any step.
            rows = np.isfinite(column)
            read = partial(losses_at, study, objective)
            column[rows] = _on_one_scale(numbers[rows], steps[rows], column[rows], read)
    return result


def _on_one_scale(
    numbers: NDArray[np.int64], steps: Floats, losses: Floats, read: Callable[[int, Floats], Floats]
) -> Floats:
    """For finite losses. While no trial is complete, those that got furthest set the scale."""
    short = steps < steps.max(initial=-1.0)
    if not short.any():
        return losses
    references = np.flatnonzero(~short)
    references = references[np.argsort(losses[references], kind="stable")]
    if len(references) > _MAX_REFERENCES:
        references = references[
            np.arange(_MAX_REFERENCES) * (len(references) - 1) // (_MAX_REFERENCES - 1)
        ]
    finals = losses[references]
    distinct, groups = np.unique(steps[short], return_inverse=True)
    reported = np.stack([read(number, distinct) for number in numbers[references].tolist()], 1)
    placed = _by_rank(losses[short], groups, reported, finals)
    if (alone := np.isnan(placed)).any():
        placed[alone] = _behind(steps[short][alone], losses[short][alone], finals)
    # However well it stood, it has not shown that it ends ahead of the best that went on.
    losses[short] = np.minimum(np.maximum(placed, np.nextafter(finals[0], np.inf)), _LARGEST)
    return losses


def _by_rank(losses: Floats, groups: NDArray[np.intp], reported: Floats, finals: Floats) -> Floats:
    """Each loss's rank in its group's row of `reported`, as a final loss. NaN if that is empty.

    `reported` is shaped (groups, references), and `finals` is sorted.
    """
    known = np.isfinite(reported)
    early, late = (np.sort(np.where(known, each, np.nan), axis=1) for each in (reported, finals))
    last = np.maximum(known.sum(axis=1) - 1, 0)[groups]
    # A tie counts against it, or a step at which all report the same would make it the best.
    parts = (slice(start, start + _ROWS_AT_ONCE) for start in range(0, len(losses), _ROWS_AT_ONCE))
    ahead = np.concatenate([(early[groups[p]] <= losses[p, None]).sum(axis=1) for p in parts])
    # The line runs through its two neighbours or, if it is behind all, the first and the last.
    low, high = np.where(ahead > last, 0, np.maximum(ahead - 1, 0)), np.minimum(ahead, last)
    early_end, late_end = early[groups, high], late[groups, high]
    slopes = (late_end - late[groups, low]) / (early_end - early[groups, low])
    # One reference shows no slope, so a gap to it is taken to shrink as its own loss did.
    shrunk = np.abs(late_end / early_end)
    outer = np.where(slopes > 0, slopes, np.where(shrunk > 0, shrunk, 1.0))
    # References that began close together would make a steep line, and outliers beyond its end.
    slopes = np.where(ahead > last, np.minimum(outer, 1), np.where(np.isfinite(slopes), slopes, 0))
    placed: Floats = late_end + slopes * (losses - early_end)
    return placed


def _behind(steps: Floats, losses: Floats, finals: Floats) -> Floats:
    """For steps that no reference reported around: behind them all, by step and then by loss."""
    rows = np.lexsort((losses, -steps))
    differs = (np.diff(steps[rows]) != 0) | (np.diff(losses[rows]) != 0)
    ranks = np.empty(len(rows))
    ranks[rows] = np.cumsum(np.r_[True, differs])
    span = finals[-1] - finals[0] or abs(finals[-1]) or 1.0
    placed: Floats = finals[-1] + span * (ranks / ranks.max())
    return placed
