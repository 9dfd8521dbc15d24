"""Optuna's reading of a file and ours, in one form. They are compared as text, for NaN's sake."""

import json
from datetime import datetime

import optuna
import pytest
from optuna.distributions import FloatDistribution
from optuna.storages.journal import JournalFileBackend

import atune
from atune.model.clock import to_micros
from tests.support import ROOT

SAMPLES = ROOT.parent / "shared" / "optuna-journals"
SAMPLE_FILES = sorted(SAMPLES.glob("*.log")) or [
    pytest.param(None, marks=pytest.mark.skip(reason=f"there is no {SAMPLES}"))
]


def optuna_journal(path):
    return optuna.storages.JournalStorage(JournalFileBackend(str(path)))


def as_text(value):
    return json.dumps(value, indent=1, sort_keys=True)


def by_optuna(storage):
    return as_text(
        [
            {
                "name": study.study_name,
                "directions": [direction.name.lower() for direction in study.directions],
                "attrs": [study.user_attrs, study.system_attrs],
                "trials": [_their_trial(t) for t in storage.get_all_trials(study._study_id)],
            }
            for study in storage.get_all_studies()
        ]
    )


def _their_trial(trial):
    constraints = trial.constraints
    return {
        "ids": [trial._trial_id, trial.number],
        "state": trial.state.name.lower().replace("fail", "failed"),
        # Optuna hands a float parameter back as an int if it was given one.
        "params": {
            name: float(value)
            if isinstance(trial.distributions[name], FloatDistribution)
            else value
            for name, value in trial.params.items()
        },
        "ranges": _ranges(trial),
        "values": trial.values and [float(value) for value in trial.values],
        "reports": sorted(trial.intermediate_values.items()),
        "constraints": [float(constraints[name]) for name in sorted(constraints)],
        "attrs": [trial.user_attrs, trial.system_attrs],
    }


def by_atune(path):
    replayed = atune.replay(path)
    return as_text(
        [
            {
                "name": study.name,
                "directions": study.directions,
                "attrs": [_own(study.user_attrs), folded.system_attrs],
                "trials": list(map(_our_trial, study.trials, folded.trials)),
            }
            for study, folded in zip(replayed.studies, replayed.state.named.values(), strict=True)
        ]
    )


def _our_trial(trial, entry):
    return {
        "ids": [trial.id, trial.number],
        "state": trial.state,
        "params": trial.params,
        "ranges": _ranges(trial),
        "values": trial.values,
        "reports": sorted((step, value) for step, (value,) in trial.intermediates),
        "constraints": trial.constraints,
        "attrs": [_own(trial.user_attrs), _own(entry.extras.system_attrs)],
    }


def _ranges(trial):
    return {
        name: list(d.choices) if hasattr(d, "choices") else [d.low, d.high, d.log, d.step]
        for name, d in trial.distributions.items()
    }


def _own(attrs):
    return {key: value for key, value in attrs.items() if not key.startswith("atune:")}


def micros(stamp):
    return to_micros(datetime.fromisoformat(stamp))


def objective(trial):
    """It prunes, fails and completes, with every kind of parameter."""
    x = trial.suggest_float("x", -5, 5)
    rate = trial.suggest_float("rate", 1e-4, 1, log=True)
    layers = trial.suggest_int("layers", 1, 9, step=2)
    kind = trial.suggest_categorical("kind", ["a", None, 1.5, True])
    trial.set_user_attr("seen", {"kind": [kind]})
    for step in range(2):
        trial.report(x * x + step, step)
    if trial.number % 4 == 2:
        raise optuna.TrialPruned
    return float("nan") if trial.number % 4 == 3 else x * x + rate + layers


def run_optuna(storage, n_trials=6, name="tuning"):
    sampler = optuna.samplers.RandomSampler(seed=1)
    study = optuna.create_study(study_name=name, storage=storage, sampler=sampler)
    study.optimize(objective, n_trials)
    return study
