"""Copy a journal between a file and a database. Its lines stay as they are, and so its chain."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from atune.journal.fold import fold_commit
from atune.journal.lines import Head
from atune.journal.recovery import Void
from atune.journal.state import JournalState
from atune.model.errors import Damage, StorageError, UsageError
from atune.storage import files, sqlite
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
    target = os.path.abspath(os.path.expanduser(out))
    taken = UsageError(f"{target} exists, and a conversion overwrites nothing: choose a new name")
    if os.path.lexists(target):
        raise taken
    if not os.path.isdir(folder := os.path.dirname(target)):
        raise UsageError(f"cannot create {target}: no folder {folder}")
    if is_named_as_database(target):
        sqlite.check_mount(os.path.realpath(target))
    draft = files.beside(target, f"{os.urandom(6).hex()}.tmp")
    with open_source(path) as (source, name):
        cursor = _checked(source, name)
        try:
            _write(draft, _lines(source, cursor.head.offset), is_named_as_database(target), name)
            # Renaming would overwrite, so the name is taken first.
            if not files.publish(target, b""):
                raise taken
            os.replace(draft, target)
            files.sync_folder(folder)
        except OSError as error:
            raise StorageError(f"cannot write {target}: {error.strerror or error}") from None
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft)
    return Conversion(target, cursor.head, cursor.void)


def _checked(source: Readable, name: str) -> Cursor:
    cursor = Cursor(source, name)
    state = JournalState(cursor.header)
    try:
        with collector_paused():
            for commit in cursor.commits(careful=True, merge=True):
                fold_commit(state, commit)
    except Damage as damage:
        damage.source = name
        raise
    return cursor


def _lines(source: Readable, size: int) -> Iterator[bytes]:
    rest = b""
    for offset in range(0, size, CHUNK_BYTES):
        chunk = source.read(offset, min(CHUNK_BYTES, size - offset), careful=True)
        *whole, rest = (rest + chunk.data).split(b"\n")
        yield from whole
    yield rest


def _write(draft: str, lines: Iterator[bytes], as_database: bool, original: str) -> None:
    """The copy is no more open to others than the original is, and its owner can append to it."""
    with open(draft, "xb") as file:
        files.share(file.fileno(), draft, original if os.path.isfile(original) else None)
        with suppress(OSError):  # Not every file system has modes.
            os.chmod(draft, os.stat(draft).st_mode | 0o600)
        if as_database:
            sqlite.fill(draft, lines)
        else:
            file.writelines(line + b"\n" for line in lines)
            file.flush()
            os.fsync(file.fileno())
