"""Opening the same journal again in one process, as a loop over many small studies does.

The new handle starts from a copy of the last one's state. The lines behind that state are still
checked, so damage is found just as if they were all folded again.
"""

import threading
import weakref
from collections import deque
from hashlib import sha256
from typing import NamedTuple

from atune.journal.header import read_header
from atune.journal.lines import Head
from atune.journal.scanner import Scanner
from atune.model.clock import Clock
from atune.model.errors import AtuneError
from atune.storage.file import FileStorage
from atune.storage.live import LiveJournal
from atune.storage.protocol import Storage

# A longer journal opens as quickly from its summary, and its state is too large to keep around.
_MOST_BYTES = 16 * 2**20


class _Opened(NamedTuple):
    journal: LiveJournal
    # The last line whose chain was checked here, and the digest of the file up to it.
    checked: tuple[Head, bytes] | None


class _Last(threading.local):
    def __init__(self) -> None:
        # One at most. A list, because the garbage collector may empty it from another thread.
        self.opened: list[_Opened] = []


_LAST = _Last()


def open_journal(storage: Storage, clock: Clock) -> LiveJournal:
    last = next(iter(_LAST.opened), None)
    _LAST.opened.clear()
    if not isinstance(storage, FileStorage):
        return LiveJournal(storage, clock)
    checked = _check(last, storage) if last and last.journal.storage.name == storage.name else None
    journal = LiveJournal(storage, clock, like=last.journal if last and checked else None)
    if journal.head.offset <= _MOST_BYTES and not journal.is_from_summary:
        _LAST.opened.append(_Opened(journal, checked))
    return journal


def free_with(user: object) -> None:
    """Once `user` is gone, keep the journal that was last opened only if it is still short."""
    weakref.finalize(user, _drop_if_long, _LAST.opened)


def _drop_if_long(opened: list[_Opened]) -> None:
    opened[:] = [each for each in opened if each.journal.head.offset <= _MOST_BYTES]


def _check(last: _Opened, storage: FileStorage) -> tuple[Head, bytes] | None:
    """None unless the old bytes are as they were, and the new lines' chain holds."""
    try:
        content = storage.connect().read(0, _MOST_BYTES, careful=False).data
        head, known = last.checked or (read_header(content)[1], None)
        digest = sha256(memoryview(content)[: head.offset])
        if known not in (None, digest.digest()):
            return None
        deque((scanner := Scanner(head)).commits([content[head.offset :]], merge=True), 0)
    except (AtuneError, OSError):
        return None  # The plain way of opening says what is wrong, or gets over it.
    digest.update(memoryview(content)[head.offset : scanner.head.offset])
    is_covered = scanner.head.seq >= last.journal.head.seq
    return (scanner.head, digest.digest()) if is_covered else None
