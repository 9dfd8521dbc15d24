"""A journal that is kept folded: read what is new, check a commit against it, and append."""

import errno
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from atune.host.forks import tell_of_forks
from atune.journal.appender import Appender
from atune.journal.commits import records_of
from atune.journal.copies import copy_of
from atune.journal.draft import Draft
from atune.journal.fold import fold_commits
from atune.journal.lines import MAX_COMMIT_BYTES, SUFFIX_BYTES, Head
from atune.journal.records import check_version
from atune.journal.scanner import Scanner
from atune.journal.state import JournalState, StudyState
from atune.journal.study_rules import live_study
from atune.journal.view import StudyView
from atune.model.clock import Clock
from atune.model.errors import AtuneError, JournalChanged, StorageError
from atune.storage.cursor import Cursor, anchor, collector_paused
from atune.storage.protocol import LockLost, Storage
from atune.storage.summary_file import SummaryFiles

T = TypeVar("T")

# A writer that is further behind than this catches up before it takes the lock.
CATCH_UP_BYTES = 2**15
# After a failed sync, the unsynced lines this far back are written again too.
_REWRITTEN_BYTES = 2**18
_PASSING = {errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ESTALE, errno.ENOLCK, errno.ETIMEDOUT}


@dataclass
class _InDoubt:
    """A write that failed, and so may or may not be in the file."""

    offset: int
    data: bytes
    result: Any


class _Behind(Exception):
    """There is too much to read under the lock."""


class _NeedsHistory(Exception):
    """A commit has reached for a trial that the summary left out."""

    def __init__(self, read_more: Callable[[], None]) -> None:
        self.read_more = read_more


