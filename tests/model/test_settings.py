"""The configuration, the budget, the clock, and text that is stored or shown."""

import math
import pickle
from datetime import UTC, datetime

import pytest

import atune
from atune import Budget, SeedProtocol, StudyConfig
from atune.model.clock import MICROS_RANGE, to_datetime, to_micros
from atune.model.plain import storable
from atune.model.printable import printable


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: StudyConfig(seed=-1), "at least 0"),
        (lambda: StudyConfig(seed=2**64), "below 2"),
        (lambda: StudyConfig(seed=1.5), "whole number"),
        (lambda: StudyConfig(name=5), "must be a string"),
        (lambda: StudyConfig(directions=[]), "'minimize' or 'maximize'"),
        (lambda: StudyConfig(directions=["min"]), "'minimize' or 'maximize'"),
        (lambda: StudyConfig(directions="minimize"), "must be a list"),
        (lambda: StudyConfig(metric_names=["a", "b"]), "one distinct name"),
        (lambda: StudyConfig(space={"x": (0, 1)}), "must be a distribution"),
        (lambda: StudyConfig(space={"atune:x": atune.IntDistribution(0, 1)}), "reserved"),
        (lambda: SeedProtocol(width=2, watched=3), "greater than width"),
        (lambda: SeedProtocol(aggregate="best"), "one of"),
        (lambda: Budget(trials=-1), "at least 0"),
        (lambda: Budget(fidelity=math.nan), "at least 0"),
        (lambda: Budget(deadline="noon"), "must be a number"),
    ],
)
def test_a_setting_that_cannot_be_right_is_refused(make, words):
    with pytest.raises(atune.UsageError, match=words):
        make()


def test_each_limit_binds_once_it_is_reached():
    budget = Budget(trials=3, fidelity=10, deadline=datetime.fromtimestamp(60, UTC))
    assert budget.binding_limit(2, 9, 59_999_999) is None
    assert budget.binding_limit(3, 9, 0) == "trials"
    assert budget.binding_limit(2, 10, 0) == "fidelity"
    assert budget.binding_limit(2, 9, 60_000_000) == "deadline"


def test_two_budgets_give_the_lower_of_each_limit():
    both = Budget(trials=0, fidelity=math.inf).tightened(Budget(trials=5, deadline=9))
    assert both == Budget(trials=0, deadline=9)


@pytest.mark.parametrize("micros", [MICROS_RANGE[0], -1, 1_767_268_800_000_001, MICROS_RANGE[-1]])
def test_a_time_keeps_its_microseconds(micros):
    assert to_micros(to_datetime(micros)) == micros


def test_long_or_broken_text_is_kept_with_its_ends_and_a_mark():
    assert storable("a" * 10 + "\ud800", 4) == "aa[... 7 characters left out ...]a\\ud800"


def test_shown_text_cannot_steer_a_terminal():
    assert printable("größe\x1b[2J\n\u202e") == "größe\\x1b[2J\\n\\u202e"


@pytest.mark.parametrize(
    "error", [atune.Damage("run-on", 3, 40, "why", "j"), atune.ResultNotWritten(1, (2.0,), {}, "x")]
)
def test_an_error_can_cross_between_processes(error):
    assert str(pickle.loads(pickle.dumps(error))) == str(error)
