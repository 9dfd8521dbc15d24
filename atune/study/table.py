"""Studies as flat tables, under the column names that Optuna uses."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from atune.journal.entry import TrialEntry
from atune.journal.state import JournalState, StudyState
from atune.model.clock import to_datetime

Row = dict[str, Any]

# Where trials invent names, a column for each would cost trials times names. So a name needs to be
# among the commonest, or in a fair share of the trials. The rest share one column.
_COMMONEST = 200
_FAIR_SHARE = 1 / 20

_SPREAD: dict[str, Callable[[TrialEntry], Mapping[Any, Any]]] = {
    "params": lambda trial: trial.params()[0],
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


@dataclass(frozen=True)
class Table:
    """`rows()` makes each row as it is needed, without the cells that it lacks."""

    # Each column's type, or None if its cells are whatever users gave.
    columns: dict[str, type | None]
    rows: Callable[[], Iterator[Row]]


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


def trial_columns(state: JournalState, study: StudyState) -> dict[str, list[Any]]:
    """Each column's cells, by trial number. A cell that a trial lacks is None."""
    table = trial_table(state, [study])
    rows = list(table.rows())
    return {name: [row.get(name) for row in rows] for name in table.columns if name != "study"}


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