class LiveJournal:
    """The fold's state and its mutex, which others reach only by a read or a `commit`."""

    def __init__(self, storage: Storage, clock: Clock, like: "LiveJournal | None" = None) -> None:
        """`like` has folded all of the same file, whose lines up to its head are still sound."""
        self.storage, self.clock = storage, clock
        self._mutex = threading.RLock()
        # The thread that is changing the state. If one is cut short, the state is folded again.
        self._busy: int | None = None
        self._doubt: _InDoubt | None = None
        # Whether the file may hold a commit of ours that `state` lacks.
        self.in_doubt = False
        # Where our last synced write ended, and the seqs of lines that we read and that vanished.
        self._synced_offset = 0
        self._vanished: set[int] = set()
        self._holding_lock = False
        self._summary, self.is_from_summary = SummaryFiles(storage.path), False
        self._connection = self._patiently(lambda: storage.connect(self._known_hosts), "read")
        if not (like and self._start_from(like)):
            self._patiently(partial(self._read_afresh, from_summary=True), "read")
        self.id: str = self._state.header["id"]
        tell_of_forks(self)

    def after_fork(self) -> None:
        if self._mutex.acquire(blocking=False):
            self._mutex.release()
        else:
            self._mutex, self._broken = threading.RLock(), True
        self._busy, self._holding_lock = None, False

    def _known_hosts(self) -> list[str]:
        """For the notice of a long wait. The lock's holder may have joined since our last read."""
        hosts = [worker.about.get("host", "") for worker in self._state.workers]
        with suppress(AtuneError):
            # On a connection of its own, as ours is waiting.
            unread = self.storage.connect().read(self.head.offset, MAX_COMMIT_BYTES, careful=False)
            for commit in Scanner(self.head).commits([unread.data], merge=True):
                joined = (each for each in records_of(commit.lines) if each["op"] == "worker")
                hosts += (str(record.get("host", "")) for record in joined)
        return hosts

    @property
    def head(self) -> Head:
        return self._cursor.head

    def exclusive(self) -> AbstractContextManager[object]:
        """No other thread reads or changes the state meanwhile."""
        return self._mutex

    @contextmanager
    def read(self, fresh: bool = False) -> Iterator[JournalState]:
        """The state as last read or, if `fresh`, as it is now. Keep no part of it afterwards.

        It is `exclusive`. This thread may commit, but must then read again: a commit may fold the
        journal afresh.
        """
        with self._mutex:
            if fresh:
                self._patiently(self._catch_up, "read")
            yield self._state

    def study(self, study_id: int) -> StudyState:
        """To be used within a read, or while `exclusive`, which costs less."""
        return live_study(self._state, study_id)

    def view(self, study_id: int, seq: int | None = None) -> StudyView:
        """To be used within a read."""
        return StudyView(self._state, self.study(study_id), seq)

    def is_busy_in(self, thread: int | None) -> bool:
        return self._busy == thread

    def commit(self, build: Callable[[Draft], T]) -> T:
        """Append what `build` adds to a draft of the latest state, whole or not at all.

        `build` runs under the lock, perhaps more than once: it must be quick and pure.
        """
        with self._mutex:
            self._doubt = None
            return self._patiently(lambda: self._commit(build), "write to")

    def _patiently(self, action: Callable[[], T], verb: str) -> T:
        probes, deadline, pause = self.storage.probes, None, 0.01
        outer, self._busy = self._busy, threading.get_ident()
        try:
            while True:
                try:
                    return action()
                except AtuneError:
                    raise
                except LockLost:
                    continue
                except OSError as error:
                    trouble = f"cannot {verb} {self.storage.name}: {error.strerror or error}"
                    if deadline is None and error.errno in _PASSING and self.storage.retry_seconds:
                        deadline = probes.monotonic() + self.storage.retry_seconds
                        logging.getLogger("atune").warning(
                            "%s; retrying for %g s", trouble, self.storage.retry_seconds
                        )
                    if deadline is None or probes.monotonic() > deadline:
                        raise StorageError(trouble) from error
                probes.sleep(pause)
                pause = min(2 * pause, 2.0, self.storage.retry_seconds / 10)
        finally:
            self._busy = outer

    def _read_afresh(self, from_summary: bool) -> None:
        """The old state stays in place until the new one is whole."""
        cursor = Cursor(self._connection, self.storage.name, self.storage.probes)
        restored = from_summary and self._summary.load(cursor, self._recall)
        state, start = restored or JournalState(cursor.header), cursor.head
        cursor.fold_into(state)
        self._summary.joined(start, cursor.head)
        self._cursor, self._state, self._broken = cursor, state, False
        self.is_from_summary = bool(restored)

    def _start_from(self, other: "LiveJournal") -> bool:
        """Whether it could: the other's state must not be in use just now."""
        if not other._mutex.acquire(blocking=False):
            return False
        try:
            if other._busy or other._broken:
                return False
            with collector_paused():
                state, head, trusted = copy_of(other._state), other.head, other._cursor.trusted
        finally:
            other._mutex.release()
        with suppress(AtuneError, OSError):
            cursor = Cursor(self._connection, self.storage.name, self.storage.probes)
            cursor.head, cursor.trusted = head, trusted
            cursor.fold_into(state)
            self._cursor, self._state, self._broken = cursor, state, False
            return True
        return False

    def _recall(self, read_more: Callable[[], None]) -> None:
        with self._mutex:
            if self._holding_lock:
                raise _NeedsHistory(read_more)
            self._patiently(read_more, "read")

    def _catch_up(self) -> None:
        cursor = self._cursor
        if not self._broken:
            self._broken = True
            try:
                cursor.fold_into(self._state)
            except JournalChanged:
                # A line read without the lock may be one that its writer failed to commit.
                if cursor.head == cursor.trusted:
                    raise
                self._note_vanished()
            except OSError:
                self._broken = False  # A read fails between commits, never inside one.
                raise
            else:
                self._broken = False
                return
        seen = self._connection.read(anchor(cursor.trusted), SUFFIX_BYTES, careful=True)
        cursor.after_head(seen.data, cursor.trusted)
        self._read_afresh(from_summary=False)

    def _note_vanished(self) -> None:
        self._vanished.update(range(self._cursor.trusted.seq + 1, self._cursor.head.seq + 1))
        self._broken = True

    def _commit(self, build: Callable[[Draft], T]) -> T:
        limit = CATCH_UP_BYTES
        while True:
            if self._broken:
                self._catch_up()
            self._holding_lock, catch_up = True, self._catch_up
            try:
                if self._doubt and self._settle(self._doubt, limit):
                    result: T = self._doubt.result
                    return result
                return self._append(build, limit)
            except _Behind:
                limit *= 2  # A torn tail may be long, and busy writers may outrun a slow reader.
            except _NeedsHistory as need:
                afresh = partial(self._read_afresh, from_summary=False)
                catch_up = afresh if self._broken else need.read_more
            finally:
                if self._holding_lock:  # A write that succeeds lets go of it.
                    self._holding_lock = False
                    with suppress(OSError):
                        self._connection.unlock()
            catch_up()

    def _settle(self, doubt: _InDoubt, limit: int) -> bool:
        """Whether the commit is in the file. If so, it is now synced and folded.

        After a failed sync only the cache may have it, and the unsynced lines before it too.
        """
        start = min(doubt.offset, max(self._synced_offset, doubt.offset - _REWRITTEN_BYTES))
        found = self._connection.lock(start, doubt.offset - start + len(doubt.data))
        # It counts even without its last newline.
        if not found.startswith(doubt.data[:-1], doubt.offset - start):
            self._connection.unlock()
            self._doubt = None
            return False
        self._connection.write(start, found, sync=True)
        self._lock_and_read(limit)
        return True

    def _append(self, build: Callable[[Draft], T], limit: int) -> T:
        scanner = self._lock_and_read(limit)
        state, cursor = self._state, self._cursor
        draft = Draft(state, self.clock.now_micros())
        result = build(draft)
        if not draft.records:
            return result
        check_version(state.writer_version, "writer")
        for record in draft.records if self._vanished else ():
            # A decision that may have seen such a line cannot name its view, and must say so.
            if record.get("view") in self._vanished:
                record.update(view=min(record["view"], state.seq), unsure=True)
        mending, seq, previous = scanner.mend(draft.time)

        def write(data: bytes) -> None:
            self._doubt, self.in_doubt = _InDoubt(scanner.end, mending + data, result), True
            self._connection.write(scanner.end, self._doubt.data, draft.sync)

        appender = Appender(state, seq, previous, write)
        self._broken = True
        try:
            data = appender.append(draft.records)
        except Exception:
            self._broken = appender.half_done
            raise
        line = scanner.last_line + mending.count(b"\n") + len(draft.records) - 1
        end = scanner.end + len(mending) + len(data) - 1
        cursor.head = cursor.trusted = Head(state.seq, appender.hash, end, line)
        if draft.sync:
            self._synced_offset = end
        self._broken = self.in_doubt = self._holding_lock = False
        study_id = draft.records[-1].get("study")
        study = None if study_id is None else state.studies[study_id]
        self._summary.committed(cursor, state, study, scanner.end)
        return result

    def _lock_and_read(self, limit: int) -> Scanner:
        cursor = self._cursor
        data = self._connection.lock(anchor(cursor.head), limit)
        if len(data) == limit:
            if limit > 4 * MAX_COMMIT_BYTES:
                raise StorageError(
                    f"{self.storage.name} ends in too much unreadable data to append to"
                )
            raise _Behind
        try:
            tail = cursor.after_head(data, cursor.head)
        except JournalChanged:
            if cursor.head == cursor.trusted:
                raise
            self._note_vanished()
            raise _Behind from None
        scanner = Scanner(cursor.head)
        if tail == b"\n":
            scanner.pass_newline()
        else:
            self._broken = True
            fold_commits(self._state, scanner.commits([tail], merge=True), self.storage.name)
        cursor.head = cursor.trusted = scanner.head
        self._broken = self.in_doubt = False
        return scanner
