"""`follow`: watch a journal that is being written."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from atune.audit.progress import JournalPath
from atune.audit.replaying import JournalHead
from atune.journal.state import JournalState
from atune.journal.view import StudyView
from atune.model.clock import SystemClock
from atune.storage.live import LiveJournal
from atune.study.opening import as_storage
from atune.study.reader import ReplayedStudy


class Update(NamedTuple):
    """It holds until the next one is asked for."""

    head: JournalHead
    state: JournalState
    # For each study by name, the trials that were created, moved, reported or set aside.
    changed: dict[str, list[int]]

    def study(self, name: str | None = None) -> ReplayedStudy:
        return ReplayedStudy(self.state, self.state.study_named(name))


def follow(path: JournalPath, interval_seconds: float = 0.5) -> Iterator[Update]:
    """The journal as it is, then again whenever it has grown, for ever. Only new lines are read."""
    journal, seen = LiveJournal(as_storage(path), SystemClock()), 0
    while True:
        state = journal.refresh()
        if state.seq == seen:
            time.sleep(interval_seconds)
            continue
        changed = {
            name: sorted({*StudyView(state, study).touched_since(seen)})
            for name, study in state.named.items()
        }
        seen = state.seq
        yield Update(JournalHead(seen, journal.head.hash.decode()), state, changed)
