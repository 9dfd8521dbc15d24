"""Undo for a commit that the rules refuse half-way, or that the storage fails to take."""

from collections.abc import Iterable
from dataclasses import fields
from operator import attrgetter
from typing import Any

from atune.journal.copies import own_study
from atune.journal.records import Record
from atune.journal.state import APPENDED, JournalState, StudyState

# The appended containers come first, so that their lengths are one slice away.
_NAMES = {
    cls: [*appended, *(spec.name for spec in fields(cls) if spec.name not in appended)]
    for cls, appended in APPENDED.items()
}
_READERS = {cls: (attrgetter(*names), len(APPENDED[cls])) for cls, names in _NAMES.items()}


class Savepoint:
    """The parts of `state` that `records` can change. O(records), whatever the state's size."""

    def __init__(self, state: JournalState, records: Iterable[Record]) -> None:
        # Each part, and for a trial the study that indexes it.
        parts: dict[Any, StudyState | None] = {state: None}
        workers, studies = range(len(state.workers)), range(len(state.studies))
        for record in records:
            if (worker := record.get("worker", -1)) in workers:
                parts[state.workers[worker]] = None
            if "binds" in record and record["binds"] in state.named:
                parts[own_study(state, state.named[record["binds"]].id)] = None
            if (study_id := record.get("study", -1)) in studies:
                study = own_study(state, study_id)
                parts[study] = None
                if 0 <= (number := record.get("trial", -1)) < len(study.trials):
                    parts[study.trials[number]] = study
        self._saved = []
        for part, owner in parts.items():
            read, appended = _READERS[type(part)]
            values = read(part)
            self._saved.append((part, owner, values, tuple(map(len, values[:appended]))))

    def restore(self) -> None:
        for part, study, values, lengths in self._saved:
            saved = dict(zip(_NAMES[type(part)], values, strict=True))
            sizes = dict(zip(APPENDED[type(part)], lengths, strict=True))
            if study is not None:
                study.reindex(part.number, part.state, saved["state"])
            for created in part.trials[sizes["trials"] :] if "trials" in sizes else ():
                part.reindex(created.number, created.state, None)
            for name, value in saved.items():
                setattr(part, name, value)
            for name, size in sizes.items():
                _shorten(saved[name], size)


def _shorten(container: Any, size: int) -> None:
    while len(container) > size:
        container.popitem() if isinstance(container, dict) else container.pop()
