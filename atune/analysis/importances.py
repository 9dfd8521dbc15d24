"""Which parameters matter.

A parameter's share is how much the result varies when it alone is drawn again, at random points of
the whole space, as a part of the sum over all parameters. That is Sobol's total effect, by
Jansen's estimator. It is measured on a model, so where the sampler chose to look has no say.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.special import betainc

from atune.analysis.outliers import blamed, tamed
from atune.analysis.searched import Searched
from atune.analysis.surrogate import FITTED, Surrogate, nearest
from atune.journal.columns import Floats
from atune.journal.state import JournalState, StudyState
from atune.journal.view import StudyView
from atune.journal.words import count_of
from atune.model.errors import UsageError
from atune.samplers.cube import has_one_value
from atune.samplers.gaussian_process import on_one_thread

LEAST_TRIALS, _TRIALS_A_PARAMETER = 10, 2
_POINTS, _COVERING = 1024, 384
# Fitted to noise, a model seldom gains this much by luck.
_LUCK, _LUCK_A_PARAMETER = 4.0, 0.25
# With many trials: the variance explained, times their number, that luck does not reach.
_LUCK_OF_MANY = 25.0
# The chance of seeing a trend in noise.
_FALSE_TREND = 0.005
_LITTLE = 0.5
_SEVERAL = 3


@dataclass(frozen=True)
class Share:
    """The true share lies from `low` to `high` about nine times in ten."""

    name: str
    share: float
    low: float
    high: float


@dataclass(frozen=True)
class Importances:
    """`shares` come largest first. If there are none, `caveat` says why."""

    shares: list[Share] = field(default_factory=list)
    trials: int = 0
    caveat: str | None = None


class Findings(NamedTuple):
    """The importances, and what was learnt on the way to them."""

    importances: Importances
    # Of each row, with outliers pulled in.
    losses: Floats
    # The median loss over the space, which is what an untuned configuration gets.
    typical: float = 0.0
    diverged: tuple[int, ...] = ()
    # The parameter that divergence goes with. Without one, diverged trials are left out.
    blamed: str | None = None


def importances(state: JournalState, study: StudyState, objective: int | str = 0) -> Importances:
    """`objective` is an index or a metric's name."""
    index = objective_index(study, objective)
    return examine(Searched(StudyView(state, study), study), index).importances


def objective_index(study: StudyState, objective: int | str) -> int:
    names, count = study.config.metric_names or (), len(study.config.signs)
    if objective in names:
        return names.index(objective)
    if isinstance(objective, int | np.integer) and 0 <= objective < count:
        return int(objective)
    known = ", ".join(map(repr, [*range(count), *names]))
    raise UsageError(f"study {study.config.name!r} has no objective {objective!r}: it has {known}")


def examine(searched: Searched, objective: int) -> Findings:
    losses = searched.columns.losses[:, objective]
    needed = max(LEAST_TRIALS, _TRIALS_A_PARAMETER * int(searched.present.sum(1).max(initial=0)))
    if (count := len(losses)) < needed:
        caveat = (
            f"There are too few trials to say what matters: {count} with a result, "
            f"and it takes at least {needed}."
        )
        return Findings(Importances([], count, caveat), losses)
    if not searched.names:
        return Findings(Importances([], count, "No parameter varies between the trials."), losses)
    with on_one_thread():
        return _examine(searched, losses)


def _examine(searched: Searched, measured: Floats) -> Findings:
    inputs = _Inputs(searched)
    first, second = searched.spread(_POINTS)
    points, spread = inputs.of_trials(), inputs.of_draws(first)
    closest = nearest(points, spread[:_COVERING], inputs.categorical)
    losses, diverged, explained = tamed(measured, closest)
    width = len(searched.names)
    cause = blamed(points[:, :width], diverged, searched.cube.categorical)
    if cause is None and _SEVERAL <= diverged.sum() < len(diverged):
        # No parameter does it alone, but several may together.
        model = Surrogate(points, diverged.astype(np.float64), inputs.categorical, spread, closest)
        if not _is_luck(model, len(points), width):
            cause = int(_total_effects(model, inputs, first, second)[:, 0].argmax())
    kept = ~diverged if cause is None else np.ones(len(losses), bool)
    losses = losses if cause is None else explained
    findings = Findings(
        Importances(),
        losses,
        float(np.quantile(losses[closest], 0.5, method="lower")),
        tuple(searched.columns.numbers[diverged].tolist()),
        None if cause is None else searched.names[cause],
    )
    count, used = int(kept.sum()), losses[kept]

    def answer(caveat: str | None, shares: list[Share] | None = None) -> Findings:
        return findings._replace(importances=Importances(shares or [], count, caveat))

    if count < LEAST_TRIALS:
        return answer(f"There are too few trials to say what matters: {count} did not diverge.")
    if cause is not None and used.min() == used.max():
        used = diverged.astype(np.float64)
    if used.min() == used.max():
        return answer("Every trial has the same result, so no parameter is seen to matter.")
    if count < len(losses):
        closest = nearest(points[kept], spread[:_COVERING], inputs.categorical)
    # Squares of very large or very small losses would leave the range of a float.
    points, used = points[kept], used / np.abs(used).max()
    model = Surrogate(points, used, inputs.categorical, spread, closest)
    effects = _total_effects(model, inputs, first, second)
    is_luck = _is_luck(model, count, width) and not _has_trend(points[:, ~inputs.categorical], used)
    if is_luck or not effects[:, 0].any():
        return answer(
            f"The results look like noise: in {count_of(count, 'trial')}, no parameter explains "
            "more of them than chance would."
        )
    caveat = None
    if model.explained < _LITTLE:
        caveat = (
            f"The parameters explain only {model.explained:.0%} of how the results vary, and the "
            "shares are of that part. The rest is noise, or too fine for so many trials to show."
        )
    return answer(caveat, _shares(searched, effects, model.doubt))


