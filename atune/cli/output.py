"""Printing: JSON, single values, and tables that fit a terminal and stay plain in a pipe."""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, chain, islice
from typing import Any, TextIO

import click

from atune.journal.words import rounded, show_numbers
from atune.model.printable import printable
from atune.reading.study_json import json_pieces

_GAP = "  "
# Rows are printed as they come, so widths are taken from this many.
_MEASURED_ROWS = 2000
# Wide enough for any rounded float: a cut exponent would mislead.
_NARROWEST_CUT = 13

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
study_option = click.option(
    "--study", "name", metavar="NAME", help="The study to use, if the journal has several."
)
journal_argument = click.argument("journal", type=click.Path(allow_dash=True, readable=False))
# For a command that cannot read standard input.
journal_file_argument = click.argument("journal", type=click.Path(readable=False))


@contextmanager
def until_closed(stream: TextIO) -> Iterator[None]:
    """A reader that leaves, as `head` does, ends this printing. The command and its status stay."""
    try:
        yield
        stream.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def warn(message: str) -> None:
    with until_closed(sys.stderr):
        click.echo(f"atune: {printable(message)}", err=True)


def say(line: str = "") -> None:
    sys.stdout.write(printable(line) + "\n")


@contextmanager
def results_apart() -> Iterator[None]:
    """Whatever the user's code prints goes to standard error, and leaves the output to results."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def print_json(value: Any) -> None:
    sys.stdout.writelines(chain(json_pieces(value), ["\n"]))


def show(value: Any) -> str:
    """A value as a table shows it."""
    return rounded(value) if isinstance(value, float) else str(value)


def cited(lines: Sequence[int | None]) -> str:
    """What to put after a statement, to say which lines of the journal it rests on."""
    known = {line for line in lines if line is not None}
    return f" [{'lines' if len(known) > 1 else 'line'} {show_numbers(known, 8)}]" if known else ""


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], keep: int = 1) -> None:
    """On a terminal, cut wide cells, then drop columns from the right, all but the first `keep`."""
    lines = ([printable(cell) for cell in row] for row in chain([header], rows))
    measured = list(islice(lines, _MEASURED_ROWS))
    widths = [max(map(_width, column)) for column in zip(*measured, strict=True)]
    if sys.stdout.isatty():
        _print_fitted([*measured, *lines], widths, keep)
        return
    for cells in chain(measured, lines):  # rich would hold every row, and take far longer.
        padded = (c + " " * (width - _width(c)) for c, width in zip(cells, widths, strict=True))
        sys.stdout.write(_GAP.join(padded).rstrip() + "\n")


def _print_fitted(lines: list[list[str]], widths: list[int], keep: int) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    room, height = shutil.get_terminal_size()
    # The last column's gap is left spare, since rich shares the room out with the padding in it.
    ends = accumulate(min(width, _NARROWEST_CUT) + len(_GAP) for width in widths)
    count = max(keep, sum(end <= room for end in ends))
    header, *rows = ([Text(cell, no_wrap=True) for cell in line[:count]] for line in lines)
    table = Table(*map(Column, header), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    Console(width=room, height=height).print(table)
    if hidden := len(widths) - count:
        say(f"({hidden} more columns; pipe the output to see all)")


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
