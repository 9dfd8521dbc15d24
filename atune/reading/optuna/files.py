"""Read an Optuna or Rustuna file of either kind, without Optuna."""

import io
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from datetime import tzinfo
from functools import partial
from hashlib import sha256
from typing import IO, Any

from atune.journal.lines import MAX_LINE_BYTES
from atune.model.errors import NotAJournal, StorageError
from atune.reading.optuna.calls import Call, Reading
from atune.reading.optuna.database import read_database
from atune.reading.optuna.lines import Gap, entries_of
from atune.reading.optuna.numbering import number_entries
from atune.storage.cursor import CHUNK_BYTES
from atune.storage.protocol import Readable
from atune.storage.signatures import SQLITE_MAGIC, start_of

_RUSTUNA_WORKER = re.compile(r"-ThreadId\(\d+\)$")
_MAX_GAPS = 100_000

_LIMITS = [
    "it has no checksums, so an edited value, or a removed, repeated or moved line, reads as sound",
    "it names no host, process or job, seldom gives a reason for a failure, and records no seed, "
    "sampler or pruner, so no decision can be derived again",
    "a trial that it shows as running may have died with its worker",
]
_JOURNAL_LIMITS = [
    *_LIMITS,
    "only starts and ends of trials have times: every other event is shown at the last one before",
    "a worker is a storage object and a thread, which forked processes share",
]
_DATABASE_LIMITS = [
    "it has no checksums, so an edited or removed row reads as sound",
    *_LIMITS[1:],
    "it holds final rows only: no order of events, no workers and no deleted studies",
]


def read_optuna(
    source: Readable, name: str, zone: tzinfo | None, guess_zone: bool = False
) -> tuple[Reading, Callable[[], str]]:
    """What the file says, and a call that gives the SHA-256 of its unpacked bytes."""
    raw = _Digesting(source)
    stream = io.BufferedReader(raw, CHUNK_BYTES)
    if stream.peek(len(SQLITE_MAGIC)).startswith(SQLITE_MAGIC):
        reading = Reading("Optuna database", zone, limits=list(_DATABASE_LIMITS))
        # The name may be that of a pipe or a packed copy.
        if os.path.isabs(name) and start_of(name).startswith(SQLITE_MAGIC):
            # A database in use must be read in place, under its own locks and with its log.
            read_database(name, name, reading, guess_zone)
        else:
            with tempfile.NamedTemporaryFile() as copy:
                shutil.copyfileobj(stream, copy)
                copy.flush()
                read_database(copy.name, name, reading, guess_zone)
        return reading, raw.sha256
    reading = journal_reading(zone)
    number_entries(list(_limited(entries_of(_lines(stream, name), reading), name)), reading)
    if not reading.calls and reading.skipped:
        line, why = reading.skipped[0]
        raise NotAJournal(
            f"{name} looks like an Optuna journal, but no line of it can be used. It must have "
            f"one whole JSON object a line, and no formatter's layout. Line {line}: {why}"
        )
    name_the_tuner(reading)
    return reading, raw.sha256


def journal_reading(zone: tzinfo | None) -> Reading:
    return Reading("Optuna journal", zone, limits=list(_JOURNAL_LIMITS))


def name_the_tuner(reading: Reading) -> None:
    if reading.calls and _RUSTUNA_WORKER.search(reading.calls[0].worker or ""):
        reading.kind = "Rustuna journal"


def _lines(stream: IO[bytes], name: str) -> Iterator[bytes]:
    for number, line in enumerate(iter(partial(stream.readline, MAX_LINE_BYTES + 1), b""), 1):
        if len(line) > MAX_LINE_BYTES:
            raise StorageError(
                f"cannot read line {number} of {name}: it is longer than {MAX_LINE_BYTES:,} bytes"
            )
        yield line


def _limited(entries: Iterable[Call | Gap], name: str) -> Iterator[Call | Gap]:
    gaps = 0
    for entry in entries:
        gaps += isinstance(entry, Gap)
        if gaps > _MAX_GAPS:
            raise StorageError(
                f"cannot read {name}: by line {entry.line} it is past the limit of "
                f"{_MAX_GAPS:,} lines, or parts of lines, that are not Optuna operations"
            )
        yield entry


class _Digesting(io.RawIOBase):
    def __init__(self, source: Readable) -> None:
        self._source, self._offset, self._ended = source, 0, False
        self._digest = sha256()

    def sha256(self) -> str:
        while self.read(CHUNK_BYTES):
            pass
        return self._digest.hexdigest()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        # Once the end was seen it stays the end, or a line that is being written would split.
        data = b"" if self._ended else self._source.read(self._offset, len(buffer), False).data
        buffer[: len(data)] = data
        self._offset, self._ended = self._offset + len(data), len(data) < len(buffer)
        self._digest.update(data)
        return len(data)
