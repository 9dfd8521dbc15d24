"""One call of `optimize`: claim a trial, run it, and commit its end with the next claim."""

import logging
import signal
import threading
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial

from atune.journal.draft import Draft
from atune.journal.state import StudyState
from atune.model.budget import Budget
from atune.model.errors import (
    AtuneError,
    NeedsCheckpoint,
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
from atune.study.scheduling import pausing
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
                if show_progress:
                    self._bar = ProgressBar(self._binding.config.name, self._budget.trials)
                self._watch.limit, self._watch.running = self._budget.trials, True
                self._watch.patrol()
                while True:
                    self._work_in_threads() if jobs > 1 else self._work()
                    if self._error or self._signals.received:
                        break
                    self._watch.settle(self._has_work)
                    if not self._has_work():
                        break
            except BaseException as error:
                self._error = self._error or error
            self._signals.releasing()
            self._leave()
            if self._error:
                raise self._error
        self._check_result()

    def _has_work(self) -> bool:
        with self._mutex:
            found = find_work(self._binding, self._budget)
            if isinstance(found, str):
                self._limit = found
            return self.stop_reason is None and not isinstance(found, str)

    def _work_in_threads(self) -> None:
        def work() -> None:
            try:
                self._work()
            except BaseException as error:
                self._error = self._error or error
                self.stop("error")

        # Daemons, because after a signal nobody waits for trials that were released.
        threads = [threading.Thread(target=work, daemon=True) for _ in range(self._jobs)]
        for thread in threads:
            thread.start()
        for thread in threads:
            while thread.is_alive():
                thread.join(0.1)  # A signal that lands on another thread wakes no endless wait.

    def _work(self) -> None:
        attempt = None
        while attempt := attempt or self._claim():
            ending.begin(attempt)
            ended = evaluate(attempt, self._objective, lambda: self._signals.interrupted)
            # What an objective makes of being interrupted is no result, and nor is an error
            # that the same signal caused, by killing a data loader for example.
            if self._signals.interrupted or (self._signals.received and ended.state is FAILED):
                return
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
            if scheduler and ended.state is COMPLETE and attempt.entry().checkpoint() is None:
                error = NeedsCheckpoint(type(scheduler).__name__, attempt.number)
                self._error = self._error or error
                self.stop("no checkpoint")
            # A callback may stop the study, and an assignment must see how this trial ended.
            if self._callbacks or scheduler:
                taken = ending.end(attempt, ended, lambda draft, study: None)
            else:
                early = foresee(self._binding, attempt.entry(), attempt.distributions)
                taken = ending.end(attempt, ended, partial(self._add_claim, early=early))
            if self._attempts.get(attempt.number) is attempt:
                del self._attempts[attempt.number]
            following = self._attempt(taken)
            if self._bar:
                self._bar.show(self._binding.study())
            if not self._callbacks or attempt.lost or not ended.state.is_finished():
                return following
            frozen = self._binding.view().trial(attempt.number)
        for callback in self._callbacks:
            callback(frozen)
        return None

    def _leave(self) -> None:
        """Release what still runs here, and say why this run ends."""
        why = self.stop_reason or (type(self._error).__name__ if self._error else self._limit)
        if self._signals.received:
            why = signal.Signals(self._signals.received).name
        self.stop(why)

        def build(draft: Draft, study: StudyState) -> None:
            # Asked of the journal, because a signal can fall between a claim and our note of it.
            for trial in map(study.trials.__getitem__, study.open[RUNNING]):
                if trial.worker == draft.worker and trial.unconfirmed:
                    attempt = self._attempts.get(trial.number)
                    if attempt is None or attempt.epoch != trial.epoch:
                        attempt = Attempt(self._binding, trial.number, trial.epoch, ahead=True)
                    attempt.add_end(draft, study, outcome.released(why))
            if self._started:
                draft.add("stop", study=study.id, why=why)

        try:
            with self._mutex:
                self._over = True
                for attempt in self._attempts.values():
                    attempt.lost = attempt.lost or not attempt.ended
                # After a storage error the trial is left to fail-over.
                known = self._binding.worker.id is not None
                if known and not isinstance(self._error, StorageError):
                    self._binding.commit(build)
                self._watch.stop_if_idle()
                if self._bar:
                    self._bar.show(self._binding.study(), last=True)
        except AtuneError as error:
            log.warning("could not record the end of this run: %s", error)
        finally:
            self._watch.running = False
            if self._bar:
                self._bar.close()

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
