"""`follow`: watch a journal that is being written."""

import os
import time
from collections.abc import Iterator
from typing import NamedTuple

from atune.journal.changes import ChangeFeed
from atune.journal.state import JournalState
from atune.model.clock import SystemClock
from atune.reading.opening import JournalPath, opened
from atune.reading.replaying import JournalHead, read
from atune.reading.source import is_optuna
from atune.reading.study import ReplayedStudy
from atune.storage.kinds import as_storage
from atune.storage.live import LiveJournal
from atune.storage.sources import open_source


class Update(NamedTuple):
    """It holds until the next one is asked for."""

    head: JournalHead
    state: JournalState
    # For each study by name, the trials of which anything has changed.
    changed: dict[str, list[int]]
    # The studies that are new or deleted, or whose own attributes have changed.
    changed_studies: list[str]
    file: str

    def study(self, name: str | None = None) -> ReplayedStudy:
        return ReplayedStudy(self.state, self.state.study_named(name), self.file)


def follow(path: JournalPath, interval_seconds: float = 0.5) -> Iterator[Update]:
    """The journal as it is, then again whenever it has grown, for ever.

    Only new lines are read. Another tuner's file is read whole each time that it changes.
    """
    with open_source(path) as (readable, name):
        is_foreign = os.path.isfile(name) and is_optuna(readable)
    return _translations(name, interval_seconds) if is_foreign else _commits(path, interval_seconds)


def stamps_of(path: str) -> list[tuple[int, int, int]]:
    """They differ once the file has changed. A database may change in its log alone."""
    files = map(os.stat, filter(os.path.exists, (path, f"{path}-wal")))
    return [(file.st_ino, file.st_size, file.st_mtime_ns) for file in files]


def _translations(path: str, interval_seconds: float) -> Iterator[Update]:
    shown: dict[tuple[str, int], int] = {}
    stamps, feed = None, ChangeFeed()
    while True:
        earlier, stamps = stamps, stamps_of(path)
        if stamps == earlier:
            time.sleep(interval_seconds)
            continue
        # What it skips is said once, and not again with each reading.
        with opened(path, quiet=earlier is not None) as source:
            replayed = read(source)
        changed: dict[str, list[int]] = {name: [] for name in replayed.state.named}
        for name, study in replayed.state.named.items():
            for trial in study.trials:
                # Each reading is a new fold, so only the content can be compared.
                result = trial.state, trial.values, trial.curve()
                facts = hash(repr((trial.id, result, trial.params(), trial.extras)))
                if shown.get((name, trial.number)) != facts:
                    shown[name, trial.number] = facts
                    changed[name].append(trial.number)
        yield Update(
            replayed.head, replayed.state, changed, feed.changed_studies(replayed.state), path
        )
        time.sleep(interval_seconds)


def _commits(path: JournalPath, interval_seconds: float) -> Iterator[Update]:
    journal, feed = LiveJournal(as_storage(path), SystemClock()), ChangeFeed()
    while True:
        with journal.read(fresh=True) as state:
            pass  # No other thread has this journal, so the state stays until the next read.
        if state.seq == feed.seq:
            time.sleep(interval_seconds)
        else:
            head = JournalHead.of(journal.head)
            yield Update(
                head, state, feed.changed(state), feed.changed_studies(state), journal.storage.name
            )
