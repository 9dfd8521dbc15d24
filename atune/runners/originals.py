"""Finding the journal that a redacted copy was made from, which still knows its files' paths."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from atune.journal.entry import TrialEntry
from atune.journal.state import JournalState, StudyState
from atune.model.errors import StorageError
from atune.storage.cursor import Cursor
from atune.storage.folders import Folders
from atune.storage.sources import open_source

_SUFFIXES = (".jsonl", ".db", ".sqlite", ".sqlite3")


def originals(
    state: JournalState, copy: Folders, trial: TrialEntry
) -> Iterator[tuple[StudyState, Folders]]:
    """The studies that hold this very trial, beside the copy or in the working folder."""
    if not (copy.journal and _is_redacted(state, trial)):
        return
    near = {Path(copy.journal).parent, Path.cwd()}
    paths = {path for folder in near for suffix in _SUFFIXES for path in folder.glob(f"*{suffix}")}
    for path in sorted(filter(Path.is_file, paths - {Path(copy.journal)})):
        with suppress(StorageError), open_source(path) as (readable, name):
            cursor = Cursor(readable, name)
            cursor.fold_into(other := JournalState(cursor.header))
            for study in other.studies:
                for same in study.trials[trial.number : trial.number + 1]:
                    if same.created_micros == trial.created_micros:
                        yield study, Folders.of(name, other, study)


def _is_redacted(state: JournalState, trial: TrialEntry) -> bool:
    """The fold skips a copy's `redaction` record. But only redaction drops a worker's pid."""
    return "pid" not in state.workers[trial.worker].about
