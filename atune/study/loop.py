"""One call of `optimize`. Each slot goes round this loop, and only the session writes.

claim ──> session.begin ──> evaluate ──> runner.run(trial, slot) ──> session.finish
  ^        (parameters)        │             │ messages                   │
  │                            └── Run <─────┘                            │
  └──────────────── in the same commit, where it can be ──────────────────┘
"""

import logging
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from atune.host import forks
from atune.host.memory import collect_garbage
from atune.journal.draft import Draft
from atune.journal.records import Record
from atune.journal.state import StudyState
from atune.model.budget import Budget
from atune.model.errors import AtuneError, ResultNotWritten, StorageError
from atune.model.states import COMPLETE, FAILED, PAUSED, WAITING
from atune.model.trial import FrozenTrial
from atune.runners import outcome
from atune.runners.fingerprints import source_file
from atune.runners.outcome import Outcome
from atune.runners.protocol import GRACE_SECONDS, Runner, Slot
from atune.runners.threads import work_in_threads
from atune.runners.trial import Trial
from atune.samplers.asking import FirstDraw, first_draw
from atune.samplers.random import Random
from atune.study.attempt import Attempt
from atune.study.claims import (
    HALTING,
    NO_POINT_LEFT,
    NOTHING_ASSIGNED,
    Claim,
    add_claim,
    claim,
    find_work,
    is_foreseeable,
)
from atune.study.components import check_note
from atune.study.evaluation import evaluate
from atune.study.failover import must_run_alone
from atune.study.faults import FailureStreak, why_endless
from atune.study.goals import GOALS, why_met
from atune.study.progress import Progress
from atune.study.queueing import failed_for_rerun
from atune.study.run import Home
from atune.study.session import Session
from atune.study.signals import SignalGuard

if TYPE_CHECKING:
    from atune.host.devices import Devices, Group

_WAIT_SECONDS, _LAST_WAIT_FOR_GIT_SECONDS = 0.2, 5.0

log = logging.getLogger("atune")


class Plan(NamedTuple):
    """How many trials run at once, on what, and for how long. See `Slot`."""

    jobs: int = 1
    devices: "Devices | None" = None
    time_limit: float | None = None
    grace: float = GRACE_SECONDS


