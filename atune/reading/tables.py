"""Studies as flat tables, under the column names that Optuna uses."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from types import ModuleType
from typing import Any, NamedTuple

from atune.journal.entry import TrialEntry
from atune.journal.state import JournalState, StudyState
from atune.model.clock import to_datetime

Row = dict[str, Any]

# Where trials invent names, a column for each would cost trials times names. So a name needs to be
# among the commonest, or in a fair share of the trials. The rest share one column.
_COMMONEST = 200
_FAIR_SHARE = 1 / 20

_SPREAD: dict[str, Callable[[TrialEntry], Mapping[Any, Any]]] = {
    "params": TrialEntry.values_by_name,
    "constraints": lambda trial: dict(enumerate(trial.extras.constraints)),
    "user_attrs": lambda trial: trial.extras.user_attrs,
}
_LAST_COLUMNS: dict[str, type | None] = {
    "datetime_start": datetime,
    "datetime_complete": datetime,
    "duration": timedelta,
    "worker": str,
    "retries": int,
    "parent_number": int,
    "error": str,
    "set_aside": str,
}
_NULLABLE: dict[type | None, str] = {int: "Int64", bool: "boolean"}


@dataclass(frozen=True)
class Table:
    """`rows()` makes each row as it is needed, without the cells that it lacks."""

    # Each column's type, or None if its cells are whatever users gave.
    columns: dict[str, type | None]
    rows: Callable[[], Iterator[Row]]


class ColumnType(NamedTuple):
    # The one type that holds every cell without loss, if there is one.
    kind: type | None
    # The dtype that pandas needs, where gaps would cost the column its kind.
    nullable: str | None


def trial_table(state: JournalState, studies: Sequence[StudyState]) -> Table:
    """One row for each trial."""
    columns: dict[str, type | None] = {"study": str, "number": int, "state": str}
    columns |= {label: float for study in studies for label in _value_columns(study)}
    trials = [trial for study in studies for trial in study.trials]
    for group, members in _SPREAD.items():
        uses = Counter(key for trial in trials for key in members(trial))
        kept = {key for key, _ in uses.most_common(_COMMONEST)}
        kept |= {key for key, count in uses.items() if count >= _FAIR_SHARE * len(trials)}
        columns |= {f"{group}_{key}": None for key in sorted(kept)}
        if len(kept) < len(uses):
            columns[f"other_{group}"] = None
    columns |= _LAST_COLUMNS

    def rows() -> Iterator[Row]:
        for study in studies:
            labels = _value_columns(study)
            for trial in study.trials:
                row: Row = {"study": study.config.name} | _facts(state, trial)
                row.update(zip(labels, trial.objective_value() or (), strict=False))
                for group, members in _SPREAD.items():
                    for key, value in members(trial).items():
                        if (column := f"{group}_{key}") in columns:
                            row[column] = value
                        else:
                            row.setdefault(f"other_{group}", {})[key] = value
                yield row

    return Table(columns, rows)


def report_table(state: JournalState, studies: Sequence[StudyState]) -> Table:
    """One row for each point of each learning curve. Only a fan's runs have a `replicate`."""
    columns: dict[str, type | None] = {"study": str, "number": int, "replicate": int, "step": int}
    columns |= {label: float for study in studies for label in _value_columns(study)}

    def rows() -> Iterator[Row]:
        for study in studies:
            labels = _value_columns(study)
            for trial in study.trials:
                latest = {(report.replicate, report.step): report for report in trial.reports}
                for _, step, values, checkpoint, replicate in sorted(latest.values()):
                    row = {"study": study.config.name, "number": trial.number, "step": step}
                    row |= _present({"replicate": replicate, "checkpoint": checkpoint})
                    yield row | dict(zip(labels, values, strict=False))

    return Table(columns | {"checkpoint": str}, rows)


def column_types(table: Table) -> dict[str, ColumnType]:
    cells: dict[str, list[Any]] = {
        name: [] for name, kind in table.columns.items() if kind in (None, int)
    }
    count = 0
    for row in table.rows():
        count += 1
        for name in row.keys() & cells.keys():
            if row[name] is not None:
                cells[name].append(row[name])
    types = {}
    for name, declared in table.columns.items():
        kind = _common_kind(cells[name]) if cells.get(name) else declared or str
        has_gaps = name in cells and len(cells[name]) < count
        types[name] = ColumnType(kind, _NULLABLE.get(kind) if has_gaps else None)
    return types


def trial_frame(pandas: ModuleType, state: JournalState, study: StudyState) -> Any:
    """The trials as a data frame. Left to infer types, pandas would make floats of integers."""
    from atune.reading.frames import StateColumn, TrialFrame  # It needs pandas.

    table = trial_table(state, [study])
    rows = list(table.rows())
    columns = {
        name: pandas.Series([row.get(name) for row in rows], dtype=nullable if kind else object)
        for name, (kind, nullable) in column_types(Table(table.columns, rows.__iter__)).items()
        if name != "study"
    }
    columns["state"] = pandas.Series(StateColumn.of([trial.state for trial in study.trials]))
    return TrialFrame(columns)


def _common_kind(cells: list[Any]) -> type | None:
    kinds, integers = set(map(type, cells)), {cell for cell in cells if type(cell) is int}
    if kinds == {int, float}:
        # To some libraries 1 and 1.0 are different settings, so they must not become one.
        clash = any(type(cell) is float and cell in integers for cell in cells)
        return None if clash or max(map(abs, integers)) > 2**53 else float
    if kinds == {int}:
        return int if all(-(2**63) <= cell < 2**63 for cell in integers) else None
    return kinds.pop() if kinds in ({bool}, {float}, {str}) else None


def _value_columns(study: StudyState) -> list[str]:
    names, count = study.config.metric_names, len(study.config.directions)
    if count == 1:
        return [f"value_{names[0]}" if names else "value"]
    return [f"values_{name}" for name in names or range(count)]


def _facts(state: JournalState, trial: TrialEntry) -> Row:
    start, end = (
        None if micros is None else to_datetime(micros)
        for micros in (trial.started_micros, trial.finished_micros)
    )
    return _present(
        {
            "number": trial.number,
            "state": trial.state.value,
            "datetime_start": start,
            "datetime_complete": end,
            "duration": end and start and end - start,
            "worker": state.workers[trial.worker].about.get("name"),
            "retries": trial.extras.retries,
            "parent_number": trial.extras.parent,
            "error": trial.extras.error,
            "set_aside": trial.extras.set_aside,
        }
    )


def _present(cells: Row) -> Row:
    return {name: cell for name, cell in cells.items() if cell is not None}
