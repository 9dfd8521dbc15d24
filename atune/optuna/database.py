"""An Optuna SQLite database as events. It holds final rows only, so each trial comes whole."""

import json
import math
import sqlite3
from collections import Counter, defaultdict
from contextlib import closing
from datetime import UTC
from pathlib import Path
from typing import Any

from atune.model.errors import NotAJournal, StorageError
from atune.optuna.events import MALFORMED, Event, Op, Reading, explain, integer, number
from atune.optuna.ranges import param_of
from atune.optuna.writes import DIRECTIONS, STATES, Template

_STATES = dict(zip(("RUNNING", "COMPLETE", "PRUNED", "FAIL", "WAITING"), STATES, strict=True))
_NON_FINITE = {"INF_POS": math.inf, "INF_NEG": -math.inf, "NAN": math.nan}
# Each table's owner, its columns, and the order of its rows.
_DETAILS = {
    "study_directions": ("study_id", "direction", "objective"),
    "study_user_attributes": ("study_id", "key, value_json", "rowid"),
    "study_system_attributes": ("study_id", "key, value_json", "rowid"),
    "trial_user_attributes": ("trial_id", "key, value_json", "rowid"),
    "trial_system_attributes": ("trial_id", "key, value_json", "rowid"),
    "trial_params": ("trial_id", "param_name, param_value, distribution_json", "rowid"),
    "trial_values": ("trial_id", "value, value_type", "objective"),
    "trial_intermediate_values": (
        "trial_id",
        "step, intermediate_value, intermediate_value_type",
        "step",
    ),
}
_BUSY_SECONDS = 30.0

_Rows = dict[str, dict[int, list[Any]]]


def read_database(path: str, name: str, reading: Reading, guess_zone: bool) -> None:
    """With `guess_zone`, a database made by Optuna 5 or later is taken to be in UTC."""
    uri = f"{Path(path).absolute().as_uri()}?mode=ro"
    try:
        with closing(sqlite3.connect(uri, uri=True, timeout=_BUSY_SECONDS)) as database:
            database.execute("BEGIN")  # One snapshot, though workers may still be writing.
            _check_tables(database, name)
            made_by = database.execute("SELECT library_version FROM version_info").fetchall()
            studies = database.execute("SELECT study_id, study_name FROM studies").fetchall()
            columns = "trial_id, study_id, number, state, datetime_start, datetime_complete"
            trials = database.execute(f"SELECT {columns} FROM trials").fetchall()
            rows = {table: _rows(database, table) for table in _DETAILS}
    except sqlite3.Error as error:
        if "no such column" in str(error):
            raise NotAJournal(_too_old(name)) from None
        raise StorageError(f"cannot read the database {name}: {error}") from None
    where = "its version"
    try:
        if guess_zone and made_by and int(made_by[0][0].partition(".")[0]) >= 5:
            reading.zone = UTC
        for study_id, study_name in sorted(studies):
            where = f"study {study_name!r:.60}"
            _add_study(study_id, study_name, rows, reading)
        counts = Counter(dict.fromkeys(dict(studies), 0))
        for trial in sorted(trials):
            where = f"the trial with id {trial[0]}"
            _add_trial(trial, counts, rows, reading)
    except MALFORMED as error:
        raise StorageError(f"cannot read {where} in {name}: {explain(error)}") from None


def _check_tables(database: sqlite3.Connection, name: str) -> None:
    listed = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
    tables = {table for (table,) in listed}
    if not {"studies", "trials", "version_info"} <= tables:
        raise NotAJournal(f"{name} is a SQLite database, but neither atune's nor Optuna's")
    if not _DETAILS.keys() <= tables:
        raise NotAJournal(_too_old(name))


def _too_old(name: str) -> str:
    return (
        f"{name} has a schema from before Optuna 3. Upgrade a copy of it with: "
        "optuna storage upgrade --storage sqlite:///COPY"
    )


def _rows(database: sqlite3.Connection, table: str) -> dict[int, list[Any]]:
    owner, columns, order = _DETAILS[table]
    rows = defaultdict(list)
    for row in database.execute(f"SELECT {owner}, {columns} FROM {table} ORDER BY {order}"):
        rows[row[0]].append(row[1:])
    return rows


def _add_study(study_id: int, name: str, rows: _Rows, reading: Reading) -> None:
    directions = tuple(direction.lower() for (direction,) in rows["study_directions"][study_id])
    if not directions or set(directions) - set(DIRECTIONS.values()):
        raise ValueError("it has no direction")
    content = reading.name(name, None), directions
    reading.events.append(Event(None, Op.STUDY, None, -1, None, content, study_id))
    for op, table in (
        (Op.STUDY_USER_ATTR, "study_user_attributes"),
        (Op.STUDY_SYSTEM_ATTR, "study_system_attributes"),
    ):
        for key, value in _attrs(rows[table][study_id], reading).items():
            reading.events.append(Event(None, op, None, study_id, None, {key: value}))


def _add_trial(row: tuple[Any, ...], counts: Counter[int], rows: _Rows, reading: Reading) -> None:
    trial_id, study_id, trial_number, state, started, finished = row
    if study_id not in counts:
        reading.changed.setdefault("trials whose study is gone are left out", None)
        return
    own = {table: rows[table].pop(trial_id, []) for table in rows if table.startswith("trial")}
    user_attrs = _attrs(own["trial_user_attributes"], reading)
    if trial_number != counts[study_id]:
        why = "rows were removed, so trials are renumbered: `atune:number` has Optuna's number"
        reading.changed.setdefault(why, None)
        user_attrs["atune:number"] = integer(trial_number)
    counts[study_id] += 1
    template = Template(
        _STATES[state],
        reading.micros(started),
        reading.micros(finished),
        [_value(*value) for value in own["trial_values"]] or None,
        {reading.name(name, None): param_of(*param) for name, *param in own["trial_params"]},
        {integer(step): _value(*value) for step, *value in own["trial_intermediate_values"]},
        user_attrs,
        _attrs(own["trial_system_attributes"], reading),
    )
    time = template.finished or template.started
    reading.events.append(Event(None, Op.TRIAL, None, study_id, time, template, integer(trial_id)))


def _attrs(rows: list[Any], reading: Reading) -> dict[str, Any]:
    return reading.attrs({key: json.loads(text) for key, text in rows}, None)


def _value(value: Any, kind: str) -> float:
    return _NON_FINITE[kind] if kind in _NON_FINITE else number(value)
