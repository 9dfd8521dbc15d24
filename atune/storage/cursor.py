"""A position in a journal, from which only what is new is read."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from atune.journal.commits import Commit
from atune.journal.fold import fold_commits
from atune.journal.header import MAX_HEADER_BYTES, read_header
from atune.journal.lines import SUFFIX_BYTES, Head, suffix
from atune.journal.recovery import Void
from atune.journal.scanner import Scanner
from atune.journal.state import JournalState
from atune.model.errors import Damage, JournalChanged, NotAJournal
from atune.storage.probes import REAL_PROBES, Probes
from atune.storage.protocol import Readable

CHUNK_BYTES = 2**20
# How often NUL bytes or a broken line must be seen in one place before they are damage.
_SIGHTINGS = {"junk-inside": 5}


class Cursor:
    def __init__(self, source: Readable, name: str, probes: Probes = REAL_PROBES) -> None:
        self.source, self.name, self._probes = source, name, probes
        try:
            self.header, self.head = read_header(self._start())
        except NotAJournal as error:
            raise NotAJournal(f"{name} is not an atune journal: {error}") from None
        except Damage as error:
            error.source = name
            raise
        # The last head that was read while no write was under way. A later one may yet vanish.
        self.trusted = self.head
        self.void: Void | None = None
        self._settled = True
        # The file's size when a writer last outlasted our patience: no use waiting for it again.
        self._stuck_at = -1

    def _start(self) -> bytes:
        start = self.source.read(0, MAX_HEADER_BYTES, careful=False).data
        whole = b"\n" in start and b"\0" not in start.partition(b"\n")[0]
        return start if whole else self.source.read(0, MAX_HEADER_BYTES, careful=True).data

    def commits(self, careful: bool = False, merge: bool = False) -> Iterator[Commit]:
        """Every whole commit after the head, which moves past each as the next is asked for.

        The bulk is read without a lock. A careful cursor reads the end under one.
        """
        place, sightings = None, 0
        while True:
            scanner = Scanner(self.head)
            try:
                for commit in scanner.commits(self._chunks(careful, sightings > 0), merge):
                    yield commit
                    self.head = commit.head
            except Damage as damage:
                # A busy NFS client shows NUL bytes that are gone a moment later.
                sightings = sightings + 1 if (damage.case, damage.offset) == place else 1
                place, damage.source = (damage.case, damage.offset), self.name
                if sightings < _SIGHTINGS.get(damage.case, 2):
                    self._probes.sleep(0.03 * (sightings - 1))
                    continue
                if self._settled or damage.case not in _SIGHTINGS:
                    raise
            if scanner.void and not self._settled:
                # What looks torn may be whole lines behind passing NUL bytes.
                if not (careful or sightings or self._stuck_at == scanner.end):
                    careful = True
                    continue
                self._stuck_at = scanner.end
            self.void = scanner.void
            if self._settled:
                self.trusted = self.head
            return

    def fold_into(self, state: JournalState, careful: bool = False) -> None:
        """Bring `state`, which stands at the head, up to the journal's end."""
        with collector_paused():
            fold_commits(state, self.commits(careful, merge=True), self.name)

    def after_head(self, data: bytes, head: Head) -> bytes:
        """`data` from `anchor(head)`, less the part that shows that `head` is still in place."""
        if data[:SUFFIX_BYTES] != suffix(head.hash):
            how = "shortened" if len(data) < SUFFIX_BYTES else "rewritten"
            raise JournalChanged(
                f"{self.name} was {how} while it was in use: line {head.line} is no longer where "
                "it was"
            )
        return data[SUFFIX_BYTES:]

    def _chunks(self, careful: bool, always: bool) -> Iterator[bytes]:
        head = self.head
        offset = anchor(head)
        while True:
            data, self._settled = self.source.read(offset, CHUNK_BYTES, always)
            moved = offset == anchor(head) and not data.startswith(suffix(head.hash))
            if (
                not self._settled
                and not always
                and (moved or (careful and len(data) < CHUNK_BYTES))
            ):
                data, self._settled = self.source.read(offset, CHUNK_BYTES, True)
            yield self.after_head(data, head) if offset == anchor(head) else data
            if len(data) < CHUNK_BYTES:
                return
            offset += len(data)


def anchor(head: Head) -> int:
    """Where to read from, to see the hash of the last known line again."""
    return head.offset - SUFFIX_BYTES


@contextmanager
def collector_paused() -> Iterator[None]:
    """The fold makes many objects and no cycles, so searching for them only wastes time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
