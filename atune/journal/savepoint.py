"""Undo for a commit that the rules refuse half-way, or that the storage fails to take."""

from collections.abc import Iterable
from dataclasses import fields
from operator import attrgetter
from typing import Any

from atune.journal.entry import TrialEntry
from atune.journal.records import Record
from atune.journal.state import JournalState, StudyState, WorkerEntry

_FIELDS = {
    cls: [spec.name for spec in fields(cls)]
    for cls in (JournalState, StudyState, WorkerEntry, TrialEntry)
}
_APPENDED: dict[type, list[str]] = {
    JournalState: ["studies", "workers", "distributions", "distribution_ids", "layouts"],
    StudyState: [
        *["trials", "kinds", "set_aside", "enqueued"],
        *["finished", "finished_seqs", "touched", "touched_seqs"],
    ],
    WorkerEntry: [],
    TrialEntry: ["reports"],
}
_GET_FIELDS = {cls: attrgetter(*names) for cls, names in _FIELDS.items()}


class Savepoint:
    """The parts of `state` that `records` can change. O(records), whatever the state's size."""

    def __init__(self, state: JournalState, records: Iterable[Record]) -> None:
        self._state = state
        parts: dict[Any, StudyState | None] = {state: None}
        for record in records:
            if 0 <= record.get("worker", -1) < len(state.workers):
                parts[state.workers[record["worker"]]] = None
            if bound := state.named.get(record.get("binds")):  # type: ignore[arg-type]
                parts[bound] = None
            if 0 <= record.get("study", -1) < len(state.studies):
                study = state.studies[record["study"]]
                parts[study] = None
                if 0 <= record.get("trial", -1) < len(study.trials):
                    parts[study.trials[record["trial"]]] = study
        self._saved = [
            (
                part,
                study,
                _GET_FIELDS[type(part)](part),
                [len(getattr(part, name)) for name in _APPENDED[type(part)]],
            )
            for part, study in parts.items()
        ]

    def restore(self) -> None:
        for part, study, values, lengths in self._saved:
            saved = dict(zip(_FIELDS[type(part)], values, strict=True))
            sizes = dict(zip(_APPENDED[type(part)], lengths, strict=True))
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
