"""`export`: a journal's trials or learning curves, as CSV or Parquet."""

import json
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice
from typing import Any, BinaryIO

from atune.audit.writing import output
from atune.model.errors import Damage, UsageError
from atune.model.extras import import_extra
from atune.model.printable import printable
from atune.reading.opening import JournalPath
from atune.reading.replaying import replay
from atune.reading.tables import Table, column_types, report_table, trial_table

TABLES = {"trials": trial_table, "reports": report_table}
FORMATS = ("csv", "parquet")

# What begins a formula: in East Asian locales, the full-width signs too.
_SIGN = r"[=+\-@\uff1d\uff0b\uff0d\uff20]"
# Where a spreadsheet that does not split at commas begins a cell. It heeds a quote only at the
# start of its own cell, so ours do not hold the text together. U+061B is the Arabic semicolon.
_BREAKS = r";\u061b\t\r\n"
# The places that get an apostrophe. So does an apostrophe there, so that ours can be taken off.
_FORMULA = re.compile(
    rf"^(?=[\t\r']|[\s\0]*{_SIGN})"
    rf"|(?<=[{_BREAKS}])(?='|(?:[\0\"]|[^\S{_BREAKS}])*{_SIGN})"
)
_NEEDS_QUOTES = re.compile(rf'[,"{_BREAKS}]')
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
            raise UsageError("Parquet cannot be printed to a terminal: give an output file")
        replayed = replay(path, partial=partial)
        made = TABLES[table](replayed.state, replayed.chosen(study))
        return Export(write(made, stream), list(made.columns), replayed.damage)


def _write_csv(table: Table, stream: BinaryIO) -> int:
    on_terminal = stream.isatty()

    def write(cells: Iterable[str]) -> None:
        shown = map(printable, cells) if on_terminal else cells
        stream.write(f"{','.join(map(_quoted, shown))}\r\n".encode())

    write(map(_csv_cell, table.columns))
    count = 0
    for row in table.rows():
        write(_csv_cell(row[name]) if name in row else "" for name in table.columns)
        count += 1
    return count


def _quoted(cell: str) -> str:
    """The csv module quotes for one separator, and some spreadsheets split at several."""
    return '"' + cell.replace('"', '""') + '"' if _NEEDS_QUOTES.search(cell) else cell


def _csv_cell(value: Any) -> str:
    match value:
        case str():
            return _FORMULA.sub("'", value)
        case datetime():
            return value.isoformat(timespec="microseconds")
        case timedelta():
            return repr(value.total_seconds())
        case list() | tuple() | dict():
            return _csv_cell(_json(value))
    return repr(value)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _parquet_writer() -> Callable[[Table, BinaryIO], int]:
    """A missing extra shows now, before a long read."""
    arrow, parquet = import_extra("pyarrow", "pandas"), import_extra("pyarrow.parquet", "pandas")
    pandas = import_extra("pandas", "pandas")
    types = {
        bool: arrow.bool_(),
        int: arrow.int64(),
        float: arrow.float64(),
        str: arrow.string(),
        datetime: arrow.timestamp("us", "UTC"),
        timedelta: arrow.duration("us"),
    }

    def write(table: Table, stream: BinaryIO) -> int:
        found = column_types(table)
        kinds = {name: kind for name, (kind, _) in found.items()}
        schema = arrow.schema(
            arrow.field(name, types[kind or str], metadata=None if kind else {"encoding": "json"})
            for name, kind in kinds.items()
        )
        # Without this note, pandas reads integers with a gap as floats.
        gapped = {name: pandas.Series(dtype=dtype) for name, (_, dtype) in found.items() if dtype}
        noted = arrow.Schema.from_pandas(pandas.DataFrame(gapped), preserve_index=False)
        schema = schema.with_metadata(noted.metadata)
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
