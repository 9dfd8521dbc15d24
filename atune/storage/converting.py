"""Copy a journal between a file and a database. Its lines stay as they are, and so its chain."""

import io
import os
from collections.abc import Iterator
from typing import NamedTuple

from atune.journal.fold import fold_commits
from atune.journal.lines import Head
from atune.journal.recovery import Void
from atune.journal.state import JournalState
from atune.storage import sqlite
from atune.storage.creating import free_path, publish_journal, publishing
from atune.storage.cursor import CHUNK_BYTES, Cursor, collector_paused
from atune.storage.kinds import is_named_as_database
from atune.storage.protocol import Readable
from atune.storage.sources import open_source


class Conversion(NamedTuple):
    path: str
    head: Head
    # What came after the last whole commit, and was left out.
    torn: Void | None


def convert(path: str | os.PathLike[str], out: str | os.PathLike[str]) -> Conversion:
    """Check `path`, and copy it to `out`, whose name says which kind it is to be."""
    target = new_journal_path(out)
    with open_source(path) as (source, name):
        cursor = _checked(source, name)
        lines = _lines(source, cursor.head.offset)
        with publishing(target, name) as draft:
            if is_named_as_database(target):
                sqlite.fill(draft, lines)
            else:
                with open(draft, "wb") as file:
                    file.writelines(line + b"\n" for line in lines)
    return Conversion(target, cursor.head, cursor.void)


def new_journal_path(out: str | os.PathLike[str]) -> str:
    """`out` in full, if a journal of the kind that its name says can be made there."""
    target = free_path(out)
    if is_named_as_database(target):
        sqlite.check_mount(os.path.realpath(target))
    return target


def save_journal(target: str, content: bytearray, original: str) -> None:
    """Publish whole lines as a database or as a file, as the name `target` says."""
    if is_named_as_database(target):
        with publishing(target, original) as draft:
            sqlite.fill(draft, (line[:-1] for line in io.BytesIO(content)))
    else:
        publish_journal(target, content, original)


def _checked(source: Readable, name: str) -> Cursor:
    cursor = Cursor(source, name)
    state = JournalState(cursor.header)
    with collector_paused():
        fold_commits(state, cursor.commits(careful=True, merge=True), name)
    return cursor


def _lines(source: Readable, size: int) -> Iterator[bytes]:
    rest = b""
    for offset in range(0, size, CHUNK_BYTES):
        chunk = source.read(offset, min(CHUNK_BYTES, size - offset), careful=True)
        *whole, rest = (rest + chunk.data).split(b"\n")
        yield from whole
    yield rest
