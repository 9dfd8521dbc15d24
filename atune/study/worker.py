"""A worker: one handle in one process, and the name under which it writes."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from atune.host.forks import tell_of_forks
from atune.host.identity import describe_software
from atune.journal.draft import Draft
from atune.storage.live import LiveJournal

T = TypeVar("T")


class Worker:
    """`role` gives the fields of its record beyond who it is, such as its sampler."""

    def __init__(
        self, journal: LiveJournal, role: Callable[[], Mapping[str, Any]] = describe_software
    ) -> None:
        self.journal, self._role = journal, role
        self.after_fork()
        tell_of_forks(self)

    def after_fork(self) -> None:
        self.id: int | None = None
        self.identity = self.journal.storage.identify_worker()

    def commit(self, build: Callable[[Draft], T]) -> T:
        """As `LiveJournal.commit`. The worker describes itself with the first thing it writes."""
        with self.journal.mutex:
            about = None if self.id is not None else {**self._role(), **self.identity}

            def build_as_me(draft: Draft) -> tuple[T, int | None]:
                if about is not None:
                    draft.introduce(about)
                    result = build(draft)
                    if len(draft.records) == 1 and not draft.sync:
                        draft.records.clear()
                        return result, None
                else:
                    draft.worker = self.id or 0
                    result = build(draft)
                return result, draft.worker

            result, self.id = self.journal.commit(build_as_me)
            return result
