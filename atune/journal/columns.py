"""The valued trials of a study as numpy columns, which grow as trials finish."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from atune.journal.state import StudyState
from atune.model.distributions import CategoricalDistribution, Distribution, Space
from atune.model.pareto import violation

Floats = NDArray[np.float64]


class _Growing:
    """An array that doubles as it fills."""

    def __init__(self, dtype: type, *row_shape: int) -> None:
        self._data: NDArray[Any] = np.empty((16, *row_shape), dtype)
        self.size = 0

    def extend(self, rows: list[Any]) -> None:
        end = self.size + len(rows)
        if end > len(self._data):
            self._data = np.resize(self._data, (2 * end, *self._data.shape[1:]))
        self._data[self.size : end] = rows
        self.size = end

    def first(self, count: int) -> NDArray[Any]:
        rows = self._data[:count]
        rows.flags.writeable = False
        return rows


class _Table:
    """Every valued trial so far, in the order of finishing. It only grows."""

    def __init__(self, study: StudyState) -> None:
        self.study, self.seen = study, 0
        self.positions, self.numbers = _Growing(np.int64), _Growing(np.int64)
        self.losses = _Growing(np.float64, len(study.config.signs))
        self.violations = _Growing(np.float64)
        self.params: dict[tuple[str, object], _Growing] = {}

    def catch_up(self, finished: int) -> None:
        study, signs = self.study, self.study.config.signs
        trials = [(at, study.trials[study.finished[at]]) for at in range(self.seen, finished)]
        rows = [(at, trial, values) for at, trial in trials if (values := trial.objective_value())]
        if rows:
            self.positions.extend([at for at, _, _ in rows])
            self.numbers.extend([trial.number for _, trial, _ in rows])
            self.losses.extend([tuple(map(float.__mul__, signs, row[2])) for row in rows])
            self.violations.extend([violation(trial.extras.constraints) for _, trial, _ in rows])
        self.seen = max(self.seen, finished)

    def param(self, name: str, distribution: Distribution, count: int) -> Floats:
        choices = distribution if isinstance(distribution, CategoricalDistribution) else None
        column = self.params.get((name, choices))
        if column is None:
            column = self.params[name, choices] = _Growing(np.float64)
        if column.size < count:
            numbers = self.numbers.first(count)[column.size :].tolist()
            column.extend([self._cell(number, name, distribution) for number in numbers])
        return column.first(count)

    def _cell(self, number: int, name: str, distribution: Distribution) -> float:
        params, space = self.study.trials[number].params()
        if name not in space or space[name].kind != distribution.kind:
            return np.nan
        return as_number(params[name], distribution)


def as_number(value: Any, distribution: Distribution) -> float:
    """A parameter as a column holds it: a choice as its index, or NaN if it is no choice now."""
    if isinstance(distribution, CategoricalDistribution):
        index = distribution.index(value)
        return np.nan if index is None else float(index)
    try:
        return float(value)
    except OverflowError:
        return np.nan


class Columns:
    """One row for each valued trial of a view, in the order of finishing. All are read-only.

    A trial is valued if it is complete, or pruned with a report, and was not set aside. A later
    view only adds rows, unless it has set more trials aside.
    """

    def __init__(self, table: _Table, count: int, set_aside: Mapping[int, int]) -> None:
        self._table, self._count = table, count
        self._kept: slice | NDArray[np.bool_] = slice(None)
        if set_aside:
            self._kept = ~np.isin(table.numbers.first(count), list(set_aside))
        self.numbers: NDArray[np.int64] = table.numbers.first(count)[self._kept]
        # Shaped (trials, objectives) and signed so that lower is better. May hold NaN and inf.
        self.losses: Floats = table.losses.first(count)[self._kept]
        # The sum of the positive constraint values: 0 for a feasible trial.
        self.violations: Floats = table.violations.first(count)[self._kept]

    def __len__(self) -> int:
        return len(self.numbers)

    def param(self, name: str, distribution: Distribution) -> Floats:
        """Each trial's value, or NaN where it has none. A number may lie outside the range."""
        return self._table.param(name, distribution, self._count)[self._kept]

    def space(self, row: int) -> Space:
        """What the trial in `row` drew its parameters from."""
        return self._table.study.trials[int(self.numbers[row])].space()


def columns_at(study: StudyState, finished: int, set_aside: Mapping[int, int]) -> Columns:
    table: _Table = study.caches.get("columns") or study.caches.setdefault("columns", _Table(study))
    table.catch_up(finished)
    count = int(table.positions.first(table.positions.size).searchsorted(finished))
    return Columns(table, count, set_aside)
