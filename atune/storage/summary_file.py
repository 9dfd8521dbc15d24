"""The files beside a long journal from which a worker can join without reading it all.

Every worker starts from the summary. One that needs a study's old trials takes them from that
study's history, or failing that from the journal. Nothing here fails: it can only save time.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from atune.journal.commits import Commit
from atune.journal.fold import fold_commits
from atune.journal.history import History, add_history, history_of
from atune.journal.lines import Head
from atune.journal.state import JournalState, StudyState
from atune.journal.summary import TAIL, complete, restore, summarize
from atune.model.errors import AtuneError, NotFound
from atune.storage.cursor import Cursor, collector_paused
from atune.storage.protocol import Readable
from atune.storage.side_file import SideFile, read_side_file, write_side_file

# A joining worker folds at most this much of the journal, in about a fifth of a second.
EVERY_BYTES = 4 * 2**20
# Files that grow with the study come less often: the journal grows by at least this share of one
# before the next. A history's bytes are copied and not encoded again, which is far cheaper.
_SUMMARY_GAP, _HISTORY_GAP = 8, 1 / 16
_UNUSABLE = (OSError, AtuneError, ValueError, TypeError, LookupError, AttributeError, MemoryError)

Recall = Callable[[Callable[[], None]], None]


def summary_path(journal: str) -> str:
    """The name stays, though a checkpoint is otherwise a model's saved state."""
    return f"{journal}.checkpoint"


def history_path(journal: str, study: StudyState) -> str:
    return f"{journal}.{study.id}.history"


class SummaryFiles:
    """One handle's use of them."""

    def __init__(self, journal: str | None) -> None:
        self._journal = journal
        # For each file, by how many bytes the journal grows until it is written again.
        self._gaps: dict[str, int] = {}
        self._overdue = False

    def load(self, cursor: Cursor, recall: Recall) -> JournalState | None:
        """The summary's state, if it can be believed. The new `cursor` then stands there.

        When more is needed than it holds, `recall` is given a function that reads more.
        """
        if not (
            summary := self._journal and self._read(summary_path(self._journal), cursor.source)
        ):
            return None
        state, seq = JournalState(cursor.header), summary.head.seq

        def read_history(study: StudyState) -> None:
            with suppress(*_UNUSABLE):
                self._read_history(cursor, state, study, seq)
            study.caches.fetch = None

        def read_more(study_id: int) -> None:
            if (study := state.studies[study_id]).caches.fetch:
                read_history(study)
            else:
                replayed = _folded(Cursor(cursor.source, cursor.name), None, seq)
                for each, whole in zip(state.studies, replayed.studies, strict=False):
                    complete(each, whole)

        with suppress(*_UNUSABLE):
            restore(state, summary.content, lambda study_id: recall(partial(read_more, study_id)))
            for study in state.studies:
                study.caches.fetch = partial(recall, partial(read_history, study))
            cursor.head = cursor.trusted = summary.head
            return state
        return None

    def joined(self, start: Head, end: Head) -> None:
        """Note how much this handle had to fold. It writes no summary until it has committed."""
        if self._journal:
            self._overdue = end.offset - start.offset > 2 * self._gap(summary_path(self._journal))

    def committed(
        self, cursor: Cursor, state: JournalState, study: StudyState | None, start: int
    ) -> None:
        """Of all workers, the one whose commit to `study` from `start` passes a mark writes."""
        if not (journal := self._journal):
            return
        head = cursor.head
        if self._passed(path := summary_path(journal), start, head) or self._overdue:
            self._overdue = False
            with self._saving(path):
                self._space_out(path, write_side_file(path, journal, head, summarize(state)))
        if study and study.caches.savers:
            is_due = study.caches.are_worth_saving and head.offset > EVERY_BYTES
            is_due = is_due or self._passed(history_path(journal, study), start, head)
            study.caches.are_worth_saving = False
            # It holds a summary of every study, which must not outweigh the study's own trials.
            if is_due and len(study.trials) > TAIL * len(state.studies):
                with self._saving(history_path(journal, study)), collector_paused():
                    self._write_history(journal, cursor, state, study)

    @contextmanager
    def _saving(self, path: str) -> Iterator[None]:
        """What fails, as in a full folder, is tried ever less often: it may cost a whole replay."""
        try:
            yield
        except _UNUSABLE:
            self._gaps[path] = 2 * self._gap(path)

    def _read_history(
        self, cursor: Cursor, state: JournalState, study: StudyState, summary_seq: int
    ) -> None:
        """It has a summary of its own, from which the lines up to ours are folded."""
        path = history_path(self._journal or "", study)
        if not (file := self._read(path, cursor.source)) or file.head.seq > state.seq:
            return
        older, again = JournalState(cursor.header), Cursor(cursor.source, cursor.name)
        restore(older, file.content["summary"], _give_up)
        add_history(older, older.studies[study.id], history := _history_in(file))
        again.head = again.trusted = file.head
        complete(study, _folded(again, older, summary_seq).studies[study.id])
        study.caches.saved = history.caches
        study.caches.are_worth_saving = again.head.offset - file.head.offset > 2 * self._gap(path)

    def _write_history(
        self, journal: str, cursor: Cursor, state: JournalState, study: StudyState
    ) -> None:
        file = self._read(path := history_path(journal, study), cursor.source)
        if file and file.head.seq > state.seq:
            return
        earlier = file and _history_in(file)
        del file  # A history's arrays may be most of a worker's memory.
        layout, arrays = history_of(state, study, earlier).flattened()
        content = {"summary": summarize(state), "layout": layout}
        self._space_out(path, write_side_file(path, journal, cursor.head, content, arrays))

    def _read(self, path: str, journal: Readable) -> SideFile | None:
        if file := read_side_file(path, journal):
            self._space_out(path, file.size)
        return file

    def _passed(self, path: str, start: int, head: Head) -> bool:
        return start // self._gap(path) < (head.offset + 1) // self._gap(path)

    def _gap(self, path: str) -> int:
        return self._gaps.get(path, EVERY_BYTES)

    def _space_out(self, path: str, size: int) -> None:
        share = _SUMMARY_GAP if path == summary_path(self._journal or "") else _HISTORY_GAP
        while self._gap(path) < share * size:
            self._gaps[path] = 2 * self._gap(path)


def _history_in(file: SideFile) -> History:
    return History.unflattened(file.head.seq, file.content["layout"], file.arrays)


def _give_up(study_id: int) -> None:
    raise NotFound(f"the history lacks what study {study_id} needs")


def _folded(cursor: Cursor, state: JournalState | None, seq: int) -> JournalState:
    """The state at `seq` or later, from the one at the cursor, or from the journal's start."""
    state = state or JournalState(cursor.header)
    if state.seq < seq:
        with collector_paused():
            fold_commits(state, _up_to(cursor.commits(merge=True), seq), cursor.name)
    return state


def _up_to(commits: Iterable[Commit], seq: int) -> Iterator[Commit]:
    """Merged commits may run past `seq`, and what lies there is the live state's to apply."""
    for lines, head in commits:
        beyond = max(0, head.seq - seq)
        yield Commit(lines[: len(lines) - beyond], head._replace(seq=head.seq - beyond))
        if head.seq >= seq:
            return
