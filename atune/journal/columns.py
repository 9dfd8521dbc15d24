"""The valued trials of a study as numpy columns, which grow as trials finish."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from atune.journal.caches import Keep, Saved
from atune.journal.comparable import Floats as Floats
from atune.journal.comparable import comparable_losses, comparable_violations, measured
from atune.journal.state import StudyState
from atune.journal.values import decode_distribution, encode_distribution
from atune.model.distributions import CategoricalDistribution, Distribution, Space

_ROWS_AT_ONCE = 256


class _Growing:
    """An array that doubles as it fills."""

    def __init__(self, dtype: type, *row_shape: int) -> None:
        self._adopt(np.empty((16, *row_shape), dtype))
        self.size = 0

    def put(self, start: int, rows: list[Any]) -> None:
        """Write the rows from `start` on. It can be done again if Ctrl-C cut its caller short."""
        end = start + len(rows)
        if end > len(self._data):
            grown = np.empty((2 * end, *self._data.shape[1:]), self._data.dtype)
            grown[: self.size] = self._data[: self.size]
            self._adopt(grown)
        self._data[start:end] = rows
        self.size = end

    def load(self, packed: bytes) -> None:
        """It is copied only when it grows."""
        self._adopt(np.frombuffer(packed, self._data.dtype).reshape(-1, *self._data.shape[1:]))
        self.size = len(self._data)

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
        # As they were measured, which no later trial changes.
        self.losses = _Growing(np.float64, len(study.config.signs))
        self.steps, self.violations = _Growing(np.float64), _Growing(np.float64)
        # Each distinct set of names has an id, in the order of first appearance.
        self.name_sets: dict[frozenset[str], int] = {}
        self.name_set_ids = _Growing(np.int64)
        self.first_rows: dict[int, int] = {}
        # A name's column, and a distribution of the kind or the choices that it was made for.
        self._params: dict[str, tuple[Distribution, _Growing]] = {}
        study.caches.resume("columns", self._load, self._save)

    def _save(self, view: object, keep: Keep) -> Any:
        count = self._rows_before(self.seen)
        own = [keep(column.frozen[:count]) for column in self._own_columns()]
        sets = [[[*names], self.first_rows[at]] for names, at in self.name_sets.items()]
        params = [
            [name, encode_distribution(each), keep(column.frozen[: min(column.size, count)])]
            for name, (each, column) in list(self._params.items())
        ]
        return self.seen, own, sets, params

    def _load(self, saved: Saved) -> None:
        self.seen, own, sets, params = saved.content
        for column, index in zip(self._own_columns(), own, strict=True):
            column.load(saved.arrays[index])
        for at, (names, first_row) in enumerate(sets):
            self.name_sets[frozenset(names)], self.first_rows[at] = at, first_row
        for name, distribution, index in params:
            self._column(name, decode_distribution(distribution)).load(saved.arrays[index])

    def _own_columns(self) -> list[_Growing]:
        measures = [self.losses, self.steps, self.violations]
        return [self.positions, self.numbers, self.name_set_ids, *measures]

    def rows_among(self, finished: int) -> int:
        """How many of the first `finished` trials to finish have a row."""
        if finished > self.seen:
            self._catch_up(finished)
        return self._rows_before(finished)

    def params(self, space: Space, count: int) -> list[Floats]:
        """A column for each name. A new row is read once for all of them."""
        columns = {name: self._column(name, each) for name, each in space.items()}
        first = min((column.size for column in columns.values()), default=count)
        for start in range(first, count, _ROWS_AT_ONCE):
            numbers = self.numbers.frozen[start : min(start + _ROWS_AT_ONCE, count)].tolist()
            rows = [self.study.trials[number].params() for number in numbers]
            for name, column in columns.items():
                if missing := rows[column.size - start :]:
                    column.put(column.size, [as_number(name, space[name], *r) for r in missing])
        return [column.frozen[:count] for column in columns.values()]

    def _column(self, name: str, distribution: Distribution) -> _Growing:
        made_for, column = self._params.get(name, (distribution, None))
        is_alike = made_for.kind == distribution.kind != "categorical" or made_for == distribution
        if column is None or not is_alike:
            column = _Growing(np.float64)
            self._params[name] = distribution, column
        return column

    def _rows_before(self, finished: int) -> int:
        return int(self.positions.frozen[: self.positions.size].searchsorted(finished))

    def _catch_up(self, finished: int) -> None:
        study, sets = self.study, self.name_sets
        trials = [(at, study.trials[study.finished[at]]) for at in range(self.seen, finished)]
        rows = [(at, trial, result) for at, trial in trials if (result := measured(study, trial))]
        if rows:
            start = self._rows_before(self.seen)
            ids = [sets.setdefault(frozenset(trial.space()), len(sets)) for _, trial, _ in rows]
            self.name_set_ids.put(start, ids)
            for row, each in enumerate(ids, start):
                self.first_rows.setdefault(each, row)
            self.numbers.put(start, [trial.number for _, trial, _ in rows])
            self.losses.put(start, [result.losses for _, _, result in rows])
            self.steps.put(start, [result.step for _, _, result in rows])
            self.violations.put(start, [result.violation for _, _, result in rows])
            self.positions.put(start, [at for at, _, _ in rows])
        self.seen = finished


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
    view adds rows, and may change a pruned trial's losses or an unmeasured violation.
    """

    def __init__(
        self, table: _Table, count: int, kept: NDArray[np.intp] | None, has_constraints: bool
    ) -> None:
        """Of the table's first `count` rows, those that are `kept`, or all."""
        self._table, self._count, self._has_constraints = table, count, has_constraints
        self._kept = slice(None) if kept is None else kept
        self.numbers: NDArray[np.int64] = self._rows(table.numbers)

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, rows: NDArray[np.intp]) -> "Columns":
        """Some rows, as if they were all: pruned trials are ranked among these alone."""
        kept = rows if isinstance(self._kept, slice) else self._kept[rows]
        return Columns(self._table, self._count, kept, self._has_constraints)

    @cached_property
    def losses(self) -> Floats:
        """Shaped (trials, objectives) and signed so that lower is better. May hold NaN and inf.

        A pruned trial has the final loss that matches how it stood at its own step.
        """
        study, measured = self._table.study, self.measured_losses
        return _read_only(comparable_losses(study, self.numbers, self.steps, measured))

    @property
    def measured_losses(self) -> Floats:
        """As they were recorded, so only those of one step can be compared."""
        return self._rows(self._table.losses)

    @property
    def steps(self) -> Floats:
        """Where each was measured: inf if complete, and -1 if pruned with no report."""
        return self._rows(self._table.steps)

    @cached_property
    def violations(self) -> Floats:
        """The sum of the positive constraint values: 0 if feasible, and inf if not measured."""
        recorded = self._rows(self._table.violations)
        return _read_only(comparable_violations(recorded, self._has_constraints))

    def param(self, name: str, distribution: Distribution) -> Floats:
        """Each trial's value, or NaN where it has none. A number may lie outside the range."""
        return self.params({name: distribution})[0]

    def params(self, space: Space) -> list[Floats]:
        """`param` for each name, which is quicker than one by one."""
        return [column[self._kept] for column in self._table.params(space, self._count)]

    @cached_property
    def name_sets(self) -> Sequence[frozenset[str]]:
        """Each distinct set of parameter names that a trial used."""
        sets = list(self._table.name_sets)
        if isinstance(self._kept, slice):
            return [sets[at] for at, row in self._table.first_rows.items() if row < self._count]
        present = np.bincount(self._rows(self._table.name_set_ids)).nonzero()[0]
        return [sets[index] for index in present.tolist()]

    def latest_distribution(self, name: str) -> Distribution:
        """What the last trial to use `name`, which is in one of the name sets, drew it from."""
        holders = [index for names, index in self._table.name_sets.items() if name in names]
        numbers = self.numbers[np.isin(self._rows(self._table.name_set_ids), holders)]
        return self._table.study.trials[int(numbers[-1])].space()[name]

    def _rows(self, column: _Growing) -> NDArray[Any]:
        return column.frozen[: self._count][self._kept]


def _read_only(array: Floats) -> Floats:
    array.flags.writeable = False
    return array


def columns_at(
    study: StudyState, finished: int, set_aside: Mapping[int, int], has_constraints: bool
) -> Columns:
    table = study.caches.get(_Table) or study.caches.put(_Table(study))
    count, kept = table.rows_among(finished), None
    if set_aside:
        kept = np.flatnonzero(~np.isin(table.numbers.frozen[:count], list(set_aside)))
    return Columns(table, count, kept, has_constraints)
