"""One journal as the live page sees it. It is read only while a page asks.

A request gets the charts at once. Advice and findings take seconds on a large study, so a thread
works them out on a copy, and a later request gets them.
"""

import itertools
import os
import threading
import time
from collections.abc import Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import dataclass, replace

from atune.analysis.charts_table import Table
from atune.audit.auditing import findings_of
from atune.audit.evidence import Evidence
from atune.audit.findings import Case
from atune.audit.topics.running import sign_of_life
from atune.audit.topics.work import unstopped
from atune.journal.commits import Line
from atune.journal.copies import copy_study
from atune.journal.state import JournalState, StudyState
from atune.model.clock import SystemClock
from atune.model.errors import AtuneError, NotFound
from atune.model.printable import readable
from atune.model.states import RUNNING
from atune.reading.replaying import Replay
from atune.reading.source import Source
from atune.reading.tailing import Tail
from atune.storage.cursor import collector_paused
from atune.storage.folders import Folders
from atune.storage.logs import last_lines, logs_in
from atune.storage.sources import open_source
from atune.web.content import (
    Content,
    advice_content,
    findings_content,
    journal_content,
    study_content,
    without_folder,
)
from atune.web.diary import Diary
from atune.web.packing import pack
from atune.web.stories import stories

# Each state of each journal has its own, so a page can say which it has.
_VERSIONS = itertools.count(1)
# The slow work takes at most a quarter of a core, and reading heartbeats little.
_REST_FACTOR = 3
_HEALTH_SECONDS = 1.0
_MOST_LOGS, _LOG_BYTES = 8, 2**15
_REPLACED = "was replaced or rewritten while it was shown. This is what it holds now"


class _Notes:
    def __init__(self) -> None:
        self.diary, self.evidence = Diary(), Evidence()

    def __call__(self, state: JournalState, lines: Sequence[Line]) -> None:
        self.diary(state, lines)
        self.evidence(state, lines)


@dataclass
class _Made:
    """What has been worked out for one study: versions and their packs, and when more is due."""

    study: tuple[int, str] = (0, "")
    slow: tuple[int, str] = (0, "")
    # The version of the journal, and the workers' health, that the slow work last set out from.
    slow_basis: object = None
    slow_due: float = 0.0
    health: Sequence[Content] = ()
    health_due: float = 0.0


