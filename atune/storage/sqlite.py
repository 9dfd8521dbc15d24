"""A journal in a SQLite database, for one host: a row for each line, and the same fold.

The database keeps SQLite's rollback journal, not a write-ahead log. So it is one file at rest,
which can be copied or read from a read-only folder, and nothing is open between transactions.
"""

import errno
import logging
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any
from urllib.parse import quote

from atune.host.identity import describe_process
from atune.journal.header import header_line
from atune.model.errors import JournalChanged, JournalNotFound, NotAJournal, StorageError
from atune.model.printable import printable
from atune.storage import files
from atune.storage.file import file_status
from atune.storage.mounts import mount_of
from atune.storage.probes import REAL_PROBES
from atune.storage.protocol import Chunk, KnownHosts
from atune.storage.signatures import APPLICATION_ID, DATABASE_MUTEX
from atune.storage.waiting import FIRST_NOTICE_SECONDS

# `start` is the offset that the line would have in a file, and `text` lacks its newline.
_TABLE = "CREATE TABLE lines (start INTEGER PRIMARY KEY, text TEXT NOT NULL)"
_ROWS = "SELECT start, CAST(text AS BLOB) FROM lines"
_OUR_ID = int.from_bytes(APPLICATION_ID)
_BATCH_BYTES = 2**20
_ERRNOS = {sqlite3.SQLITE_FULL: errno.ENOSPC, sqlite3.SQLITE_IOERR: errno.EIO}


class SqliteStorage:
    """Threads and processes of one host can share it. Every commit is synced."""

    probes = REAL_PROBES

    def __init__(self, path: str | os.PathLike[str], *, retry_seconds: float = 30.0) -> None:
        self.name = os.path.realpath(os.path.expanduser(path))
        self.path: str | None = self.name
        self.retry_seconds = retry_seconds

    def __repr__(self) -> str:
        return f"SqliteStorage({self.name!r})"

    def create(self) -> None:
        check_mount(self.name)
        try:
            if not os.path.exists(self.name):
                files.publish(self.name, b"")
            with _transaction(self.name, write=False) as database:
                if not _is_empty(database):
                    return
            fill(self.name, [header_line(os.urandom(16).hex(), "kernel")])
        except StorageError:
            raise
        except FileNotFoundError:
            folder = os.path.dirname(self.name)
            raise JournalNotFound(f"cannot create {self.name}: no folder {folder}") from None
        except OSError as error:
            raise StorageError(f"cannot create {self.name}: {error.strerror}") from None

    def connect(self, known_hosts: KnownHosts = tuple) -> "_Connection":
        inode = file_status(self.name).st_ino
        check_mount(self.name)
        with _transaction(self.name, write=False) as database:
            if _is_empty(database):
                raise NotAJournal(f"{self.name} is not an atune journal: it is empty")
            if database.execute("PRAGMA application_id").fetchone() != (_OUR_ID,):
                raise NotAJournal(
                    f"{self.name} is another program's SQLite database. "
                    "If Optuna's, run: atune import FILE -o NEW.jsonl"
                )
            _check_stored(database, self.name)
        return _Connection(self.name, inode)

    def identify_worker(self) -> dict[str, Any]:
        return describe_process()


class _Connection:
    def __init__(self, path: str, inode: int) -> None:
        self._path, self._inode = path, inode
        self._held = ExitStack()

    def read(self, offset: int, limit: int, careful: bool) -> Chunk:
        self._check_in_place()
        with _transaction(self._path, write=False) as database:
            return Chunk(_read(database, offset, limit), settled=True)

    def lock(self, offset: int, limit: int) -> bytes:
        self._check_in_place()
        self._database = self._held.enter_context(_transaction(self._path, write=True))
        with _as_our_errors(self._path):
            return _read(self._database, offset, limit)

    def write(self, offset: int, data: bytes, sync: bool) -> None:
        with self._held:
            database = self._database
            start, text = database.execute(f"{_ROWS} ORDER BY start DESC LIMIT 1").fetchone()
            # A commit that was in doubt is written again, over itself.
            end, present = start + len(text) + 1, _read(database, offset, len(data))
            if present != data:
                if offset != end:
                    raise JournalChanged(f"the rows of {self._path} were changed by hand")
                _insert(database, end, data.split(b"\n")[:-1])
                database.commit()

    def unlock(self) -> None:
        self._held.close()

    def _check_in_place(self) -> None:
        if not os.path.exists(self._path) or os.stat(self._path).st_ino != self._inode:
            raise JournalChanged(f"{self._path} was deleted or replaced while it was in use")


