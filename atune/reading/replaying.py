"""`replay`: fold a journal without writing to it."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from atune.journal.appender import Appender
from atune.journal.commits import Commit, Line
from atune.journal.fold import fold_commit
from atune.journal.lines import Head, hash_of
from atune.journal.recovery import Void
from atune.journal.state import JournalState, StudyState
from atune.model.clock import to_micros
from atune.model.errors import Damage, UsageError
from atune.model.plain import whole
from atune.reading.opening import JournalPath, opened
from atune.reading.source import Foreign, Source
from atune.reading.study import ReplayedStudy
from atune.storage.cursor import Cursor

# Is shown the lines of whole commits, once the fold has accepted them.
Observer = Callable[[JournalState, Sequence[Line]], object]


class JournalHead(NamedTuple):
    """The last line that a replay counted. Keep its hash to prove later that nothing was cut."""

    seq: int
    hash: str

    @classmethod
    def of(cls, last: Head | Appender) -> "JournalHead":
        return cls(last.seq, last.hash.decode())


class LineIndex:
    """The line of each seq. It keeps only where the two diverge: at blank and sealed lines."""

    def __init__(self, header_line: int = 1) -> None:
        self._seqs, self._shifts = [1], [header_line - 1]

    def add(self, lines: Sequence[Line]) -> None:
        if lines[-1].number - lines[-1].record["seq"] != self._shifts[-1]:
            for record, number, *_ in lines:
                self.note(record["seq"], number)

    def note(self, seq: int, line: int) -> None:
        if line - seq != self._shifts[-1]:
            self._seqs.append(seq)
            self._shifts.append(line - seq)

    def __getitem__(self, seq: int) -> int:
        return seq + self._shifts[bisect_right(self._seqs, seq) - 1]


@dataclass(frozen=True)
class Replay:
    """`torn` describes an unfinished last commit, which is not damage and counts for nothing."""

    head: JournalHead
    state: JournalState
    torn: Void | None = None
    damage: Damage | None = None
    foreign: Foreign | None = None
    index: LineIndex = field(default_factory=LineIndex, repr=False, compare=False)
    file: str | None = field(default=None, compare=False)

    @property
    def studies(self) -> list[ReplayedStudy]:
        return [ReplayedStudy(self.state, study, self.file) for study in self.state.named.values()]

    def study(self, name: str | None = None) -> ReplayedStudy:
        """The study with that name or, given none, the only one."""
        return ReplayedStudy(self.state, self.state.study_named(name), self.file)

    def chosen(self, name: str | None) -> list[StudyState]:
        """The fold's state of the study with that name or, given none, of all."""
        if self.damage and name not in (None, *self.state.named):
            raise self.damage  # The study may lie beyond it.
        return [*self.state.named.values()] if name is None else [self.state.study_named(name)]

    def checked(self, partial: bool = False) -> "Replay":
        """Raise any damage, unless the sound part before it will do."""
        if self.damage and not partial:
            raise self.damage
        return self

    def line(self, seq: int) -> int | None:
        """Where a record is in the file that was read. Another tuner's may have no such line."""
        return self.foreign.lines.get(seq) if self.foreign else self.index[seq]


def replay(path: JournalPath, at: int | datetime | None = None, *, partial: bool = False) -> Replay:
    """The journal's studies, now or as they were.

    `at` is a seq, for the last commit that ends there or before, or a time, for all commits
    before the first that is dated later. Damage is raised, unless `partial` asks for the sound
    part before it.
    """
    with opened(path) as source:
        return read(source, at=at).checked(partial)


def read(
    source: Source, observe: Observer | None = None, at: int | datetime | None = None
) -> Replay:
    """One pass over every line. Damage ends it, and is returned with the part before."""
    if at is not None and not isinstance(at, datetime):
        at = whole(at, "at", least=1)
    if source.folded and observe is None and at is None:
        last, folded = JournalHead.of(source.folded), source.folded.state
        return Replay(last, folded, foreign=source.foreign, file=source.name)
    cursor, name = Cursor(source.readable, source.name), source.name
    state, index, head = JournalState(cursor.header), LineIndex(cursor.head.line), cursor.head
    damage, stopped = None, at == 1
    try:
        for batch in () if stopped else cursor.commits(careful=True, merge=True):
            lines = batch.lines if at is None else _up_to(batch.lines, at)
            try:
                if lines:
                    fold_commit(state, Commit(lines, _head_of(lines)))
            except Damage:
                # The state may hold half a commit, so fold again up to the last whole one.
                lines = _up_to(lines, state.seq)
                state = read(source, at=head.seq + len(lines)).state
                raise
            finally:
                if lines and state.seq == lines[-1].record["seq"]:
                    head = _head_of(lines)
                    index.add(lines)
                    if observe:
                        observe(state, lines)
            if stopped := len(lines) < len(batch.lines) or head.seq == at:
                break
    except Damage as error:
        damage, error.source = error, name
    if isinstance(at, int) and not stopped and not damage:
        raise UsageError(f"{name} ends at seq {head.seq}, before {at}")
    return Replay(JournalHead.of(head), state, cursor.void, damage, source.foreign, index, name)


def _head_of(lines: Sequence[Line]) -> Head:
    record, number, offset, text = lines[-1]
    return Head(record["seq"], hash_of(text), offset + len(text), number)


def _up_to(lines: Sequence[Line], at: int | datetime) -> Sequence[Line]:
    """The whole commits among `lines` that come before the first record past `at`."""
    key, limit = ("time", to_micros(at)) if isinstance(at, datetime) else ("seq", at)
    kept = 0
    for count, (record, *_) in enumerate(lines, 1):
        if type(value := record.get(key)) is int and value > limit:
            break
        if record.get("more") is not True:
            kept = count
    return lines[:kept]
