"""A study as a flat table, under the column names that Optuna uses."""

from typing import Any

from atune.journal.state import JournalState, StudyState
from atune.model.clock import to_datetime


def trial_columns(state: JournalState, study: StudyState) -> dict[str, list[Any]]:
    """Each column's cells, by trial number. A cell that a trial lacks is None."""
    trials, config = study.trials, study.config
    labels = [f"values_{name}" for name in config.metric_names or range(len(config.directions))]
    if len(labels) == 1:
        labels = [f"value_{config.metric_names[0]}" if config.metric_names else "value"]
    columns: dict[str, list[Any]] = {
        "number": [trial.number for trial in trials],
        "state": [trial.state.value for trial in trials],
    }
    values = [trial.objective_value() for trial in trials]
    for index, label in enumerate(labels):
        columns[label] = [row[index] if row else None for row in values]
    columns |= _spread("params", [trial.params()[0] for trial in trials])
    columns |= _spread("constraints", [dict(enumerate(t.extras.constraints)) for t in trials])
    columns |= _spread("user_attrs", [trial.extras.user_attrs for trial in trials])
    starts = [_moment(trial.started_micros) for trial in trials]
    ends = [_moment(trial.finished_micros) for trial in trials]
    return columns | {
        "datetime_start": starts,
        "datetime_complete": ends,
        "duration": [
            end and start and end - start for start, end in zip(starts, ends, strict=True)
        ],
        "worker": [state.workers[trial.worker].about.get("name") for trial in trials],
        "retries": [trial.extras.retries for trial in trials],
        "parent_number": [trial.extras.parent for trial in trials],
        "error": [trial.extras.error for trial in trials],
        "set_aside": [trial.extras.set_aside for trial in trials],
    }


def _spread(prefix: str, rows: list[Any]) -> dict[str, list[Any]]:
    keys = sorted({key for row in rows for key in row})
    return {f"{prefix}_{key}": [row.get(key) for row in rows] for key in keys}


def _moment(micros: int | None) -> Any:
    return None if micros is None else to_datetime(micros)