def check_mount(path: str) -> None:
    if (mount := mount_of(path)) and not mount.is_local:
        raise StorageError(
            f"cannot keep a SQLite database at {path}: the {mount.kind} mount {mount.point} is "
            "not a local disk, and over a network SQLite's locks and caches can corrupt the whole "
            "file. Use a .jsonl journal; `atune convert` can convert the database to one"
        )


def fill(path: str, lines: Iterable[bytes]) -> None:
    """Make a journal of an empty file, unless another process is quicker."""
    with _transaction(path, write=True) as database:
        if _is_empty(database):
            database.execute(f"PRAGMA application_id = {_OUR_ID}")
            database.execute(_TABLE)
            _insert(database, 0, lines)
            database.commit()


def batches(path: str) -> Iterator[bytes]:
    """Every row in order, whatever was done to the table. Writers get a turn between batches."""
    mount, last = mount_of(path), -(2**63)
    # From another host a commit under way may look like a crashed one, and must not be undone.
    mode = "ro" if mount and not mount.is_local else "rw"
    while True:
        batch = bytearray()
        with _transaction(path, write=False, mode=mode) as database:
            _check_stored(database, path)
            query = f"{_ROWS} WHERE start > ? ORDER BY start"
            with closing(database.execute(query, [last])) as rows:
                while len(batch) < _BATCH_BYTES and (row := rows.fetchone()):
                    last = row[0]
                    batch += row[1] + b"\n"
        if not batch:
            return
        yield bytes(batch)


def stored_columns(database: sqlite3.Connection, table: str) -> set[str]:
    """Without a view's columns or generated ones, which can make endless rows of a small file."""
    query = (
        "SELECT columns.name FROM sqlite_master AS tables, pragma_table_info(?1) AS columns "
        "WHERE tables.name = ?1 AND tables.rootpage > 0"
    )
    return {name for (name,) in database.execute(query, [table])}


def _check_stored(database: sqlite3.Connection, path: str) -> None:
    if not {"start", "text"} <= stored_columns(database, "lines"):
        raise StorageError(f"cannot use the database {path}: it stores no table of lines")


def _is_empty(database: sqlite3.Connection) -> bool:
    return not database.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]


def _read(database: sqlite3.Connection, offset: int, limit: int) -> bytes:
    first = "SELECT coalesce(max(start), 0) FROM lines WHERE start <= ?"
    query, data = f"{_ROWS} WHERE start >= ({first}) ORDER BY start", bytearray()
    with closing(database.execute(query, [offset])) as rows:
        for start, text in rows:
            data += (text + b"\n")[max(offset - start, 0) :]
            if len(data) >= limit:
                break
    return bytes(data[:limit])


def _insert(database: sqlite3.Connection, start: int, lines: Iterable[bytes]) -> None:
    for line in lines:
        # A sealed fragment from a file may hold any bytes, and is then kept as a blob.
        text = line.decode(errors="replace")
        is_text = "\0" not in text and text.encode() == line
        database.execute("INSERT INTO lines VALUES (?, ?)", [start, text if is_text else line])
        start += len(line) + 1


@contextmanager
def _transaction(path: str, write: bool, mode: str = "rw") -> Iterator[sqlite3.Connection]:
    """Wait for the database's lock. What is not committed by the end is rolled back."""
    uri = f"file:{quote(os.fsencode(path))}?mode={mode}"
    began, notice_seconds = time.monotonic(), FIRST_NOTICE_SECONDS
    while True:
        with (
            DATABASE_MUTEX,
            _as_our_errors(path),
            closing(sqlite3.connect(uri, timeout=0, isolation_level=None, uri=True)) as database,
        ):
            if _begin(database, write):
                yield database
                return
        if (waited := time.monotonic() - began) > notice_seconds:
            notice_seconds = min(4 * notice_seconds, notice_seconds + 600)
            logging.getLogger("atune").warning(
                "waiting %.0f s for another process to end its transaction on %s",
                waited,
                printable(path),
            )
        # SQLite has no queue, so each waiter has its own rhythm.
        time.sleep(min(0.002 + waited / 100, 0.1) * (0.5 + os.urandom(1)[0] / 256))


def _begin(database: sqlite3.Connection, write: bool) -> bool:
    try:
        # FULL would not sync the removal of the rollback journal, which is what commits.
        database.execute("PRAGMA synchronous = EXTRA")
        database.execute("PRAGMA fullfsync = ON")  # Only macOS needs it, and others ignore it.
        database.execute("BEGIN EXCLUSIVE" if write else "BEGIN")
        _is_empty(database)  # A reader gets its lock with its first read.
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
            raise
        return False
    return True


@contextmanager
def _as_our_errors(path: str) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_NOTADB:
            raise NotAJournal(f"{path} is not a SQLite database") from None
        if code in _ERRNOS:
            raise OSError(_ERRNOS[code], str(error)) from error
        raise StorageError(f"cannot use the database {path}: {error}") from error
