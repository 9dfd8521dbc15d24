"""Optuna 2's databases read as the Optuna that made them reads them. See old/make.py."""

import json
import math
import os
import sqlite3
import warnings
from contextlib import closing, suppress
from pathlib import Path

import optuna
import pytest
import sqlalchemy

import atune
from atune.optuna import import_studies
from tests.optuna.comparing import as_text, micros
from tests.support import run_atune

FOLDER = Path(__file__).parent / "old"
DUMPS = sorted(FOLDER.glob("*.sql"))


@pytest.fixture(params=DUMPS, ids=lambda dump: dump.stem)
def old(request, tmp_path):
    """The database, and what its maker read from it, whose clock was Tokyo's."""
    with closing(sqlite3.connect(path := tmp_path / "old.db")) as database:
        database.executescript(request.param.read_text())
    return path, json.loads(request.param.with_suffix(".json").read_text())


def theirs(studies, offset):
    return as_text(
        {
            name: study | {"trials": [their_trial(trial, offset) for trial in study["trials"]]}
            for name, study in studies.items()
        }
    )


def their_trial(trial, offset):
    return trial | {
        "state": trial["state"].lower().replace("fail", "failed"),
        # A report of NaN came back as None.
        "reports": [[step, math.nan if v is None else v] for step, v in trial["reports"]],
        "ranges": {name: floats(each) for name, each in trial["ranges"].items()},
        "finished": trial["finished"] and micros(trial["finished"] + offset) // 1000,
    }


def floats(items):
    return [float(item) if type(item) is int else item for item in items]


def own(attrs):
    return {key: value for key, value in attrs.items() if key != "atune:source"}


def ours(path):
    return as_text(
        {
            study.name: {
                "directions": study.directions,
                "attrs": own(study.user_attrs),
                "trials": list(map(our_trial, study.trials)),
            }
            for study in atune.replay(path).studies
        }
    )


def our_trial(trial):
    return {
        "ids": [trial.id, trial.number],
        "state": trial.state,
        "params": trial.params,
        "values": trial.values,
        "reports": [[step, value] for step, (value,) in trial.intermediates],
        "ranges": {
            name: floats(getattr(d, "choices", None) or [d.low, d.high, d.log, d.step])
            for name, d in trial.distributions.items()
        },
        "attrs": own(trial.user_attrs),
        "error": trial.error,
        "finished": trial.finished_at_millis,
    }


def test_every_schema_of_optuna_2_is_here():
    dumps = "".join(dump.read_text() for dump in DUMPS)
    for schema in ("v1.3.0.a", "v2.4.0.a", "v2.6.0.a"):
        assert f"VALUES('{schema}')" in dumps


def test_it_reads_as_its_maker_read_it(old):
    path, expected = old
    assert ours(path) == theirs(expected, "+00:00")
    unset, zone = atune.replay(path).foreign.changed
    assert "'no direction' was never given a direction" in unset
    assert "local to a zone that it does not name" in zone


def test_the_empty_tables_that_a_newer_optuna_adds_hide_nothing(old):
    path, expected = old
    with pytest.raises(RuntimeError, match="no longer compatible"):
        optuna.storages.RDBStorage(f"sqlite:///{path}")
    assert ours(path) == theirs(expected, "+00:00")


def test_an_import_has_the_times_of_its_zone_and_can_be_carried_on(old, journal):
    path, expected = old
    import_studies(path, journal, timezone="Asia/Tokyo")
    assert ours(journal) == theirs(expected, "+09:00").replace('"running"', '"waiting"')
    study = atune.load_study("tuning", journal)
    study.optimize(lambda trial: trial.suggest_float("x", -5, 5), n_trials=6)
    assert study.trials[5].values == (2.0,)


def upgrade(path):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        # Optuna cannot upgrade a report of NaN, or a log range with a step.
        database.execute("DELETE FROM trial_values WHERE value IS NULL")
        database.execute("DELETE FROM trial_params WHERE param_name = 'even'")
    before = ours(path)
    options = {"skip_compatibility_check": True, "skip_table_creation": True}
    # With today's libraries, the upgrade of 2.3's schema breaks off when half of it is done.
    with suppress(sqlalchemy.exc.OperationalError), warnings.catch_warnings(action="ignore"):
        optuna.storages.RDBStorage(f"sqlite:///{path}", **options).upgrade()
    return before


def test_an_upgrade_changes_no_trial_even_if_it_breaks_off(old):
    before = upgrade(old[0])
    assert ours(old[0]) == before


@pytest.mark.parametrize("old", [FOLDER / "2.10.1.sql"], indirect=True)
def test_an_upgrade_by_optuna_5_does_not_make_its_times_utc(old, tmp_path):
    path, expected = old
    upgrade(path)
    out = tmp_path / "new.jsonl"
    told = run_atune("import", path, "-o", out, env=os.environ | {"TZ": "JST-9"})
    assert "read as local (JST, UTC+9)" in told.stderr
    assert "any that Optuna 5 has written since are in UTC" in told.stderr
    finished = micros(expected["tuning"]["trials"][0]["finished"] + "+09:00")
    assert atune.replay(out).study("tuning").trials[0].finished_at_millis == finished // 1000