class LivePage:
    def __init__(self, path: str, name: str) -> None:
        self._tail, self._name, self._lock = Tail(path, _Notes), name, threading.Lock()
        self._version = 0
        # By journal id and study id, so that nothing outlives a replaced file.
        self._made: dict[tuple[str, int], _Made] = {}

    def update(self, place: int, has: Mapping[str, int]) -> Content:
        """News of the study at this place in the journal, less the parts that the page `has`."""
        with self._lock:
            self._catch_up()
            tail = self._tail
            notices = [f"{self._name} {_REPLACED}."] if tail.was_replaced else []
            if tail.trouble:
                shown = " Shown is the last that could be read." if tail.seen else ""
                notices = [f"{without_folder(tail.trouble, tail.path)}.{shown}"]
            if not tail.seen:
                return {"notices": notices, "titles": []}
            replayed, notes = tail.seen
            studies = list(replayed.state.named.values())
            news = {"notices": notices, "titles": [readable(s.config.name) for s in studies]}
            answer: Content = news | {"journal": journal_content(replayed, self._name)}
            if place >= len(studies):
                return answer
            made = self._refreshed(replayed, notes, studies[place])
            parts = {"study": made.study, "slow": made.slow}
            fresh = {name: part for name, part in parts.items() if part[0] != has.get(name)}
            return answer | {"health": made.health, "parts": fresh}

    def story(self, place: int, number: int) -> str:
        with self._lock:
            replayed, notes, study = self._study_at(place)
            return pack(stories(replayed, study, [number], notes.diary))

    def logs(self, place: int, number: int) -> list[tuple[str, str]]:
        """The name and the end of each of a trial's logs."""
        with self._lock:
            replayed, _, study = self._study_at(place)
            folders = Folders.of(os.path.realpath(self._tail.path), replayed.state, study)
        folder = folders.path(number)
        # In a shared folder, someone else's link could lead to the reader's own private logs.
        real = folder.parent.resolve() / folder.name
        own = [log for log in logs_in(folder) if log.resolve() == real / log.relative_to(folder)]
        return [
            (
                readable(str(log.relative_to(folder))),
                readable("\n".join(last_lines(log, _LOG_BYTES))),
            )
            for log in own[:_MOST_LOGS]
        ]

    def _catch_up(self) -> None:
        if self._tail.catch_up():
            self._version = next(_VERSIONS)

    def _study_at(self, place: int) -> tuple[Replay, _Notes, StudyState]:
        if not self._tail.seen:  # An open page may ask for a trial before it asks for news.
            self._catch_up()
        if not (seen := self._tail.seen) or place >= len(seen[0].state.named):
            raise NotFound("there is no such study")
        return *seen, list(seen[0].state.named.values())[place]

    def _refreshed(self, replayed: Replay, notes: _Notes, study: StudyState) -> _Made:
        made = self._made.setdefault((replayed.state.header["id"], study.id), _Made())
        if made.study[0] != self._version:
            with collector_paused():
                content = study_content(Table(replayed.state, study), notes.diary)
            made.study, made.health_due = (self._version, pack(content)), 0.0
        if (now := time.monotonic()) >= made.health_due:
            made.health = _health(replayed, notes.evidence, study)
            made.health_due = now + _HEALTH_SECONDS
        basis = self._version, [each["alive"] for each in made.health]
        if basis != made.slow_basis and now >= made.slow_due:
            made.slow_basis = basis
            self._start_slow_work(made, replayed, notes, study)
        return made

    def _start_slow_work(
        self, made: _Made, replayed: Replay, notes: _Notes, study: StudyState
    ) -> None:
        start = time.monotonic()
        frozen, noted = _copied(replayed, study), deepcopy(notes.evidence)
        version, made.slow_due = next(_VERSIONS), float("inf")

        def work() -> None:
            try:
                made.slow = version, pack(_slow_content(frozen, noted, study.config.name))
            finally:
                made.slow_due = time.monotonic() + _REST_FACTOR * (time.monotonic() - start)

        threading.Thread(target=work, daemon=True).start()


def _slow_content(replayed: Replay, noted: Evidence, name: str) -> Content:
    path, study = replayed.file or "", replayed.state.named[name]
    try:
        with open_source(path) as (readable, _):
            findings = findings_of(Source(readable, path), replayed, noted, name)
    except AtuneError:
        findings = []  # The file is gone, as the page says already.
    advice = advice_content(replayed.state, study)
    return {"advice": advice, "findings": findings_content(findings, name, path)}


def _copied(replayed: Replay, study: StudyState) -> Replay:
    """With one study, which later lines leave alone."""
    twin = copy_study(study)
    state = replace(
        replayed.state,
        studies=[twin if each is study else each for each in replayed.state.studies],
        named={study.config.name: twin},
        workers=list(map(copy, replayed.state.workers)),
    )
    return replace(replayed, state=state)


def _health(replayed: Replay, noted: Evidence, study: StudyState) -> list[Content]:
    """Each worker that holds a trial or has not stopped, the dead first."""
    now = SystemClock().now_micros()
    case = Case("running", replayed, study, noted.studies[study.id], replayed.file or "", now)
    held: dict[int, list[int]] = {worker: [] for worker in unstopped(case)}
    for number in study.open[RUNNING]:
        held.setdefault(study.trials[number].worker, []).append(number)
    rows: list[Content] = []
    for worker, trials in sorted(held.items()):
        unknown = None, "this file does not show whether it lives"
        alive, sign = unknown if replayed.foreign else sign_of_life(case, worker)
        silence = max(0, now - replayed.state.workers[worker].heard_micros) / 1e6
        rows.append(
            {"worker": worker, "trials": trials, "alive": alive, "sign": sign, "silence": silence}
        )
    return sorted(rows, key=lambda row: (bool(row["alive"]), not row["trials"]))
