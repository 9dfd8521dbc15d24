"""One call of `optimize`: claim a trial, run it, and commit its end with the next claim."""

import logging
import signal
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from queue import Empty, SimpleQueue

from atune.journal.draft import Draft
from atune.journal.entry import TrialEntry
from atune.journal.state import StudyState
from atune.model.budget import Budget
from atune.model.errors import (
    AtuneError,
    NeedsCheckpoint,
    ResultNotWritten,
    StorageError,
    TooManyFailures,
)
from atune.model.states import COMPLETE, FAILED, RUNNING
from atune.model.trial import FrozenTrial
from atune.study import ending, outcome
from atune.study.attempt import Attempt
from atune.study.binding import Binding
from atune.study.claims import NOTHING_ASSIGNED, Claim, add_claim, claim, find_work
from atune.study.evaluation import Objective, evaluate
from atune.study.fingerprint import fingerprint
from atune.study.outcome import Outcome
from atune.study.progress import ProgressBar
from atune.study.proposing import FirstDraw, foresee
from atune.study.scheduling import gives_no_checkpoints, pausing
from atune.study.signals import SignalGuard
from atune.study.streak import FailureStreak
from atune.study.watch import Watch

log = logging.getLogger("atune")


class Run:
    def __init__(
        self,
        binding: Binding,
        watch: Watch,
        streak: FailureStreak,
        objective: Objective,
        budget: Budget,
        callbacks: Sequence[Callable[[FrozenTrial], object]],
    ) -> None:
        self._binding, self._watch, self._streak = binding, watch, streak
        self._objective, self._budget, self._callbacks = objective, budget, callbacks
        self._code = fingerprint(objective)
        self._mutex = binding.journal.mutex
        self._attempts: dict[int, Attempt] = {}
        # Results that an objective has returned and the journal does not yet hold.
        self._unwritten: dict[Attempt, Outcome] = {}
        self._started = self._over = False
        self._bar: ProgressBar | None = None
        self._jobs = 1
        self._limit = "trials"
        self._error: BaseException | None = None
        self.stop_reason: str | None = None
        main = threading.main_thread().ident
        self._signals = SignalGuard(
            lambda: binding.journal.busy == main, lambda: self.stop("signal")
        )

    def stop(self, why: str) -> None:
        """Claim nothing more. Trials that are running go on to their end."""
        self.stop_reason = self.stop_reason or why

    def run(self, jobs: int, show_progress: bool) -> None:
        self._jobs = jobs
        with self._signals:
            try:
                try:
                    if show_progress:
                        self._bar = ProgressBar(self._binding.config.name, self._budget.trials)
                    self._work_until_settled()
                finally:
                    self._signals.releasing()
            except BaseException as error:
                self._error = self._error or error
            self._leave()
            if self._error:
                raise self._error
        self._check_result()

    def _work_until_settled(self) -> None:
        self._watch.enter(self._budget.trials)
        with self._mutex:
            if self._own_trials(self._binding.study()):
                self._binding.commit(partial(self._add_releases, why="left by an earlier run"))
        while True:
            self._work_in_threads() if self._jobs > 1 else self._work()
            if self._error or self._signals.received:
                return
            self._watch.settle(
                lambda: self._has_work() or bool(self.stop_reason) or self._limit == "deadline"
            )
            if not self._has_work():
                return

    def _has_work(self) -> bool:
        with self._mutex:
            found = find_work(self._binding, self._budget)
            if isinstance(found, str):
                self._limit = found
            return self.stop_reason is None and not isinstance(found, str)

    def _work_in_threads(self) -> None:
        # From the threads: None as each ends, or an event for this thread to set.
        calls: SimpleQueue[threading.Event | None] = SimpleQueue()

        def let_handlers_run() -> None:
            calls.put(answered := threading.Event())
            while not (answered.wait(0.1) or self._over):
                pass

        def work() -> None:
            try:
                self._work(let_handlers_run)
            except BaseException as error:
                self._error = self._error or error
                self.stop("error")
            calls.put(None)

        # Daemons, because after a signal nobody waits for trials that were released.
        threads = [threading.Thread(target=work, daemon=True) for _ in range(self._jobs)]
        for thread in threads:
            thread.start()
        working = len(threads)
        while working and not self._signals.received:
            with suppress(Empty):
                if call := calls.get(timeout=0.1):
                    call.set()
                else:
                    working -= 1
        for thread in () if working else threads:
            thread.join()

    def _work(self, let_handlers_run: Callable[[], None] = lambda: None) -> None:
        attempt, signals = None, self._signals
        while attempt := attempt or self._claim():
            ending.begin(attempt)
            if signals.received:
                return
            signals.expose(True)
            ended = evaluate(attempt, self._objective, lambda: signals.raised is not None)
            signals.expose(False)
            if ended.state is FAILED:
                let_handlers_run()
            # What an objective makes of being interrupted is no result, and nor is an error
            # that the same signal caused, by killing a data loader for example.
            if signals.raised or (signals.received and ended.state is FAILED):
                return
            self._unwritten[attempt] = ended
            attempt = self._finish(attempt, ended)

    def _claim(self) -> Attempt | None:
        with self._mutex:
            if not self._has_work():
                return None
            self._watch.start()
            taken = claim(self._binding, self._budget, True, self._add_start)
            return self._attempt(taken if isinstance(taken, Claim) else None)

    def _add_start(self, draft: Draft, study: StudyState, taken: Claim) -> None:
        if not self._started:
            limits = {k: v for k, v in asdict(self._budget).items() if v is not None}
            draft.add("start", study=study.id, budget=limits, jobs=self._jobs, **self._code)

    def _add_claim(self, draft: Draft, study: StudyState, early: FirstDraw | None) -> Claim | None:
        taken = self.stop_reason or add_claim(draft, study, self._budget, ahead=True)
        if isinstance(taken, str):
            return None
        if early and early.number == taken.number == len(study.trials):
            early.add(draft, study, taken.epoch)
        return taken

    def _attempt(self, taken: Claim | None) -> Attempt | None:
        if taken is None:
            return None
        self._started = True
        attempt = self._attempts[taken.number] = Attempt(self._binding, *taken, ahead=True)
        return attempt

    def _finish(self, attempt: Attempt, ended: Outcome) -> Attempt | None:
        with self._mutex:
            if self._over:
                return None
            if not attempt.lost and (broken := self._streak.count(ended)):
                self._error = self._error or broken
                self.stop("failures")
            scheduler = pausing(self._binding.scheduler)
            if (
                scheduler
                and ended.state is COMPLETE
                and gives_no_checkpoints(self._binding.study(), attempt.entry())
            ):
                error = NeedsCheckpoint(type(scheduler).__name__, attempt.number)
                self._error = self._error or error
                self.stop("no checkpoint")
            # A callback may stop the study, and an assignment must see how this trial ended.
            if self._callbacks or scheduler:
                taken = ending.end(attempt, ended, lambda draft, study: None)
            else:
                early = foresee(self._binding, attempt.entry(), attempt.distributions)
                taken = ending.end(attempt, ended, partial(self._add_claim, early=early))
            del self._unwritten[attempt]
            if attempt.lost:
                self._watch.beat()  # Whoever took us for dead has removed our pulse.
            if self._attempts.get(attempt.number) is attempt:
                del self._attempts[attempt.number]
            following = self._attempt(taken)
            if self._bar:
                self._bar.show(self._binding.study())
            if not self._callbacks or attempt.lost or not ended.state.is_finished():
                return following
            frozen = self._binding.view().trial(attempt.number)
        self._signals.expose(True)
        for callback in self._callbacks:
            callback(frozen)
        self._signals.expose(False)
        return None

    def _own_trials(self, study: StudyState) -> list[TrialEntry]:
        """Asked of the journal, because a claim can be written without our learning of it."""
        me, running = self._binding.worker.id, map(study.trials.__getitem__, study.open[RUNNING])
        return [trial for trial in running if trial.worker == me and trial.unconfirmed]

    def _add_releases(self, draft: Draft, study: StudyState, why: str) -> None:
        for trial in self._own_trials(study):
            attempt = self._attempts.get(trial.number)
            if attempt is None or attempt.epoch != trial.epoch:
                attempt = Attempt(self._binding, trial.number, trial.epoch, ahead=True)
            attempt.add_end(draft, study, self._unwritten.get(attempt) or outcome.released(why))

    def _leave(self) -> None:
        """End or release what still runs here, and say why this run ends."""
        why = self.stop_reason or (type(self._error).__name__ if self._error else self._limit)
        if self._signals.received:
            why = signal.Signals(self._signals.received).name
        self.stop(why)
        self._over = True

        def build(draft: Draft, study: StudyState) -> None:
            self._add_releases(draft, study, why)
            if self._started:
                draft.add("stop", study=study.id, why=why)

        unwritten = self._unwritten
        try:
            with self._mutex:
                for attempt in self._attempts.values():
                    attempt.lost = attempt.lost or not attempt.ended
                # After a storage error the trials are left to fail-over.
                known = self._binding.worker.id is not None
                if known and not isinstance(self._error, StorageError):
                    self._binding.commit(build)
                    unwritten = {}
                if self._bar:
                    self._bar.show(self._binding.study(), last=True)
        except AtuneError as error:
            log.warning("could not record the end of this run: %s", error)
        finally:
            self._show(unwritten.copy(), why)
            self._watch.leave(list(unwritten))
            if self._bar:
                self._bar.close()

    def _show(self, unwritten: dict[Attempt, Outcome], why: str) -> None:
        """An error carries one result at most, and SIGTERM shows no error."""
        error = None if self._signals.received else self._error
        carried = error.number if isinstance(error, ResultNotWritten) else None
        for attempt, ended in unwritten.items():
            if ended.state.is_finished() and not attempt.ended and attempt.number != carried:
                cause = f"The run ended first ({why})"
                log.error(ResultNotWritten(attempt.number, ended.values, attempt.params, cause))

    def _check_result(self) -> None:
        with self._mutex:
            study = self._binding.study()
            count = len(study.trials)
            if count and study.counts[FAILED] == count:
                last = study.trials[study.finished[-1]]
                raise TooManyFailures(
                    f"all {count} trials of the study failed, the last with {last.extras.error}"
                ) from self._streak.last_cause
        if not self._started and self._limit == NOTHING_ASSIGNED:
            log.warning("the scheduler has no work for this worker, so no trial was run")
        elif not self._started:
            log.warning(
                "study %r has %d trials and its budget (%s) is met, so none was run. "
                "The budget is the study's total: raise it to go on",
                *(self._binding.config.name, count, self._limit),
            )
