"""A replay that is kept up with its file, for a reader that wants every line and never gives up."""

from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

from atune.journal.fold import fold_commit
from atune.journal.lines import SUFFIX_BYTES, suffix
from atune.journal.state import JournalState
from atune.model.errors import AtuneError, Damage, JournalChanged
from atune.reading.following import stamps_of
from atune.reading.opening import opened
from atune.reading.optuna.growing import GrowingTranslation, NeedsTheWhole
from atune.reading.replaying import JournalHead, LineIndex, Observer, Replay, read
from atune.reading.source import is_optuna
from atune.storage.cursor import Cursor, anchor, collector_paused
from atune.storage.kinds import as_storage
from atune.storage.signatures import GZIP_MAGIC, SQLITE_MAGIC, begins_database, start_of

Watcher = TypeVar("Watcher", bound=Observer)


class Tail(Generic[Watcher]):
    """Only new lines are read. A packed or damaged file, or a database of Optuna's, is read whole
    each time that it changes. Each reading from the start gets a new observer.
    """

    def __init__(self, path: str, new_observer: Callable[[], Watcher]) -> None:
        self.path, self._new_observer = path, new_observer
        # The last that could be read, and the observer that saw it.
        self.seen: tuple[Replay, Watcher] | None = None
        # Why that is not the file as it is now.
        self.trouble: str | None = None
        self.was_replaced = False
        self._growing: _Growing[Watcher] | None = None
        self._stamps: object = None

    def catch_up(self) -> bool:
        """Whether `seen` has changed."""
        before = self.seen
        try:
            with collector_paused():
                self._advance()
        except (AtuneError, OSError) as error:
            self.trouble = str(error)
            if isinstance(error, OSError):
                self._stamps = None  # Such a fault may pass with no change to the file.
        return self.seen is not before

    def _advance(self) -> None:
        if growing := self._growing:
            self._growing = None
            with suppress(JournalChanged, Damage, NeedsTheWhole):
                self.seen, self._growing = growing.caught_up(self.seen), growing
                return
            self._stamps = None
        earlier, self._stamps = self._stamps, stamps_of(self.path)
        if self._stamps == earlier:
            return
        before, self.seen, self.trouble = self.seen, self._from_the_start(), None
        if before and not _continues(self.seen[0], before[0]):
            self.was_replaced = True

    def _from_the_start(self) -> tuple[Replay, Watcher]:
        start = start_of(self.path)
        if begins_database(start) or not start.startswith((GZIP_MAGIC, SQLITE_MAGIC)):
            with suppress(Damage, NeedsTheWhole):
                growing = _Growing(self.path, self._new_observer())
                seen, self._growing = growing.caught_up(None), growing
                return seen
        with opened(self.path, quiet=True) as source:
            return read(source, observer := self._new_observer()), observer


def _continues(now: Replay, before: Replay) -> bool:
    if now.state.header["id"] != before.state.header["id"]:
        return False
    # A database of Optuna's changes rows in place, and so its translation changes lines.
    is_same = now.head.seq == before.head.seq if now.foreign else now.head == before.head
    return is_same or now.head.seq > before.head.seq or now.damage is not None


class _Growing(Generic[Watcher]):
    def __init__(self, path: str, observer: Watcher) -> None:
        file = as_storage(path).connect()
        self._translation = GrowingTranslation(file, path) if is_optuna(file) else None
        self._cursor, self._observer = Cursor(self._translation or file, path), observer
        self._state, self._index = (
            JournalState(self._cursor.header),
            LineIndex(self._cursor.head.line),
        )

    def caught_up(self, seen: tuple[Replay, Watcher] | None) -> tuple[Replay, Watcher]:
        """`seen` itself, if nothing is new."""
        cursor, before = self._cursor, self._cursor.head
        foreign = self._translation.catch_up() if self._translation else None
        # A careful read holds writers up for a moment, so first look whether there is a need.
        end = cursor.source.read(anchor(before), SUFFIX_BYTES + 2, careful=False).data
        if end != suffix(before.hash) + b"\n":
            for commit in cursor.commits(careful=True, merge=True):
                fold_commit(self._state, commit)
                self._index.add(commit.lines)
                self._observer(self._state, commit.lines)
        if seen and cursor.head == before:
            return seen
        head = JournalHead.of(cursor.head)
        replayed = Replay(head, self._state, cursor.void, None, foreign, self._index, cursor.name)
        return replayed, self._observer
