"""The fold's trials as Optuna's FrozenTrials, and back. A trial is converted once it changes."""

import json
import math
from collections.abc import Container, Mapping
from datetime import datetime
from functools import lru_cache
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, distribution_to_json, json_to_distribution
from optuna.trial import FrozenTrial
from optuna.trial import TrialState as OptunaState

from atune.host.secrets import refuse_secret_choices, refuse_secrets, value_without_secrets
from atune.journal.entry import TrialEntry
from atune.journal.state import StudyState
from atune.model.clock import to_datetime, to_micros
from atune.model.distributions import CategoricalDistribution, Distribution, FloatDistribution
from atune.model.plain import plain, text
from atune.model.states import COMPLETE, PAUSED
from atune.reading.optuna import writes
from atune.reading.optuna.ranges import Param, param_of, range_of

# Optuna has no paused state, and must not take such a trial for its own.
_STATES = {state: OptunaState(code) for code, state in enumerate(writes.STATES)}
_STATES[PAUSED] = OptunaState.RUNNING
_FINAL = [state for state in OptunaState if state.is_finished()]


class Trials:
    """One study's trials. Hold the journal's mutex while using it."""

    def __init__(self, study: StudyState) -> None:
        self._study = study
        self._all: list[FrozenTrial] = []
        # The numbers in `_all` that may still change, and how many trials were set aside.
        self._open: list[int] = []
        self._set_aside = 0
        # For a trial that is not in `_all` for good: what it was converted from, and to.
        self._recent: dict[int, tuple[tuple[Any, ...], FrozenTrial]] = {}
        self._first: dict[str, BaseDistribution] = {}
        self._best: tuple[int, int, tuple[float, int] | None] = (0, 0, None)

    @staticmethod
    def of(study: StudyState) -> "Trials":
        return study.caches.get(Trials) or study.caches.put(Trials(study))

    def one(self, trial: TrialEntry) -> FrozenTrial:
        # The fold replaces these parts when it changes them, so identity tells.
        parts = (trial.moves, trial.draws, trial.used, trial.extras, trial.last_report())
        known = self._recent.get(trial.number)
        if known is None or any(a is not b for a, b in zip(known[0], parts, strict=True)):
            known = self._recent[trial.number] = parts, _freeze(self._study, trial)
        return known[1]

    def select(self, states: Container[OptunaState] | None) -> list[FrozenTrial]:
        study = self._study
        if states is not None and not any(state in states for state in _FINAL):
            numbers = [n for s, open_ in study.open.items() if _STATES[s] in states for n in open_]
            return [self.one(study.trials[number]) for number in sorted(numbers)]
        known, set_aside = len(self._all), [n for _, n in study.set_aside[self._set_aside :]]
        stale = [*self._open, *range(known, len(study.trials)), *set_aside]
        for number in stale:
            self._all[number : number + 1] = [frozen := self.one(study.trials[number])]
            if frozen.state in _FINAL:
                del self._recent[number]
        self._open = [number for number in stale if number in self._recent]
        self._set_aside = len(study.set_aside)
        return self._all[:] if states is None else [t for t in self._all if t.state in states]

    def best(self) -> FrozenTrial | None:
        """The complete trial with the best value, whatever its constraints."""
        study = self._study
        seen, set_aside, best = self._best
        if set_aside != len(study.set_aside):
            seen, best = 0, None
        for trial in map(study.trials.__getitem__, study.finished[seen:]):
            if trial.state is COMPLETE and trial.values and trial.extras.set_aside is None:
                rank = study.config.signs[0] * trial.values[0], trial.number
                if not math.isnan(rank[0]) and (best is None or rank < best):
                    best = rank
        self._best = len(study.finished), len(study.set_aside), best
        return best and self.one(study.trials[best[1]])

    def first_distribution(self, name: str) -> BaseDistribution | None:
        """That of the earliest trial with this parameter, to which later ones must be alike."""
        if name not in self._first and name in self._study.kinds:
            holder = next((trial for trial in self._study.trials if name in trial.used), None)
            if holder is not None:
                self._first[name] = self.one(holder).distributions[name]
        return self._first.get(name)


def stored(value: Any, what: str) -> Any:
    """The value as Optuna's own storages give it back: through JSON, so keys become text."""
    return plain(json.loads(json.dumps(value, default=lambda item: plain(item, what))), what)


