"""A follower is told of every change to a trial, and of no other trial."""

import optuna
import pytest

import atune
from tests.optuna.comparing import optuna_journal

CHANGES = {
    "parameter": lambda trial: trial.suggest_float("y", 0, 1),
    "attribute": lambda trial: trial.set_user_attr("flag", True),  # It was 1, which is equal.
    "constraints": lambda trial: trial.record_constraints([0.5]),
    "report": lambda trial: trial.report(0.5, 1),
}


def follow_one_change(study, journal, change):
    """Three trials start and one of them changes. Returns them, and the updates still to come."""
    trials = [study.ask() for _ in range(3)]
    trials[1].set_user_attr("flag", 1)
    updates = atune.audit.follow(journal, 0.01)
    assert next(updates).changed == {"s": [0, 1, 2]}
    CHANGES[change](trials[1])
    assert next(updates).changed == {"s": [1]}
    return trials, updates


@pytest.mark.parametrize("change", CHANGES)
def test_each_kind_of_change_is_told_once(journal, change):
    study = atune.create_study("s", journal, sampler=atune.samplers.Random())
    trials, updates = follow_one_change(study, journal, change)
    study.tell(trials[2], 0.0)
    assert next(updates)[2:4] == ({"s": [2]}, [])
    study.set_user_attr("note", "of the study alone")
    assert next(updates)[2:4] == ({"s": []}, ["s"])


@pytest.mark.parametrize("change", ["parameter", "attribute", "report"])
def test_so_it_is_in_a_journal_of_optunas(journal, change):
    study = optuna.create_study(study_name="s", storage=optuna_journal(journal))
    trials, updates = follow_one_change(study, journal, change)
    study.tell(trials[2], 0.0)
    assert next(updates).changed == {"s": [2]}
    study.set_user_attr("note", "of the study alone")
    assert next(updates)[2:4] == ({"s": []}, ["s"])
