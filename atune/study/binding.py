"""One worker's binding to one study: what every part of a handle shares."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from atune.host.identity import describe_software
from atune.journal.draft import Draft
from atune.journal.state import StudyState
from atune.journal.study_rules import live_study
from atune.journal.view import StudyView
from atune.model.budget import Budget
from atune.model.clock import Clock, SystemClock
from atune.model.config import StudyConfig
from atune.model.errors import JournalChanged
from atune.model.trial import FrozenTrial
from atune.samplers.protocol import Sampler
from atune.schedulers.protocol import Scheduler
from atune.storage.live import LiveJournal
from atune.storage.protocol import Storage
from atune.study import components
from atune.study.failover import Failover, Requeue
from atune.study.worker import Worker

T = TypeVar("T")


@dataclass(frozen=True)
class Options:
    """What a handle adds to its study. A sampler or scheduler of None is the stored one."""

    sampler: Sampler | None = None
    scheduler: Scheduler | None = None
    clock: Clock = field(default_factory=SystemClock)
    budget: Budget = field(default_factory=Budget)
    n_jobs: int = 1
    failover: Failover | None = field(default_factory=Requeue)


class Binding:
    def __init__(
        self, journal: LiveJournal, config: StudyConfig, study_id: int | None, options: Options
    ) -> None:
        self.journal, self.config, self.options = journal, config, options
        self.study_id = -1 if study_id is None else study_id
        self.worker = Worker(journal, self._role)
        state = journal.state
        stored = {} if study_id is None else state.workers[state.studies[study_id].binder].about
        self.described = {
            role: stored.get(role, default) if given is None else components.describe(role, given)
            for role, default in components.DEFAULTS.items()
            for given in [getattr(options, role)]
        }
        self.differs_from_stored = any(stored.get(k) != v for k, v in self.described.items())

    @cached_property
    def sampler(self) -> Sampler:
        sampler: Sampler = self._component("sampler")
        return sampler

    @cached_property
    def scheduler(self) -> Scheduler:
        scheduler: Scheduler = self._component("scheduler")
        return scheduler

    @cached_property
    def after_trial(self) -> Callable[[StudyView, FrozenTrial], object] | None:
        return getattr(self.sampler, "after_trial", None) if self._can_load("sampler") else None

    @property
    def timeout_seconds(self) -> float:
        return (self.options.failover or Requeue()).timeout

    def __reduce__(self) -> tuple[Any, ...]:
        journal_id = self.journal.state.header["id"]
        return _bind_again, (self.journal.storage, journal_id, self.study_id, self.options)

    def check_components(self) -> None:
        """Raise now, and not in mid-trial, if the sampler or scheduler cannot be had."""
        components.check(self.config, self.sampler, self.scheduler)

    def is_same_study(self, other: "Binding") -> bool:
        same_journal = self.journal.state.header == other.journal.state.header
        return same_journal and self.study_id == other.study_id

    def study(self) -> StudyState:
        """The state as last read. Hold the journal's mutex while using it."""
        return live_study(self.journal.state, self.study_id)

    def view(self, seq: int | None = None) -> StudyView:
        return StudyView(self.journal.state, self.study(), seq)

    def commit(self, build: Callable[[Draft, StudyState], T]) -> T:
        return self.worker.commit(lambda draft: build(draft, self.study()))

    def _component(self, role: str) -> Any:
        given = getattr(self.options, role)
        component = components.rebuild(role, self.described[role]) if given is None else given
        self.described[role] = components.describe(role, component)
        components.check(self.config, component)
        return component

    def _can_load(self, role: str) -> bool:
        """A handle that only enqueues or tells need not have someone else's own sampler."""
        return getattr(self.options, role) is not None or not self.described[role].get("custom")

    def _role(self) -> dict[str, Any]:
        loadable = [getattr(self, role) for role in components.DEFAULTS if self._can_load(role)]
        libraries = [name for part in loadable for name in getattr(part, "libraries", ())]
        role = {"binds": self.config.name, "timeout": self.timeout_seconds}
        return role | self.described | describe_software(libraries)


def _bind_again(storage: Storage, journal_id: str, study_id: int, options: Options) -> Binding:
    journal = LiveJournal(storage, options.clock)
    if journal.state.header["id"] != journal_id:
        raise JournalChanged(f"{storage.name} is not the journal that this study was opened on")
    return Binding(journal, live_study(journal.state, study_id).config, study_id, options)