def param_from(name: str, internal: float, distribution: BaseDistribution) -> Param:
    param = param_of(plain(internal, "a parameter"), distribution_to_json(distribution))
    refuse_secret_choices({name: param.range.distribution})
    return param


def template_from(trial: FrozenTrial) -> writes.Template:
    spaces = trial.distributions
    refuse_secrets(writes.fixed_in(trial.system_attrs).values(), "an enqueued value")
    return writes.Template(
        writes.STATES[trial.state],
        to_micros(trial.datetime_start) if trial.datetime_start else None,
        to_micros(trial.datetime_complete) if trial.datetime_complete else None,
        None if trial.values is None else list(map(float, trial.values)),
        {
            text(name, "a name"): param_from(
                name, spaces[name].to_internal_repr(value), spaces[name]
            )
            for name, value in trial.params.items()
        },
        {int(step): float(value) for step, value in trial.intermediate_values.items()},
        value_without_secrets(stored(trial.user_attrs, "a user attribute")),
        stored(trial.system_attrs, "a system attribute"),
    )


def thaw(value: Any) -> Any:
    """Optuna's users expect lists and dicts that they may change."""
    if isinstance(value, Mapping):
        return {key: thaw(item) for key, item in value.items()}
    return list(map(thaw, value)) if isinstance(value, list) else value


def _freeze(study: StudyState, trial: TrialEntry) -> FrozenTrial:
    attrs = trial.extras.system_attrs
    params, space = trial.shown_params()
    distributions = {name: _distribution(each) for name, each in space.items()}
    reports = {step: values[0] for step, values in trial.curve().items() if len(values) == 1}
    for key, value in attrs.items():
        if key.startswith(writes.ASIDE_REPORT):
            reports[int(key.removeprefix(writes.ASIDE_REPORT))] = value
        elif key.startswith(writes.ASIDE_RANGE) and value is not None:
            name = key.removeprefix(writes.ASIDE_RANGE)
            distributions[name] = original = json_to_distribution(value)
            if isinstance(ours := range_of(value).distribution, CategoricalDistribution):
                params[name] = original.to_external_repr(ours.index(params[name]) or 0)
    values = trial.values if attrs.get(writes.ASIDE_VALUES) is None else attrs[writes.ASIDE_VALUES]
    invalid = trial.extras.set_aside is not None
    return FrozenTrial(
        number=trial.number,
        trial_id=trial.id,
        state=OptunaState.FAIL if invalid else _STATES[trial.state],
        value=None,
        values=None if values is None or invalid else list(values),
        datetime_start=_local(trial.started_micros),
        datetime_complete=_local(trial.finished_micros),
        params=params,
        distributions=distributions,
        user_attrs=thaw(trial.extras.user_attrs),
        system_attrs=_system_attrs(study, trial),
        intermediate_values=reports,
    )


def _system_attrs(study: StudyState, trial: TrialEntry) -> dict[str, Any]:
    """As they were set, and with what atune or Rustuna said in its own way put in Optuna's."""
    extras = trial.extras
    attrs = {k: thaw(v) for k, v in extras.system_attrs.items() if not k.startswith(writes.ASIDE)}
    if extras.replaces is not None:
        replaced = _freeze(study, study.trials[extras.replaces])
        attrs.setdefault(
            writes.FIXED, replaced.system_attrs.get(writes.FIXED, {}) | replaced.params
        )
    elif extras.fixed:
        attrs.setdefault(writes.FIXED, dict(extras.fixed))
    if extras.constraints and not writes.constraints_in(attrs):
        attrs[writes.CONSTRAINTS] = list(extras.constraints)
    for key, value in attrs.items():
        if key.startswith(f"{writes.CONSTRAINTS}:") and isinstance(value, str):
            attrs[key] = writes.constraints_in({key: value})[0]
    return attrs


@lru_cache(maxsize=4096)
def _distribution(ours: Distribution) -> BaseDistribution:
    if isinstance(ours, CategoricalDistribution):
        return optuna.distributions.CategoricalDistribution(ours.choices)
    if isinstance(ours, FloatDistribution):
        return optuna.distributions.FloatDistribution(ours.low, ours.high, ours.log, ours.step)
    return optuna.distributions.IntDistribution(ours.low, ours.high, ours.log, ours.step)


def _local(micros: int | None) -> datetime | None:
    return None if micros is None else to_datetime(micros).astimezone().replace(tzinfo=None)
