"""`optimize` on an executor: the caller keeps its workers supplied, and follows the journal.

A task is one shift of a worker, which claims trials and writes their results itself. Shifts are
short, so a study stops when no more are handed out, and a lost task has lost nothing.
"""

import copy
import threading
import time
from collections.abc import Callable
from concurrent import futures
from dataclasses import dataclass, replace
from typing import Any
from uuid import uuid4

from atune.model.budget import Budget
from atune.model.errors import UsageError
from atune.model.states import FAILED
from atune.study.attempt import Attempt
from atune.study.binding import Binding
from atune.study.evaluation import Objective
from atune.study.outcome import Outcome
from atune.study.run import Run
from atune.study.streak import FailureStreak
from atune.study.watch import Watch

# A shift ends with the first trial that ends after this long.
SHIFT_SECONDS = 1.0
_POLL_SECONDS = 0.2
# Workers that die this often, with nothing written in between, die before they reach a trial.
_FRUITLESS_LOSSES = 5

# The worker that a thread was in its last shift. A new one would have to read the journal again.
_last = threading.local()


@dataclass(frozen=True)
class _Task:
    """It holds no handle, so that unpickling it, as Dask's scheduler does, opens nothing."""

    token: str
    bind: Callable[..., Binding]
    address: tuple[Any, ...]
    objective: Objective
    budget: Budget
    seconds: float


def work_a_shift(task: _Task) -> None:
    if getattr(_last, "token", None) != task.token:
        *place, options = task.address
        # On a thread pool nothing was pickled, and samplers keep caches.
        own = copy.deepcopy({"sampler": options.sampler, "scheduler": options.scheduler})
        binding = task.bind(*place, replace(options, **own))
        _last.worker, _last.token = (binding, Watch(binding)), task.token
    binding, watch = _last.worker
    shift = _Shift(binding, watch, FailureStreak(), task.objective, task.budget, ())
    shift.until = time.monotonic() + task.seconds
    shift.run(jobs=1, show_progress=False)


class _Shift(Run):
    until: float

    def _finish(self, attempt: Attempt, ended: Outcome) -> Attempt | None:
        # The caller counts failures, so it must hear of each one at once.
        if ended.state is FAILED or time.monotonic() >= self.until:
            self.stop("end of shift")
        return super()._finish(attempt, ended)

    def _check_result(self) -> None:
        """The caller judges the study as a whole."""


class Workers:
    """A Dask client or a `concurrent.futures` executor. `count` None is as many as it has."""

    def __init__(self, executor: Any, count: int | None, shares_memory: bool) -> None:
        self._client = executor if hasattr(executor, "get_executor") else None
        self._executor = self._client.get_executor(pure=False) if self._client else executor
        self._given, self._count = self._executor, count
        if not hasattr(self._executor, "submit"):
            raise UsageError(f"executor must be a Dask client or an Executor, not {executor!r}")
        if shares_memory and not isinstance(executor, futures.ThreadPoolExecutor):
            raise UsageError(
                "a study in memory cannot be shared with other processes: "
                "give it storage=, a path that every worker can reach"
            )
        if not (count or self._client or hasattr(executor, "_max_workers")):
            raise UsageError("this executor does not say how many workers it has: give n_jobs")

    def count(self) -> int:
        """A Dask cluster may grow. An empty one gets a task, which is what makes it grow."""
        return self._count or (
            max(self._threads(), 1) if self._client else self._given._max_workers
        )

    def submit(self, task: _Task) -> futures.Future[None]:
        try:
            future: futures.Future[None] = self._executor.submit(work_a_shift, task)
        except futures.BrokenExecutor:
            if not isinstance(self._given, futures.ProcessPoolExecutor):
                raise
            # One death breaks a process pool for good, so its like takes over.
            self.close(wait=True)
            old: Any = self._given
            self._executor = futures.ProcessPoolExecutor(
                old._max_workers, old._mp_context, old._initializer, old._initargs
            )
            future = self._executor.submit(work_a_shift, task)
        return future

    def withdraw(self, tasks: set[futures.Future[None]]) -> set[futures.Future[None]]:
        """Cancel tasks that have not begun, and return the rest. Dask would cancel any."""
        if self._client and self._threads():
            return tasks
        return {task for task in tasks if not task.cancel()}

    def close(self, wait: bool) -> None:
        if self._executor is not self._given:
            self._executor.shutdown(wait)

    def _threads(self) -> int:
        return sum(self._client.nthreads().values()) if self._client else 0


class Dispatch(Run):
    """A run whose trials are all run by `workers`."""

    def __init__(self, workers: Workers, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._workers, self._dispatched = workers, False
        bind, address = self._binding.__reduce__()
        # A callback may stop the study, so it is heard after every trial.
        seconds = 0.0 if self._callbacks else SHIFT_SECONDS
        self._task = _Task(uuid4().hex, bind, address, self._objective, self._budget, seconds)
        self._seen = len(self._binding.study().finished)
        self._losses, self._lost_at = 0, -1

    def _work(self, let_handlers_run: Callable[[], None] = lambda: None) -> None:
        tasks: set[futures.Future[None]] = set()
        patrol_at = 0.0
        try:
            while not self._signals.received:
                if time.monotonic() >= patrol_at:
                    self._watch.patrol()
                    patrol_at = time.monotonic() + self._watch.interval_seconds
                self._follow()
                if self._has_work():
                    self._dispatched = True
                    for _ in range(self._workers.count() - len(tasks)):
                        tasks.add(self._workers.submit(self._task))
                elif not (tasks := self._workers.withdraw(tasks)):
                    return
                done, tasks = futures.wait(tasks, _POLL_SECONDS, futures.FIRST_COMPLETED)
                self._collect(done)
        finally:
            for task in tasks:
                task.cancel()

    def _collect(self, done: set[futures.Future[None]]) -> None:
        errors = [futures.CancelledError() if t.cancelled() else t.exception() for t in done]
        for error in filter(None, errors):
            if not _is_loss(error):
                self._fail(error)
        if lost := next(filter(_is_loss, errors), None):
            seq = self._binding.journal.refresh().seq
            self._losses = self._losses + 1 if seq == self._lost_at else 1
            self._lost_at = seq
            # One death can be reported by each task that it cost.
            if self._losses > _FRUITLESS_LOSSES * self._workers.count():
                self._fail(lost)

    def _follow(self) -> None:
        """Show every trial that has finished since the last look to the callbacks, in order."""
        with self._mutex:
            self._binding.journal.refresh()
            study, view = self._binding.study(), self._binding.view()
            trials = [view.trial(number) for number in study.finished[self._seen :]]
            self._seen += len(trials)
            if self._bar:
                self._bar.show(study)
        for trial in trials:
            if broken := self._streak.count(Outcome(trial.state, "seen", error=trial.error)):
                self._fail(broken)
            self._signals.expose(True)
            try:
                for callback in () if self._error else self._callbacks:
                    callback(trial)
            except Exception as error:
                self._fail(error)
            self._signals.expose(False)

    def _check_result(self) -> None:
        self._follow()  # The last patrol may have failed a trial.
        if self._error:
            raise self._error
        self._started = self._dispatched
        super()._check_result()

    def _leave(self) -> None:
        super()._leave()
        self._workers.close(wait=not self._signals.received)


def _is_loss(error: BaseException | None) -> bool:
    """Whether a task ended because its worker did, and not for a fault that would come again."""
    lost = isinstance(error, futures.BrokenExecutor | futures.CancelledError)
    return lost or type(error).__name__ == "KilledWorker"
