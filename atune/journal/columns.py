"""The valued trials of a study as numpy columns, which grow as trials finish."""

from collections.abc import Mapping, Sequence
from functools import cached_property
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
        self._adopt(np.empty((16, *row_shape), dtype))
        self.size = 0

    def put(self, start: int, rows: list[Any]) -> None:
        """Write the rows from `start` on. It can be done again if Ctrl-C cut its caller short."""
        end = start + len(rows)
        if end > len(self._data):
            self._adopt(np.resize(self._data, (2 * end, *self._data.shape[1:])))
        self._data[start:end] = rows
        self.size = end

    def _adopt(self, data: NDArray[Any]) -> None:
        frozen = data.view()
        frozen.flags.writeable = False
        self.frozen, self._data = frozen, data


class _Table:
    """Every valued trial so far, in the order of finishing. It only grows."""

    def __init__(self, study: StudyState) -> None:
        self.study, self.seen = study, 0
        # Each row's place among all finished trials.
        self.positions, self.numbers = _Growing(np.int64), _Growing(np.int64)
        self.losses = _Growing(np.float64, len(study.config.signs))
        self.violations = _Growing(np.float64)
        # Each distinct set of names has an id, in the order of first appearance.
        self.name_sets: dict[frozenset[str], int] = {}
        self.name_set_ids = _Growing(np.int64)
        # A name's column, and the kind or the choices that it was made for.
        self._params: dict[str, tuple[object, _Growing]] = {}
        self._last_read: tuple[int, Mapping[str, Any], Space] = (-1, {}, {})

    def rows_among(self, finished: int) -> int:
        """How many of the first `finished` trials to finish have a row."""
        if finished > self.seen:
            self._catch_up(finished)
        return self._rows_before(finished)

    def param(self, name: str, distribution: Distribution, count: int) -> Floats:
        key = distribution if distribution.kind == "categorical" else distribution.kind
        made_for, column = self._params.get(name, (None, None))
        if column is None or made_for != key:
            column = _Growing(np.float64)
            self._params[name] = key, column
        if column.size < count:
            numbers = self.numbers.frozen[column.size : count].tolist()
            column.put(column.size, [self._cell(n, name, distribution) for n in numbers])
        return column.frozen[:count]

    def _rows_before(self, finished: int) -> int:
        return int(self.positions.frozen[: self.positions.size].searchsorted(finished))

    def _catch_up(self, finished: int) -> None:
        study, signs, sets = self.study, self.study.config.signs, self.name_sets
        trials = [(at, study.trials[study.finished[at]]) for at in range(self.seen, finished)]
        rows = [(at, trial, values) for at, trial in trials if (values := trial.objective_value())]
        if rows:
            start = self._rows_before(self.seen)
            ids = [sets.setdefault(frozenset(trial.space()), len(sets)) for _, trial, _ in rows]
            self.name_set_ids.put(start, ids)
            self.numbers.put(start, [trial.number for _, trial, _ in rows])
            self.losses.put(start, [tuple(map(float.__mul__, signs, row[2])) for row in rows])
            self.violations.put(start, [violation(row[1].extras.constraints) for row in rows])
            self.positions.put(start, [at for at, _, _ in rows])
        self.seen = finished

    def _cell(self, number: int, name: str, distribution: Distribution) -> float:
        if self._last_read[0] != number:  # A new row is read once for each of its columns.
            self._last_read = (number, *self.study.trials[number].params())
        return as_number(name, distribution, *self._last_read[1:])


def as_number(
    name: str, distribution: Distribution, params: Mapping[str, Any], space: Space
) -> float:
    """A trial's parameter as a column for `distribution` holds it: a choice as its index.

    NaN if the trial lacks it, has it as another kind, or made a choice that is none now.
    """
    if name not in space or space[name].kind != distribution.kind:
        return np.nan
    if isinstance(distribution, CategoricalDistribution):
        index = distribution.index(params[name])
        return np.nan if index is None else float(index)
    try:
        return float(params[name])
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
            self._kept = ~np.isin(table.numbers.frozen[:count], list(set_aside))
        self.numbers: NDArray[np.int64] = self._rows(table.numbers)
        # Shaped (trials, objectives) and signed so that lower is better. May hold NaN and inf.
        self.losses: Floats = self._rows(table.losses)
        # The sum of the positive constraint values: 0 for a feasible trial.
        self.violations: Floats = self._rows(table.violations)

    def __len__(self) -> int:
        return len(self.numbers)

    def param(self, name: str, distribution: Distribution) -> Floats:
        """Each trial's value, or NaN where it has none. A number may lie outside the range."""
        return self._table.param(name, distribution, self._count)[self._kept]

    @cached_property
    def name_sets(self) -> Sequence[frozenset[str]]:
        """Each distinct set of parameter names that a trial used."""
        sets = list(self._table.name_sets)
        present = np.bincount(self._rows(self._table.name_set_ids)).nonzero()[0]
        return [sets[index] for index in present.tolist()]

    def latest_distribution(self, name: str) -> Distribution:
        """What the last trial to use `name`, which is in one of the name sets, drew it from."""
        holders = [index for names, index in self._table.name_sets.items() if name in names]
        numbers = self.numbers[np.isin(self._rows(self._table.name_set_ids), holders)]
        return self._table.study.trials[int(numbers[-1])].space()[name]

    def _rows(self, column: _Growing) -> NDArray[Any]:
        return column.frozen[: self._count][self._kept]


def columns_at(study: StudyState, finished: int, set_aside: Mapping[int, int]) -> Columns:
    table: _Table = study.caches.get("columns") or study.caches.setdefault("columns", _Table(study))
    return Columns(table, table.rows_among(finished), set_aside)
