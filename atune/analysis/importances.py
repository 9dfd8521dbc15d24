"""Which parameters matter.

A parameter's share is how much the result varies when it alone is drawn again, at random points of
the whole space, as a part of the sum over all parameters. That is Sobol's total effect, by
Jansen's estimator. It is measured on a model, so where the sampler chose to look has no say.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.special import betainc

from atune.analysis.inputs import Inputs
from atune.analysis.outliers import Tamed, tamed
from atune.analysis.searched import Searched
from atune.analysis.surrogate import FITTED, Surrogate
from atune.journal.columns import Floats
from atune.journal.state import JournalState, StudyState
from atune.journal.view import StudyView
from atune.journal.words import count_of
from atune.model.errors import UsageError
from atune.samplers.cube import has_one_value
from atune.samplers.gaussian_process import Mask, on_one_thread

LEAST_TRIALS, _TRIALS_A_PARAMETER = 10, 2
# Fitted to noise, a model seldom gains this much by luck.
_LUCK, _LUCK_A_PARAMETER = 4.0, 0.25
# With many trials: the variance explained, times their number, that luck does not reach.
_LUCK_OF_MANY = 25.0
# The chance of seeing a trend in noise.
_FALSE_TREND = 0.005
_LITTLE = 0.5
# A parameter is known to matter if its share is surely above this.
SOME = 0.001
_SEVERAL = 3
# The quantile of the model's losses from which on a far worse result is no surprise.
_BAD_END = 0.8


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


class Fit(NamedTuple):
    model: Surrogate
    inputs: Inputs
    # The trials that the model has seen.
    kept: Mask
    # The standard deviation of a result at one point, in the objective's own unit.
    noise: float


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
    # There is one if there are shares.
    fit: Fit | None = None
    # The columns that are known to matter.
    matter: frozenset[int] = frozenset()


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
    if not searched.axes:
        return Findings(Importances([], count, "No parameter varies between the trials."), losses)
    with on_one_thread():
        return _examine(searched, losses)


def _examine(searched: Searched, measured: Floats) -> Findings:
    inputs = Inputs(searched)
    results = tamed(measured, inputs.closest)
    cause = _cause(inputs, results.diverged)
    mild = results.diverged & ~results.extreme
    # The fence can cut off the bad end of the space, where a sampler that learns leaves few trials.
    pardoned = results._replace(losses=results.explained, diverged=results.extreme)
    is_stray = results.extreme.any() and inputs.blamed(results.extreme) is None
    if cause is not None and is_stray and inputs.blamed(mild) is not None:
        # An extreme result must not borrow the cause of the others.
        results, cause = pardoned, None
    findings = _fitted(inputs, results, cause)
    if cause is None and findings.fit and (mild := mild & results.diverged).any():
        model = findings.fit.model
        bad = np.quantile(model.at(inputs.spread)[:, 0], _BAD_END)
        if (model.at(inputs.points[mild])[:, 0] > bad).all():
            findings = _fitted(inputs, pardoned, None)
    return _with_shares(findings, findings.fit) if findings.fit else findings


def _cause(inputs: Inputs, diverged: Mask) -> int | None:
    """The column that divergence goes with, if any."""
    cause = inputs.blamed(diverged)
    if cause is None and _SEVERAL <= diverged.sum() < len(diverged):
        # No parameter does it alone, but several may together.
        model = inputs.model(diverged.astype(np.float64), np.ones(len(diverged), bool))
        if not _is_luck(model, len(inputs.searched.axes)):
            return int(_total_effects(model, inputs)[:, 0].argmax())
    return cause


def _fitted(inputs: Inputs, results: Tamed, cause: int | None) -> Findings:
    """Without a fit, the findings' caveat says why."""
    searched, diverged = inputs.searched, results.diverged
    kept = ~diverged if cause is None else np.ones(len(diverged), bool)
    losses = results.losses if cause is None else results.explained
    count, used = int(kept.sum()), losses[kept]
    if cause is not None and used.min() == used.max():
        used = diverged.astype(np.float64)
    fit, caveat = None, None
    if count < LEAST_TRIALS:
        caveat = f"There are too few trials to say what matters: {count} did not diverge."
    elif used.min() == used.max():
        caveat = "Every trial has the same result, so no parameter is seen to matter."
    else:
        # Squares of very large or very small losses would leave the range of a float.
        size = float(np.abs(used).max())
        model = inputs.model(used := used / size, kept)
        numbers = inputs.points[kept][:, ~inputs.categorical]
        if _is_luck(model, len(searched.axes)) and not _has_trend(numbers, used):
            caveat = _like_noise(count)
        else:
            fit = Fit(model, inputs, kept, model.noise * size)
    return Findings(
        Importances([], count, caveat),
        losses,
        float(np.quantile(losses[inputs.closest], 0.5, method="lower")),
        tuple(searched.columns.numbers[diverged].tolist()),
        None if cause is None else searched.axes[cause].name,
        fit,
    )


