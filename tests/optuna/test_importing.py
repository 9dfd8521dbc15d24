"""An import gives a journal that says where it came from, and can be resumed."""

import errno
import hashlib
import json
import os
import sqlite3
from contextlib import closing
from datetime import datetime

import optuna
import pytest

import atune
from atune.optuna import import_studies
from tests.optuna.comparing import by_atune, by_optuna, micros, optuna_journal, run_optuna
from tests.support import records, run_atune


@pytest.fixture
def log(tmp_path):
    run_optuna(optuna_journal(path := tmp_path / "optuna.log"))
    return path


def test_an_import_holds_what_optuna_reads_and_says_from_where(log, journal):
    before = log.read_bytes()
    done = run_atune("import", log, "-o", journal)
    assert (done.returncode, done.stderr) == (0, "")
    assert "study 'tuning': 6 trial(s)" in done.stdout
    assert by_atune(journal) == by_optuna(optuna_journal(log))
    assert log.read_bytes() == before
    (origin,) = records(journal, "origin")
    assert origin["details"]["sha256"] == hashlib.sha256(before).hexdigest()
    study = atune.load_study(storage=journal)
    assert study.user_attrs["atune:source"]["file"] == str(log)
    assert study.trials[0].user_attrs["atune:source"] == {"trial_id": 0, "line": 2}


def test_waiting_and_running_trials_are_run_with_their_values(log, journal):
    theirs = optuna.load_study(study_name=None, storage=optuna_journal(log))
    left_running = theirs.ask()
    x = left_running.suggest_float("x", -5, 5)
    left_running.report(1.0, 0)
    theirs.enqueue_trial({"x": 17.0, "unused": "a"}, user_attrs={"why": "a hunch"})
    assert import_studies(log, journal).requeued == {"tuning": [6]}
    study = atune.load_study(storage=journal, sampler=atune.samplers.Tpe())
    study.optimize(lambda trial: trial.suggest_float("x", -5, 5), n_trials=9)
    assert [(t.state, t.values) for t in study.trials[6:8]] == [
        ("complete", (x,)),
        ("complete", (17.0,)),
    ]
    assert study.trials[7].user_attrs["why"] == "a hunch"
    assert len(study.trials) == 9
    assert run_atune("audit", journal, "--rederive").returncode == 0


def test_constraints_and_metric_names_count_after_an_import(tmp_path, journal):
    storage = optuna_journal(log := tmp_path / "optuna.log")
    theirs = optuna.create_study(storage=storage, directions=["minimize", "maximize"])
    for values, excess in ([1.0, 9.0], 0.5), ([2.0, 8.0], -1.0), ([3.0, 7.0], 0.0):
        (trial := theirs.ask()).set_constraint("memory", excess)
        theirs.tell(trial, values)
    theirs.set_metric_names(["latency", "accuracy"])
    import_studies(log, journal)
    study = atune.load_study(storage=journal)
    assert study.metric_names == ["latency", "accuracy"]
    assert [t.number for t in study.best_trials] == [t.number for t in theirs.best_trials] == [1]


def test_optuna_carries_an_imported_study_on(log, journal):
    import_studies(log, journal)
    study = optuna.load_study(study_name="tuning", storage=atune.optuna.Storage(journal))
    original = optuna.load_study(study_name="tuning", storage=optuna_journal(log))
    for ours, theirs in zip(study.trials, original.trials, strict=True):
        del ours.user_attrs["atune:source"]
        assert ours == theirs
    study.optimize(lambda trial: trial.suggest_float("x", -5, 5), n_trials=1)
    assert len(atune.replay(journal).study().trials) == 7


