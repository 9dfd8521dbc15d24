"""One worker on one study: who it is, every attempt that it holds, its exit and its forks."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeVar

from atune.host.forks import tell_of_forks
from atune.journal.draft import Draft
from atune.journal.state import StudyState
from atune.journal.study_rules import live_study
from atune.model.budget import Budget
from atune.model.clock import Clock, SystemClock
from atune.model.config import StudyConfig
from atune.model.errors import (
    AtuneError,
    BudgetExhausted,
    Conflict,
    JournalChanged,
    StorageError,
    UsageError,
)
from atune.model.states import RUNNING
from atune.runners import outcome
from atune.runners.outcome import Outcome
from atune.samplers.protocol import Sampler
from atune.schedulers.protocol import Scheduler
from atune.storage.folders import Folders
from atune.storage.live import LiveJournal
from atune.storage.protocol import Storage
from atune.study.attempt import Attempt
from atune.study.claims import NO_POINT_LEFT, NOTHING_ASSIGNED, Claim, claim
from atune.study.components import Components
from atune.study.failover import Failover, Requeue, add_retry, watched_trials
from atune.study.monitor import Monitor
from atune.study.run import Home, Run
from atune.study.worker import Worker

T = TypeVar("T")
# The class `Study`, which lies above this file.
Handle = Callable[["Session"], object]


@dataclass(frozen=True)
class Options:
    """What a handle adds to its study. A sampler or scheduler of None is the stored one."""

    sampler: Sampler | None = None
    scheduler: Scheduler | None = None
    clock: Clock = field(default_factory=SystemClock)
    budget: Budget = field(default_factory=Budget)
    n_jobs: int = 1
    failover: Failover | None = field(default_factory=Requeue)


class Address(NamedTuple):
    """All that another process needs to work on the same study. Unpickling it opens nothing."""

    storage: Storage
    journal_id: str | None
    study_id: int
    options: Options

    def open(self) -> "Session":
        journal = LiveJournal(self.storage, self.options.clock)
        if self.journal_id not in (None, journal.id):
            name = self.storage.name
            raise JournalChanged(f"{name} is not the journal that this study was opened on")
        with journal.read() as state:
            config = live_study(state, self.study_id).config
        return Session(journal, config, self.study_id, self.options)

    def reopen(
        self, handle: Handle, number: int, epoch: int, replicate: int | None, boundary: int | None
    ) -> Run:
        session = self.open()
        return Run(session.join(number, epoch), session.home(handle(session)), replicate, boundary)


class Session:
    """`role` is for a worker that does not sample, and so must name no sampler."""

    def __init__(
        self,
        journal: LiveJournal,
        config: StudyConfig,
        study_id: int | None,
        options: Options,
        role: Callable[[float], dict[str, Any]] | None = None,
    ) -> None:
        self.journal, self.config, self.options = journal, config, options
        with journal.read() as state:
            binder = None if study_id is None else state.studies[study_id].binder
            stored = {} if binder is None else state.workers[binder].about
        self.components = Components(config, options.sampler, options.scheduler, stored)
        timeout = (options.failover or Requeue()).timeout
        self._role = partial(role or self.components.describe_worker, timeout)
        self._start(-1 if study_id is None else study_id)
        tell_of_forks(self)

    def after_fork(self) -> None:
        """A forked child is a new worker, and holds nothing."""
        self._start(self.worker.study_id)

    def _start(self, study_id: int) -> None:
        self.worker = Worker(self.journal, study_id, self._role)
        self.monitor = Monitor(
            self.worker, self.options.failover, self.options.budget, self._at_exit
        )
        self.attempts: dict[int, Attempt] = {}
        # Stops the call of `optimize` that is under way, if one is.
        self.stop: Callable[[str], None] | None = None

    @property
    def address(self) -> Address:
        return Address(self.journal.storage, self.journal.id, self.worker.study_id, self.options)

    def home(self, handle: object) -> Home:
        path, study_id = self.journal.storage.path, self.worker.study_id
        reopen = partial(self.address.reopen, type(handle)) if path else None
        return Home(handle, Folders(path, self.journal.id, study_id, self.config.name), reopen)

    @contextmanager
    def optimizing(self, stop: Callable[[str], None]) -> Iterator[None]:
        with self.journal.exclusive():
            if self.stop:
                raise UsageError(
                    "this Study object is optimizing already: use n_jobs, or load the study a "
                    "second time"
                )
            self.stop = stop
            # A result that an earlier call could not write can no longer be told.
            self.attempts = {
                n: attempt for n, attempt in self.attempts.items() if not attempt.ahead
            }
        try:
            yield
        finally:
            self.stop = None

    def create_study(self, is_missing: Callable[[Draft], bool]) -> bool:
        """Whether we did, and not another worker."""

        def build(draft: Draft) -> int:
            if not is_missing(draft):
                return -1
            draft.sync = True
            return draft.create_study(self.config)

        self.worker.study_id = self.worker.write(build)
        return self.worker.study_id >= 0

    def hold(self, taken: Claim, ahead: bool, runs_here: bool = True) -> Attempt:
        """With `runs_here` the calling thread runs it, so a crash of that thread is its fault."""
        attempt = Attempt(self.worker, self.components, *taken, ahead=ahead)
        self.attempts[taken.number] = attempt
        if runs_here:
            self.monitor.note_running(taken.number)
        return attempt

    def let_go(self, attempt: Attempt) -> None:
        if self.attempts.get(attempt.number) is attempt:
            del self.attempts[attempt.number]
            self.monitor.note_ended(attempt.number)

    def begin(self, attempt: Attempt) -> None:
        """Have the trial's parameters proposed. If the sampler fails, so does the trial."""
        try:
            attempt.begin()
        except StorageError:
            raise
        except Exception as error:
            self.finish(attempt, outcome.raised(error, why="could not start"), lambda *_: None)
            attempt.tell_sampler()
            raise

    def finish(self, attempt: Attempt, ended: Outcome, then: Callable[[Draft, StudyState], T]) -> T:
        with self.journal.exclusive():
            result = attempt.finish(ended, then)
            self.let_go(attempt)
            if attempt.lost and self.monitor.is_on:
                self.monitor.beat()  # Whoever took us for dead has removed our heartbeat.
        return result

    def ask(self, detached: bool) -> Attempt:
        def extra(draft: Draft, study: StudyState, taken: Claim) -> None:
            if detached:
                draft.add("detach", study=study.id, trial=taken.number, epoch=taken.epoch)
            draft.sync = True  # The caller may keep the number, so it must never be given again.

        with self.journal.exclusive():
            self.components.check()
            if not self.worker.watcher:
                self.worker.watch_provenance(None, with_packages=True)
            if not self.monitor.is_on:
                self.monitor.check_all()
            if not detached:
                self.monitor.start(until_exit=True)
            taken = claim(self.worker, self.components, self.options.budget, {"why": "ask"}, extra)
            if taken == NOTHING_ASSIGNED:
                raise BudgetExhausted(
                    "the scheduler has no trial to run now: tell a running one, if there is any"
                )
            if taken == NO_POINT_LEFT:
                raise BudgetExhausted("every point of the grid already has a trial")
            if isinstance(taken, str):
                raise BudgetExhausted(
                    f"the budget given to this Study object ({taken}) allows no more trials"
                )
            attempt = self.hold(taken, ahead=False, runs_here=not detached)
        self.begin(attempt)
        return attempt

    def join(self, number: int, epoch: int | None = None) -> Attempt:
        """Our own attempt at a trial, or else a way to write for whoever has it."""
        with self.worker.read() as study:
            held = self.attempts.get(number)
            if held and epoch in (None, held.epoch) and (not held.ahead or held.lost):
                return held
            is_running = 0 <= number < len(study.trials) and study.trials[number].state is RUNNING
        with self.worker.read(fresh=not is_running) as study:
            trial = study.trial(number)
            if epoch is None and trial.state is not RUNNING:
                advice = "" if trial.state.is_finished() else ", so take it with ask() first"
                raise Conflict(
                    f"trial {number} is {trial.state}: only a running trial can be told{advice}"
                )
            attempt = Attempt(self.worker, self.components, number, epoch or trial.epoch, False)
            attempt.join(trial)
            if epoch is None and trial.unconfirmed:
                # It was claimed by `optimize`, which may not have noted the values that it used.
                attempt.add("params", used=list(trial.params()[0]))
            return attempt

    def give_back(self, draft: Draft, study: StudyState, why: str) -> None:
        """End each trial of `optimize` with its result if it has one, and else release it.

        The journal says which they are, because a claim can be written without our learning of it.
        """
        for trial in watched_trials(study).get(draft.worker, []):
            if trial.unconfirmed:
                attempt = self.attempts.get(trial.number)
                if attempt is None or attempt.epoch != trial.epoch:
                    attempt = Attempt(self.worker, self.components, trial.number, trial.epoch, True)
                ended, failover = attempt.unwritten or outcome.released(why), self.options.failover
                if ended.is_death and failover:
                    add_retry(draft, study, trial, ended.why, failover, self.monitor.trial_limit)
                else:
                    attempt.add_end(draft, study, ended)

    def _at_exit(self, on_purpose: bool) -> None:
        """A process that exits on purpose leaves its asked trials running, to be told by number."""

        def build(draft: Draft, study: StudyState) -> None:
            for trial in watched_trials(study).get(draft.worker, []):
                if trial.number in asked:
                    draft.add_to(study, trial, "detach")
                    draft.sync = True

        asked = {number for number, attempt in self.attempts.items() if not attempt.ahead}
        if asked and not on_purpose:
            return
        try:
            with self.journal.exclusive():
                if asked:
                    self.worker.commit(build)
                self.monitor.stop_if_idle()
        except AtuneError as error:
            logging.getLogger("atune").warning(
                "could not record the state of the trials from ask(), so they may be run again: %s",
                error,
            )