class _Inputs:
    """Points as the model takes them. An absent number is in the middle, and a choice is -1.

    Where no parameter explains an absence, as when one was added later, a last column tells such
    trials apart. It is 0 wherever shares are measured.
    """

    def __init__(self, searched: Searched) -> None:
        self.searched, choices = searched, searched.cube.categorical
        self._absent = np.where(choices, -1.0, 0.5)
        unexplained = np.delete(~searched.present, list(searched.conditions), axis=1)
        self._groups = np.zeros((len(unexplained), 0))
        if unexplained.any():
            groups = np.unique(unexplained, axis=0, return_inverse=True)[1]
            self._groups = groups.astype(np.float64).reshape(-1, 1)
        self.categorical = np.r_[choices, np.ones(self._groups.shape[1], bool)]

    def of_trials(self) -> Floats:
        return np.column_stack([self._filled(self.searched.points), self._groups])

    def of_draws(self, points: Floats) -> Floats:
        groups = np.zeros((len(points), self._groups.shape[1]))
        return np.column_stack([self._filled(self.searched.as_used(points)), groups])

    def _filled(self, points: Floats) -> Floats:
        return np.where(np.isnan(points), self._absent, points)


def _is_luck(model: Surrogate, count: int, width: int) -> bool:
    if count > 2 * FITTED and model.explained * count > _LUCK_OF_MANY:
        return False
    return model.gain < _LUCK + _LUCK_A_PARAMETER * width


def _has_trend(points: Floats, losses: Floats) -> bool:
    """By the t-test of a correlation, which sees a plain slope in more noise than the model can."""
    points, losses = points - points.mean(axis=0), losses - losses.mean()
    sizes = np.maximum((points**2).sum(axis=0) * (losses @ losses), 1e-300)
    explained = min(1.0, ((losses @ points) ** 2 / sizes).max(initial=0))
    chance = betainc(len(losses) / 2 - 1, 0.5, 1 - explained)
    return bool(chance * max(1, points.shape[1]) < _FALSE_TREND)


def _total_effects(model: Surrogate, inputs: _Inputs, first: Floats, second: Floats) -> Floats:
    """A row for each parameter: its effect on the model's mean, and then on each draw."""
    before = inputs.of_draws(first)
    values, effects = model.at(before), []
    for axis in range(first.shape[1]):
        redrawn = first.copy()
        redrawn[:, axis] = second[:, axis]
        after = inputs.of_draws(redrawn)
        if len(moved := np.flatnonzero((after != before).any(axis=1))):
            effects.append(((model.at(after[moved]) - values[moved]) ** 2).sum(axis=0))
        else:
            effects.append(np.zeros(values.shape[1]))
    return np.array(effects)


def _shares(searched: Searched, effects: Floats, doubt: float) -> list[Share]:
    parts = effects / effects.sum(axis=0)
    best = parts[:, 0]
    # The draws take the kernel as known. So allow too for an effect that what is unexplained could
    # hide or feign, and for the error of the estimate over a finite set of points.
    angles = np.arcsin(np.sqrt(best))
    margins = np.hypot(2 * doubt, 0.03 * np.sin(2 * angles))
    low = np.sin(np.maximum(angles - margins, 0)) ** 2
    high = np.sin(np.minimum(angles + margins, np.pi / 2)) ** 2
    low = np.minimum(np.minimum(low, best), np.quantile(parts[:, 1:], 0.05, axis=1))
    high = np.maximum(np.maximum(high, best), np.quantile(parts[:, 1:], 0.95, axis=1))
    shares = list(map(Share, searched.names, best.tolist(), low.tolist(), high.tolist()))
    # What did not vary has done nothing to the results, though it might have if it had a range.
    for name in searched.space.keys() - {*searched.names}:
        shares.append(Share(name, 0.0, 0.0, 0.0 if has_one_value(searched.space[name]) else 1.0))
    return sorted(shares, key=lambda each: (-each.share, each.name))