class Loop:
    """It stops after the first outcome for which `is_last` holds."""

    def __init__(
        self,
        session: Session,
        home: Home,
        runner: Runner,
        budget: Budget,
        plan: Plan,
        callbacks: Sequence[Callable[[FrozenTrial], object]] = (),
        streak: FailureStreak | None = None,
        is_last: Callable[[Outcome], bool] | None = None,
    ) -> None:
        self.session, self.runner, self.budget, self.callbacks = session, runner, budget, callbacks
        self._worker, self._plan, self._is_last = session.worker, plan, is_last
        self._streak, self._code = streak or FailureStreak(), runner.description
        self.home = home
        grace = 0.0 if runner.is_inline else plan.grace
        self.signals = SignalGuard(session.journal.is_busy_in, lambda: self.stop("signal"), grace)
        self.has_run = self._is_recorded = self._is_interrupted = self._is_over = False
        self._progress = Progress(False, None)
        self._limit = "trials"
        self._stop_reason: str | None = None
        self.error: BaseException | None = None
        with self._worker.read(fresh=True) as study:
            self.finished_before = len(study.finished)
            codes = study.code, self._code.get("code")
            self._is_code_changed = all(codes) and codes[0] != codes[1]

    def stop(self, why: str) -> None:
        """Claim nothing more. Trials that are running go on to their end."""
        self._stop_reason = self._stop_reason or why

    def fail(self, error: BaseException, why: str = "error") -> None:
        """The first error is raised once the trials that are running have ended."""
        self.error = self.error or error
        self.stop(why)

    def run(self, progress: Progress | None, work: Callable[[], None] | None = None) -> None:
        """`work` has the trials run elsewhere, and returns when there are none to run."""
        with self.signals:
            try:
                try:
                    # An executor's worker comes here for each shift, and its code stays the same.
                    if not work and (progress or not self._worker.watcher):
                        self._watch_provenance()
                    if progress:
                        self._progress = progress
                        with self._worker.read() as study:
                            progress.begin(study, self.session.components, self._is_code_changed)
                    self._work_until_settled(work or self._work_in_slots)
                finally:
                    self.signals.releasing()
            except BaseException as error:
                self.error = self.error or error
            self._leave()
            if self.error:
                raise self.error

    def _watch_provenance(self) -> None:
        objective, is_isolated = self.runner.objective, not self.runner.is_inline
        source, is_python = objective and source_file(objective), objective is not None
        self._worker.watch_provenance(source, is_python, isolated=is_python and is_isolated)

    def has_work(self) -> bool:
        found = find_work(self._worker, self.session.components, self.budget)
        if isinstance(found, str):
            self._limit = found
        return self._stop_reason is None and not isinstance(found, str)

    def count(self, ended: Outcome) -> None:
        if broken := self._streak.count(ended):
            self.fail(broken, "failures")

    def show(self, number: int | None) -> None:
        """Update the progress bar, and pass a finished trial to the callbacks."""
        with self._worker.read() as study:
            self._progress.show(study)
            if number is None or not self.callbacks:
                return
            trial = self._worker.snapshot(number, self.home.folders)
        for callback in self.callbacks:
            self.signals.call_exposed(forks.call_here, callback, trial)

    def check_result(self) -> None:
        """Raise or warn if the study is not where the caller would think."""
        with self._worker.read() as study:
            count, paused = len(study.trials), study.counts[PAUSED]
            all_failed = 0 < count == study.counts[FAILED]
            if all_failed and len(study.finished) > self.finished_before:
                error = study.trials[study.finished[-1]].extras.error
                raise self._streak.all_failed(count, error)
            if self.has_run and paused and not study.counts[COMPLETE]:
                text = (
                    "%d trial(s) are paused and none is complete: raise the budget to finish them"
                )
                log.warning(text, paused)
            if not self.has_run:
                log.warning("%s", self._why_none_ran(study, all_failed) + self._advice(study))

    def _advice(self, study: StudyState) -> str:
        advice = ""
        if self._is_code_changed:
            advice += (
                ". The objective's code has changed since those trials ran, so their results are "
                "of the old code: to start over, choose another name or journal"
            )
        how = self.runner.how_to_rerun
        if how and study.counts[FAILED] and (count := len(failed_for_rerun(study))):
            advice += f". {how} runs the {count} that failed again"
        return advice

    def _why_none_ran(self, study: StudyState, all_failed: bool) -> str:
        if self._limit == NOTHING_ASSIGNED:
            return "the scheduler has no work for this worker, so no trial was run"
        has = f"study {study.config.name!r} has {len(study.trials)} trials"
        if all_failed:
            has += ", which all failed in earlier runs,"
        elif study.carried:
            has += f", {study.carried} of them carried over,"
        if self._limit == NO_POINT_LEFT:
            return f"{has} and has covered its whole grid, so none was run"
        met = f"{has} and its budget ({self._limit}) is met, so none was run"
        if self._limit in GOALS:
            return f"{met}: {why_met(study, self.budget, self._limit)}"
        return f"{met}. The budget is the study's total: raise it to continue"

    def _work_until_settled(self, work: Callable[[], None]) -> None:
        monitor = self.session.monitor
        monitor.run_budget = self.budget
        monitor.check_all()
        if any(trial.unconfirmed for trial in monitor.own_trials()):
            self._worker.commit(partial(self.session.give_back, why="left by an earlier run"))
        while True:
            work()
            if self.error or self.signals.received:
                return
            monitor.settle(
                lambda: self.has_work() or bool(self._stop_reason) or self._limit in HALTING
            )
            if not self.has_work():
                return

    def _work_in_slots(self) -> None:
        def work_aside(let_handlers_run: Callable[[], None]) -> None:
            try:
                self._work(let_handlers_run)
            except BaseException as error:
                self.fail(error)

        def interrupt(error: BaseException) -> None:
            self._is_interrupted = True
            self.fail(error, type(error).__name__)

        def is_abandoned() -> bool:
            # A thread cannot be stopped. A process can, and is waited for until its grace is up.
            return self._is_leaving() if self.runner.is_inline else self.signals.raised is not None

        if self._plan.jobs > 1:
            work_in_threads(self._plan.jobs, work_aside, is_abandoned, interrupt)
        else:
            self._work(lambda: None)

    def _is_leaving(self) -> bool:
        return self._is_over or self._is_interrupted or self.signals.received is not None

    def _work(self, let_handlers_run: Callable[[], None]) -> None:
        plan, config, attempt = self._plan, self.session.config, None
        with ExitStack() as stack:
            devices = self._take_devices(stack)
            if (plan.devices and not devices) or not self.has_work():
                return
            slot = Slot(self._is_leaving, devices, plan.time_limit, plan.grace, self._abort)
            stack.enter_context(self.runner.serving(slot))
            call = partial(self._call, slot, let_handlers_run)
            how: Record = {"why": "optimize", "ahead": True}
            if devices:
                how["device"] = devices.name
            while attempt := attempt or self._claim(how):
                self.session.begin(attempt)
                if self._is_leaving():
                    return
                attempt = self._finish(attempt, evaluate(attempt, config, self.home, call), how)

    def _take_devices(self, stack: ExitStack) -> "Group | None":
        """Wait for devices that no other script has, for as long as there is work."""
        devices, has_waited = self._plan.devices, False
        while devices and self.has_work():
            if group := devices.take():
                stack.callback(devices.give_back, group)
                return group
            if not has_waited:
                has_waited = True
                log.warning("waiting for a device that another script is using")
            time.sleep(_WAIT_SECONDS)
            self.session.monitor.check_all()
        return None

    def _abort(self, ended: Outcome, error: Exception) -> None:
        self.fail(error, type(error).__name__)
        with self._worker.read(), suppress(AtuneError):
            for attempt in self._held():
                attempt.unwritten = ended
            self._worker.commit(partial(self.session.give_back, why=ended.why))
            for attempt in self._held():
                attempt.abandon()
                self.session.let_go(attempt)

    def _held(self) -> list[Attempt]:
        return [attempt for attempt in list(self.session.attempts.values()) if attempt.ahead]

    def _call(self, slot: Slot, let_handlers_run: Callable[[], None], trial: Trial) -> Outcome:
        signals, is_inline = self.signals, self.runner.is_inline
        try:
            ended = signals.call_exposed(self.runner.run, trial, slot, exposed=is_inline)
        except SystemExit as error:
            let_handlers_run()
            if signals.has_warned() or not is_inline:
                raise
            self.fail(error, "SystemExit")
            return outcome.raised(error, why="exited")
        if ended.packages and self._worker.watcher:
            with self._worker.journal.exclusive():
                self._worker.watcher.add_packages(ended.packages)
        if ended.state is FAILED:
            let_handlers_run()
        # What an objective makes of being interrupted is no result, and nor is an error that the
        # same signal caused, by killing a data loader for example.
        if signals.raised or (self._is_leaving() and ended.state is FAILED):
            return outcome.released("interrupted")
        if ended.state is FAILED and is_inline:
            collect_garbage()
        return ended

    def _claim(self, how: Record) -> Attempt | None:
        while True:
            with self._worker.read() as study:
                if not self.has_work():
                    # Another slot's trial may yet be a new best, and all slots then go on.
                    if self._limit != "patience" or self._stop_reason or not self._held():
                        return None
                elif not self._must_run_alone(study):
                    self.session.monitor.start()
                    components = self.session.components
                    taken = claim(self._worker, components, self.budget, how, self._add_start)
                    return self._hold(taken) if isinstance(taken, Claim) else None
            time.sleep(_WAIT_SECONDS)

    def _must_run_alone(self, study: StudyState) -> bool:
        """A death may not show which thread's trial caused it, so a suspect has no neighbours."""
        if self._plan.jobs == 1 or not self.runner.is_inline or not (held := self._held()):
            return False
        numbers = [*study.open[WAITING][:1], *(attempt.number for attempt in held)]
        return any(must_run_alone(study.trials[n], self.session.options.failover) for n in numbers)

    def _hold(self, taken: Claim) -> Attempt:
        self.has_run = self._is_recorded = True
        return self.session.hold(taken, ahead=True, runs_here=self.runner.is_inline)

    def _add_start(self, draft: Draft, study: StudyState, taken: Claim) -> None:
        if not self._is_recorded:
            limits = {k: v for k, v in asdict(self.budget).items() if v is not None}
            draft.add("start", study=study.id, budget=limits, jobs=self._plan.jobs, **self._code)

    def _add_claim(
        self, draft: Draft, study: StudyState, how: Record, early: FirstDraw | None
    ) -> Claim | None:
        finite = self.session.components.finite
        taken = self._stop_reason or add_claim(draft, study, self.budget, how, finite)
        if isinstance(taken, str):
            return None
        if early and early.number == taken.number == len(study.trials):
            early.add(draft, study, taken.epoch)
        return taken

    def _finish(self, attempt: Attempt, ended: Outcome, how: Record) -> Attempt | None:
        """Commit the outcome. Returns the next attempt, if it could be claimed along with that."""
        if ended.state is WAITING and self._is_leaving():
            return None
        attempt.unwritten, components = ended, self.session.components
        with self._worker.journal.exclusive():
            study = self._worker.study()
            if self._is_over:
                return None
            if not attempt.lost:
                self.count(ended)
            if endless := why_endless(study, attempt.number, ended, self.budget, components):
                self.fail(*endless)
            if self._is_last and self._is_last(ended):
                self.stop("end of shift")
            # A callback may stop the study, and an assignment or a goal must see this result.
            goes_alone = self.callbacks or components.pausing or self.budget.has_goal
            if goes_alone or self._must_run_alone(study):
                taken = self.session.finish(attempt, ended, lambda draft, study: None)
            else:
                early = self._draw_early(study, attempt)
                taken = self.session.finish(
                    attempt, ended, partial(self._add_claim, how=how, early=early)
                )
            following = self._hold(taken) if taken else None
        attempt.tell_sampler()
        if self._progress.bar or self.callbacks:
            self.show(attempt.number if ended.state.is_finished() and not attempt.lost else None)
        return following

    def _draw_early(self, study: StudyState, ending: Attempt) -> FirstDraw | None:
        components, number = self.session.components, len(study.trials)
        if not components.sampler_traits.ignores_history or components.finite:
            return None
        # The other slots wait meanwhile, and only our own sampler is known to be quick.
        if self._plan.jobs > 1 and type(components.sampler) is not Random:
            return None
        if not is_foreseeable(study, ending.number, ending.distributions):
            return None
        view = self._worker.view()
        space = components.sampler_traits.proposable(study.config, view.known_space)
        early = first_draw(components.sampler, view, number, space)
        check_note(components.sampler, early.drawn.note)
        return early

    def _leave(self) -> None:
        """End or release what still runs here, and say why this call ends."""
        why = self._stop_reason or (type(self.error).__name__ if self.error else self._limit)
        if self.signals.received:
            why = signal.Signals(self.signals.received).name
        self.stop(why)
        self._is_over, session = True, self.session
        held = self._held()

        def build(draft: Draft, study: StudyState) -> None:
            session.give_back(draft, study, why)
            if self._is_recorded:
                draft.add("stop", study=study.id, why=why)

        session.monitor.run_budget = None
        if self._is_recorded and not (self.error or self.signals.received):
            self._worker.await_provenance(_LAST_WAIT_FOR_GIT_SECONDS)
        for attempt in held:
            attempt.abandon()
        try:
            with self._worker.read() as study:
                try:
                    # After a storage error the trials are left to fail-over.
                    if self._worker.id is not None and not isinstance(self.error, StorageError):
                        self._worker.commit(build)
                        while held:
                            session.let_go(held.pop())
                finally:
                    session.monitor.stop_if_idle()
                self._progress.show(study, at_once=True)
        except AtuneError as error:
            log.warning("could not record the end of this run: %s", error)
        finally:
            self._log_unwritten(held, why)
            self._progress.close()

    def _log_unwritten(self, attempts: list[Attempt], why: str) -> None:
        """Each result that the journal lacks, but for the one that the caller is about to get."""
        raised = None if self.signals.received else self.error  # SIGTERM shows no error.
        carried = raised.number if isinstance(raised, ResultNotWritten) else None
        for attempt in attempts:
            ended = attempt.unwritten
            if ended and ended.state.is_finished() and attempt.number != carried:
                log.error(attempt.not_written(f"The run ended first ({why})"))
