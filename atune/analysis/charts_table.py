"""A study as the columns that charts and tables are made of. Row n is trial n."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from atune.journal.entry import TrialEntry
from atune.journal.ranking import feasible_leaders, is_unmeasured, ranked_values, standing
from atune.journal.state import JournalState, StudyState
from atune.model.distributions import CategoricalDistribution, Distribution, exact_key
from atune.model.errors import UsageError
from atune.model.pareto import violation
from atune.model.printable import as_written
from atune.model.states import COMPLETE

Floats = NDArray[np.float64]
Rows = NDArray[np.intp]
Mask = NDArray[np.bool_]

MOST_PARAMETERS = 40
_BEST_LINES = 100


@dataclass(frozen=True)
class Parameter:
    """`values` has NaN where a trial has none, and a choice as its place among the `labels`."""

    name: str
    values: Floats
    labels: list[str] | None = None
    log: bool = False
    whole: bool = False


class Table:
    """`names` chooses the parameters. By default they are the most used. O(trials * those)."""

    def __init__(
        self, state: JournalState, study: StudyState, names: Sequence[str] | None = None
    ) -> None:
        self.state, self.study, self._names = state, study, names
        trials, self.objectives = study.trials, study.config.value_labels
        self.numbers = np.arange(len(trials))
        results = list(map(ranked_values, trials))
        self.has_result = np.array([row is not None for row in results], bool)
        blank = (math.nan,) * len(self.objectives)
        self.values: Floats = np.array([row or blank for row in results]).reshape(-1, len(blank)).T
        # Where a value is of a trial that stopped early, its step. Else NaN.
        self.steps: Floats = np.array(list(map(_early_step, trials)), np.float64)
        self.states = np.array([trial.state.value for trial in trials], str)
        self.excluded = [_why_excluded(study, trial) for trial in trials]

        leaders = [each.number for each in feasible_leaders(study)]
        # Of trials that tie for best, the first.
        self.front = leaders if len(self.objectives) > 1 else leaders[:1]
        tiers = [(found := standing(study, trial)) and found.tier for trial in trials]
        places = {tier: at for at, tier in enumerate(sorted(set(filter(None, tiers))))}
        # Values compare only within a tier, and the first is that of the front.
        self.tiers = np.array([places[each] if each else len(places) for each in tiers], np.intp)
        self.leading: Rows = np.flatnonzero((self.tiers == 0) & bool(self.front))

    @cached_property
    def tones(self) -> NDArray[np.str_]:
        """What each trial is drawn as: its state, "excluded" or "best"."""
        tones = np.where(np.array(list(map(bool, self.excluded)), bool), "excluded", self.states)
        tones[self.front] = "best"
        return tones

    def losses(self, objective: int) -> Floats:
        losses: Floats = self.values[objective] * self.study.config.signs[objective]
        return losses

    def ranked(self, objective: int) -> Rows:
        """Every trial, best first."""
        return np.lexsort((self.losses(objective), self.tiers))

    def sample(self, rows: Rows, most: int) -> Rows:
        """The running and the best among `rows`, and an even choice of the rest."""
        if len(rows) <= most:
            return rows
        ranked = np.r_[np.array(self.front, np.intp), self.ranked(0)]
        best = ranked[np.isin(ranked, rows)][: _BEST_LINES + 1]
        first = np.union1d(best, rows[self.states[rows] == "running"][: most // 2])
        return np.union1d(first, evenly(np.setdiff1d(rows, first), most - len(first)))

    @cached_property
    def used(self) -> list[tuple[dict[str, Any], Any]]:
        return list(map(TrialEntry.shown_params, self.study.trials))

    @cached_property
    def uses(self) -> Counter[str]:
        return Counter(chain.from_iterable(values for values, _ in self.used))

    @cached_property
    def parameters(self) -> list[Parameter]:
        names = self._names or sorted(name for name, _ in self.uses.most_common(MOST_PARAMETERS))
        if unknown := [name for name in names if name not in self.uses]:
            known = ", ".join(map(repr, sorted(self.uses)[:MOST_PARAMETERS])) or "none"
            raise UsageError(f"no trial has a parameter {unknown[0]!r}: the trials have {known}")
        spaces = {id(space): space for _, space in self.used}.values()
        return [
            self._parameter(name, {space[name] for space in spaces if name in space})
            for name in names
        ]

    def _parameter(self, name: str, distributions: set[Distribution]) -> Parameter:
        ranges = [each for each in distributions if not isinstance(each, CategoricalDistribution)]
        if len(ranges) == len(distributions):
            values = np.array([values.get(name, math.nan) for values, _ in self.used], np.float64)
            log = all(each.log for each in ranges) and not (values <= 0).any()
            return Parameter(name, values, None, log, all(each.kind == "int" for each in ranges))
        given = {n: values[name] for n, (values, _) in enumerate(self.used) if name in values}
        keys = list(map(exact_key, given.values()))
        choices = sorted(dict(zip(keys, given.values(), strict=True)).values(), key=_order)
        places = {exact_key(choice): place for place, choice in enumerate(choices)}
        values = np.full(len(self.used), math.nan)
        values[list(given)] = [places[key] for key in keys]
        labels = list(map(str, choices))
        if len(set(labels)) < len(labels):
            labels = [as_written(repr(choice)) for choice in choices]
        return Parameter(name, values, labels)


def evenly(items: Any, most: int) -> Any:
    """At most so many of a list or an array, with the first and the last."""
    if len(items) <= most:
        return items
    return [items[index * (len(items) - 1) // (most - 1)] for index in range(most)]


def _early_step(trial: TrialEntry) -> float:
    last = None if trial.state is COMPLETE or not trial.reports else trial.last_report()
    return last.step if last else math.nan


def _why_excluded(study: StudyState, trial: TrialEntry) -> str | None:
    if trial.extras.set_aside is not None:
        return "set aside"
    if trial.state is COMPLETE and is_unmeasured(study, trial):
        return "no constraints recorded"
    return "infeasible" if violation(trial.extras.constraints) else None


def _order(choice: Any) -> tuple[int, float, str]:
    is_number = type(choice) is int or (type(choice) is float and not math.isnan(choice))
    return (0, choice, "") if is_number else (1, 0, str(choice))
