"""`export`: a journal's trials or learning curves, as CSV or Parquet."""

import codecs
import csv
import json
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice
from typing import Any, BinaryIO

from atune.audit.progress import JournalPath
from atune.audit.replaying import replay
from atune.audit.writing import output
from atune.model.errors import Damage, UsageError
from atune.model.extras import import_extra
from atune.model.printable import printable
from atune.study.table import Table, report_table, trial_table

TABLES = {"trials": trial_table, "reports": report_table}
FORMATS = ("csv", "parquet")

# What a spreadsheet would run: in East Asian locales, after the full-width signs too. An
# apostrophe is here as well, so that ours can always be taken off.
_FORMULA = re.compile(r"[\t\r']|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_CELLS_IN_A_ROW_GROUP = 500_000


@dataclass(frozen=True)
class Export:
    rows: int
    columns: list[str]
    # If set, the table is of the sound part before it.
    damage: Damage | None


def export(
    path: JournalPath,
    out: JournalPath,
    study: str | None = None,
    *,
    table: str = "trials",
    format: str | None = None,
    partial: bool = False,
) -> Export:
    """Write the "trials" or the "reports" of every study, or of the one named.

    `out` is "-" for standard output. Without `format`, its ending chooses "csv" or "parquet".
    Damage is raised, unless `partial` asks for the sound part before it.
    """
    format = format or ("csv" if out == "-" else os.path.splitext(out)[1][1:].lower())
    if format not in FORMATS:
        raise UsageError("the output's name must end in .csv or .parquet, unless a format is given")
    if table not in TABLES:
        raise UsageError(f"there is no table {table!r}; the tables are {', '.join(TABLES)}")
    write = _write_csv if format == "csv" else _parquet_writer()
    with output(out, path) as stream:
        if format == "parquet" and stream.isatty():
            raise UsageError("Parquet is not for a terminal: name a file")
        replayed = replay(path, partial=partial)
        made = TABLES[table](replayed.state, replayed.chosen(study))
        return Export(write(made, stream), list(made.columns), replayed.damage)


def _write_csv(table: Table, stream: BinaryIO) -> int:
    writer, on_terminal = csv.writer(codecs.getwriter("utf-8")(stream)), stream.isatty()

    def write(cells: Iterable[str]) -> None:
        writer.writerow(map(printable, cells) if on_terminal else cells)

    write(map(_csv_cell, table.columns))
    count = 0
    for row in table.rows():
        write(_csv_cell(row[name]) if name in row else "" for name in table.columns)
        count += 1
    return count


def _csv_cell(value: Any) -> str:
    match value:
        case str():
            return f"'{value}" if _FORMULA.match(value) else value
        case datetime():
            return value.isoformat(timespec="microseconds")
        case timedelta():
            return repr(value.total_seconds())
        case list() | tuple() | dict():
            return _json(value)
    return repr(value)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _parquet_writer() -> Callable[[Table, BinaryIO], int]:
    """A missing extra shows now, before a long read."""
    arrow, parquet = import_extra("pyarrow", "pandas"), import_extra("pyarrow.parquet", "pandas")
    types = {
        bool: arrow.bool_(),
        int: arrow.int64(),
        float: arrow.float64(),
        str: arrow.string(),
        datetime: arrow.timestamp("us", "UTC"),
        timedelta: arrow.duration("us"),
    }

    def write(table: Table, stream: BinaryIO) -> int:
        kinds = _column_kinds(table)
        schema = arrow.schema(
            arrow.field(name, types[kind or str], metadata=None if kind else {"encoding": "json"})
            for name, kind in kinds.items()
        )
        rows, count = table.rows(), 0
        with parquet.ParquetWriter(stream, schema) as writer:
            while group := list(islice(rows, 1 + _CELLS_IN_A_ROW_GROUP // len(kinds))):
                columns = [
                    [row.get(name) for row in group]
                    if kind
                    else [_json(row[name]) if name in row else None for row in group]
                    for name, kind in kinds.items()
                ]
                writer.write_table(arrow.table(columns, schema=schema))
                count += len(group)
        return count

    return write


def _column_kinds(table: Table) -> dict[str, type | None]:
    """The one type that holds each column without loss, or None where it takes JSON text."""
    cells: dict[str, list[Any]] = {
        name: [] for name, kind in table.columns.items() if kind in (None, int)
    }
    for row in table.rows():
        for name in row.keys() & cells.keys():
            if row[name] is not None:
                cells[name].append(row[name])
    return {
        name: _common_kind(cells[name]) if cells.get(name) else kind or str
        for name, kind in table.columns.items()
    }


def _common_kind(cells: list[Any]) -> type | None:
    kinds, integers = set(map(type, cells)), {cell for cell in cells if type(cell) is int}
    if kinds == {int, float}:
        # To some libraries 1 and 1.0 are different settings, so they must not become one.
        clash = any(type(cell) is float and cell in integers for cell in cells)
        return None if clash or max(map(abs, integers)) > 2**53 else float
    if kinds == {int}:
        return int if all(-(2**63) <= cell < 2**63 for cell in integers) else None
    return kinds.pop() if kinds in ({bool}, {float}, {str}) else None