def test_times_without_a_zone_are_taken_in_the_zone_that_is_recorded(log, tmp_path):
    log.write_bytes(log.read_bytes().replace(b"+00:00", b""))
    stamp = json.loads(log.read_text().splitlines()[1])["datetime_start"]
    told = run_atune("import", log, "-o", tmp_path / "local", env=os.environ | {"TZ": "JST-9"})
    assert "read as local (JST, UTC+9)" in told.stderr
    assert import_studies(log, tmp_path / "named", timezone="Asia/Tokyo").timezone == "Asia/Tokyo"
    for name, zone in ("local", "local (JST, UTC+9)"), ("named", "Asia/Tokyo"):
        assert records(tmp_path / name, "origin")[0]["details"]["timezone"] == zone
        (first, *_) = atune.replay(tmp_path / name).study().trials
        assert first.created_at_millis == micros(f"{stamp}+09:00") // 1000


def test_a_database_is_in_utc_from_optuna_5_on(tmp_path):
    storage = optuna.storages.RDBStorage(f"sqlite:///{(path := tmp_path / 'optuna.db')}")
    started = run_optuna(storage, n_trials=3).trials[0].datetime_start
    new = tmp_path / "new"
    assert import_studies(path, new).timezone == "UTC"
    assert by_atune(new) == by_optuna(storage)
    millis = atune.replay(new).study().trials[0].created_at_millis
    assert abs(datetime.fromtimestamp(millis / 1000) - started).total_seconds() < 0.002
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("UPDATE version_info SET library_version = '4.9.0'")
    assert import_studies(path, tmp_path / "old").timezone.startswith("local")


def test_skipped_lines_are_recorded_as_losses(log, journal):
    lines = log.read_bytes().splitlines(keepends=True)
    log.write_bytes(b"".join([*lines[:3], lines[3][:70] + b"\n", *lines[4:]]))
    assert [line for line, _ in import_studies(log, journal).skipped] == [4]
    assert [loss["details"] for loss in records(journal, "loss")] == [{"line": 4}]


def test_a_wrong_call_writes_nothing(log, tmp_path):
    atune.create_study(storage=(ours := tmp_path / "ours"))
    (tmp_path / "link").symlink_to(tmp_path / "nowhere")
    before = {path: path.exists() and path.read_bytes() for path in tmp_path.iterdir()}
    for source, out, zone, message in [
        (log, ours, None, "overwrites nothing"),
        (log, log, None, "overwrites nothing"),
        (log, tmp_path / "link", None, "overwrites nothing"),
        (log, tmp_path / "no" / "new", None, "no folder"),
        (log, tmp_path / "new", "Mars/Olympus", "no time zone"),
        (log, tmp_path / "new", "../..", "no time zone"),
        (ours, tmp_path / "new", None, "not a journal or SQLite database of Optuna"),
        (tmp_path / "missing", tmp_path / "new", None, "no such file"),
        ("sqlite:///a.db", tmp_path / "new", None, "not a URL"),
    ]:
        with pytest.raises(atune.AtuneError, match=message):
            import_studies(source, out, timezone=zone)
    assert {path: path.exists() and path.read_bytes() for path in tmp_path.iterdir()} == before


def failing(code):
    def call(*arguments):
        raise OSError(code, os.strerror(code))

    return call


@pytest.mark.parametrize("hard_links", [True, False])
def test_the_journal_appears_whole_or_not_at_all(log, journal, monkeypatch, hard_links):
    if not hard_links:
        monkeypatch.setattr(os, "link", failing(errno.EPERM))
    with monkeypatch.context() as full:
        full.setattr(os, "fsync" if hard_links else "replace", failing(errno.ENOSPC))
        with pytest.raises(atune.StorageError, match="No space left"):
            import_studies(log, journal)
    assert list(log.parent.iterdir()) == [log]
    import_studies(log, journal)
    assert by_atune(journal) == by_atune(log)


def test_a_private_source_gives_a_private_journal(log, journal):
    log.chmod(0o400)
    import_studies(log, journal)
    assert journal.stat().st_mode & 0o777 == 0o600


def test_optunas_copy_study_fills_a_journal_too(log, journal):
    source = optuna_journal(log)
    optuna.copy_study(
        from_study_name="tuning", from_storage=source, to_storage=atune.optuna.Storage(journal)
    )
    assert by_atune(journal) == by_optuna(source)