def _with_shares(findings: Findings, fit: Fit) -> Findings:
    model, inputs = fit.model, fit.inputs
    effects, count = _total_effects(model, inputs), findings.importances.trials
    if not effects[:, 0].any():
        return findings._replace(importances=Importances([], count, _like_noise(count)), fit=None)
    caveat = None
    if model.explained < _LITTLE:
        caveat = (
            f"The parameters explain only {model.explained:.0%} of how the results vary, and the "
            "shares are of that part. The rest is noise, or too fine for so many trials to show."
        )
    shares = _shares(inputs.searched, effects, model)
    matter = frozenset(np.flatnonzero(_intervals(effects, model)[:, 1] > SOME).tolist())
    return findings._replace(importances=Importances(shares, count, caveat), matter=matter)


def _like_noise(count: int) -> str:
    return (
        f"The results look like noise: in {count_of(count, 'trial')}, no parameter explains "
        "more of them than chance would."
    )


def _is_luck(model: Surrogate, width: int) -> bool:
    if model.count > 2 * FITTED and model.explained * model.count > _LUCK_OF_MANY:
        return False
    return model.gain < _LUCK + _LUCK_A_PARAMETER * width


def _has_trend(points: Floats, losses: Floats) -> bool:
    """By the t-test of a correlation, which sees a plain slope in more noise than the model can."""
    points, losses = points - points.mean(axis=0), losses - losses.mean()
    sizes = np.maximum((points**2).sum(axis=0) * (losses @ losses), 1e-300)
    explained = min(1.0, ((losses @ points) ** 2 / sizes).max(initial=0))
    chance = betainc(len(losses) / 2 - 1, 0.5, 1 - explained)
    return bool(chance * max(1, points.shape[1]) < _FALSE_TREND)


def _total_effects(model: Surrogate, inputs: Inputs) -> Floats:
    """A row for each axis: its effect on the model's mean, and then on each draw."""
    first, second, before = inputs.first, inputs.second, inputs.spread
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


def _shares(searched: Searched, effects: Floats, model: Surrogate) -> list[Share]:
    # A point uses only one branch of a name, so the branches' effects add up.
    by_name: dict[str, Floats] = {}
    for axis, effect in zip(searched.axes, effects, strict=True):
        by_name[axis.name] = by_name.get(axis.name, 0.0) + effect
    intervals = _intervals(np.array([*by_name.values()]), model).tolist()
    shares = [Share(name, *each) for name, each in zip(by_name, intervals, strict=True)]
    # What did not vary has done nothing to the results, though it might have if it had a range.
    for name in searched.space.keys() - by_name.keys():
        is_fixed = all(has_one_value(b.distribution) for b in searched.usages[name].branches)
        shares.append(Share(name, 0.0, 0.0, 0.0 if is_fixed else 1.0))
    return sorted(shares, key=lambda each: (-each.share, each.name))


def _intervals(effects: Floats, model: Surrogate) -> Floats:
    """For each row of `effects`: its share, and the ends of that share's interval."""
    parts = effects / effects.sum(axis=0)
    best = parts[:, 0]
    # The draws take the kernel as known. So allow too for an effect that what is unexplained could
    # hide or feign, and for the error of the estimate over a finite set of points.
    angles = np.arcsin(np.sqrt(best))
    margins = np.hypot(2 * model.doubt, 0.03 * np.sin(2 * angles))
    # What is unseen may hold any effect. It can dwarf one that was seen, but cannot undo it.
    below = np.hypot(margins, np.minimum(model.unseen, angles / 2))
    low = np.sin(np.maximum(angles - below, 0)) ** 2
    high = np.sin(np.minimum(angles + np.hypot(margins, model.unseen), np.pi / 2)) ** 2
    low = np.minimum(np.minimum(low, best), np.quantile(parts[:, 1:], 0.05, axis=1))
    high = np.maximum(np.maximum(high, best), np.quantile(parts[:, 1:], 0.95, axis=1))
    return np.column_stack([best, low, high])
