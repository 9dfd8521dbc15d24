"""The name under which one handle in one process reads and writes one study."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar, cast

from atune.host import dry_run
from atune.host.identity import describe_software
from atune.host.provenance import Facts, Watcher
from atune.host.threads import may_lose_the_gil
from atune.journal.draft import Draft
from atune.journal.provenance import news_in
from atune.journal.snapshots import freeze
from atune.journal.state import StudyState
from atune.journal.study_rules import live_study
from atune.journal.values import encode_members
from atune.journal.view import StudyView
from atune.model.trial import FrozenTrial, Place
from atune.storage.live import LiveJournal

T = TypeVar("T")

# How long a worker's start waits for git, which mostly answers in a tenth of that.
_GIT_SECONDS = 0.1


class _SharedView:
    """A view of a state that other threads change. Each look at it is a `read` of its own."""

    def __init__(self, view: StudyView, journal: LiveJournal) -> None:
        self._view, self._journal = view, journal

    def at(self, seq: int) -> "_SharedView":
        return _SharedView(self._view.at(seq), self._journal)

    def __dir__(self) -> list[str]:
        return dir(self._view)

    def __getattr__(self, name: str) -> Any:
        found = self._within_read(getattr, self._view, name)
        return partial(self._within_read, found) if callable(found) else found

    def _within_read(self, function: Callable[..., T], *arguments: Any, **keywords: Any) -> T:
        with self._journal.exclusive():
            return function(*arguments, **keywords)


class Worker:
    """`role` gives the fields of its record beyond who it is, such as its sampler."""

    def __init__(
        self,
        journal: LiveJournal,
        study_id: int = -1,
        role: Callable[[], Mapping[str, Any]] = describe_software,
    ) -> None:
        self.journal, self.study_id, self._role = journal, study_id, role
        self.id: int | None = None
        self.identity = journal.storage.identify_worker()
        self._sampler_lock = threading.RLock()
        self.watcher: Watcher | None = None
        # The provenance that the journal has, and the seq at which the watcher began.
        self._written: Facts = {}
        self._watched_since = 0

    def watch_provenance(self, source: str | None, with_packages: bool, **more: Any) -> None:
        """Look afresh. What is found goes into the next move, and news of it into later ones."""
        if path := (storage := self.journal.storage).path:
            self.watcher = storage.probes.watch_provenance(source, path, with_packages, **more)
            self._watched_since = self.journal.head.seq + 1
            self.await_provenance(_GIT_SECONDS)

    def await_provenance(self, seconds: float) -> None:
        if self.watcher:
            with self.journal.exclusive():
                self.watcher.look(seconds)

    @contextmanager
    def read(self, fresh: bool = False) -> Iterator[StudyState]:
        """As `LiveJournal.read`, for this worker's study."""
        with self.journal.read(fresh=True) if fresh else self.journal.exclusive():
            yield self.study()

    def study(self) -> StudyState:
        return self.journal.study(self.study_id)

    def view(self, seq: int | None = None) -> StudyView:
        """To be used within `read`."""
        return self.journal.view(self.study_id, seq)

    def snapshot(self, number: int, place: Place) -> FrozenTrial:
        with self.journal.read() as state:
            return freeze(state, study := self.study(), study.trials[number], place)

    @contextmanager
    def sampling(self) -> Iterator[Callable[[StudyView], StudyView]]:
        """One thread's turn at the sampler, never within a `read`. It yields a wrapper for views.

        If there are other threads, they go on reporting meanwhile.
        """
        with self._sampler_lock:
            if may_lose_the_gil():
                yield lambda view: cast("StudyView", _SharedView(view, self.journal))
            else:
                with self.journal.exclusive():
                    yield lambda view: view

    def is_read_only(self) -> bool:
        """If so, what it would write is dropped."""
        return dry_run.protects(self.journal.id, self.journal.storage.path)

    def commit(self, build: Callable[[Draft, StudyState], T]) -> T:
        """As `LiveJournal.commit`, with this worker's study as it is under the lock."""
        return self.write(lambda draft: build(draft, live_study(draft.state, self.study_id)))

    def write(self, build: Callable[[Draft], T]) -> T:
        """The worker describes itself with the first thing that it writes."""

        def build_as_me(draft: Draft) -> tuple[T, int | None, Facts]:
            if about is None:
                draft.worker = self.id or 0
            else:
                draft.introduce(about)
            result = build(draft)
            is_idle = about is not None and len(draft.records) == 1 and not draft.sync
            if is_idle or self.is_read_only():
                draft.records.clear()
            written = facts if facts is self._written else self._add_provenance(draft, facts)
            return result, draft.worker if draft.records else self.id, written

        with self.journal.exclusive():
            about = None if self.id is not None else {**self._role(), **self.identity}
            facts = self.watcher.look() if self.watcher else self._written
            result, self.id, self._written = self.journal.commit(build_as_me)
            return result

    def _add_provenance(self, draft: Draft, facts: Facts) -> Facts:
        """Returns what the journal will then have."""
        moves = (record for record in draft.records if record["op"] in ("transition", "stop"))
        if (carrier := next(moves, None)) is None:
            return self._written
        if news := news_in(facts, self._written):
            # Git may answer after the first trials have ended, and its answer holds for them too.
            since = {"since": self._watched_since} if "git" in news else {}
            carrier["provenance"] = encode_members(news | since)
        return facts
