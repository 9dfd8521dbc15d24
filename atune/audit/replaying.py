"""`replay`: fold a journal without writing to it."""

import os
from dataclasses import dataclass, replace
from typing import NamedTuple

from atune.audit.source import Foreign, open_journal
from atune.journal.fold import fold_commit
from atune.journal.recovery import Void
from atune.journal.state import JournalState
from atune.model.errors import Damage, UsageError
from atune.model.plain import whole
from atune.storage.cursor import Cursor, collector_paused
from atune.storage.protocol import Readable
from atune.study.reader import ReplayedStudy


class JournalHead(NamedTuple):
    """The last line that a replay counted. Keep its hash to prove later that nothing was cut."""

    seq: int
    hash: str


@dataclass(frozen=True)
class Replay:
    """`torn` describes an unfinished last commit, which is not damage and counts for nothing."""

    head: JournalHead
    state: JournalState
    torn: Void | None = None
    damage: Damage | None = None
    foreign: Foreign | None = None

    @property
    def studies(self) -> list[ReplayedStudy]:
        return [ReplayedStudy(self.state, study) for study in self.state.named.values()]

    def study(self, name: str | None = None) -> ReplayedStudy:
        """The study with that name or, given none, the only one."""
        return ReplayedStudy(self.state, self.state.study_named(name))


def replay(path: str | os.PathLike[str], at: int | None = None, *, partial: bool = False) -> Replay:
    """The journal's studies, now or after the last commit that ends at seq `at` or before.

    Damage is raised, unless `partial` asks for the sound part before it.
    """
    if at is not None:
        at = whole(at, "at", least=1)
    with open_journal(path) as source, collector_paused():
        result = replace(replay_source(source.readable, source.name, at), foreign=source.foreign)
    if result.damage and not partial:
        raise result.damage
    return result


def replay_source(source: Readable, name: str, at: int | None = None) -> Replay:
    cursor = Cursor(source, name)
    state, head, damage, stopped = JournalState(cursor.header), cursor.head, None, at == 1
    try:
        for commit in () if stopped else cursor.commits(careful=True, merge=at is None):
            if stopped := at is not None and commit.head.seq > at:
                break
            fold_commit(state, commit)
            head = commit.head
            if stopped := head.seq == at:
                break
    except Damage as error:
        damage, error.source = error, name
        if error.case in ("malformed", "broken-rule"):
            # The state may hold half a commit, so fold again up to the last whole one.
            return replace(replay_source(source, name, state.seq), damage=error)
    if at is not None and not stopped and not damage:
        raise UsageError(f"{name} ends at seq {head.seq}, before {at}")
    return Replay(JournalHead(head.seq, head.hash.decode()), state, cursor.void, damage)
