"""`optimize` on an executor: the caller keeps its workers supplied, and follows the journal.

A task is one shift of a worker, which claims trials and writes their results itself. Shifts are
short, so a study stops when no more are handed out, and a lost task has lost nothing.
"""

import copy
import threading
import time
from concurrent.futures import BrokenExecutor
from dataclasses import replace
from functools import partial
from uuid import uuid4

from atune.model.budget import Budget
from atune.model.states import FAILED
from atune.runners.executor import Pool, is_loss
from atune.runners.outcome import Outcome
from atune.runners.protocol import Runner
from atune.study.loop import Loop, Plan
from atune.study.progress import Progress
from atune.study.session import Address, Handle

# A shift ends with the first trial that ends after this long.
SHIFT_SECONDS = 1.0
# Workers that die this often, with nothing written in between, die before they reach a trial.
_FRUITLESS_LOSSES = 5
_BROKEN_POOL = (
    "A process of the pool died, so the pool cannot be used again. Its trials are handled like "
    "those of a dead worker. Call optimize again with a new pool, or with isolate=True, which "
    "survives crashes"
)

# The session that a thread had in its last shift. A new one would have to read the journal again.
_last = threading.local()


class _Stopped(Exception):
    """An objective has called `trial.study.stop()`."""


def work_a_shift(
    token: str, address: Address, handle: Handle, runner: Runner, budget: Budget, seconds: float
) -> None:
    if getattr(_last, "token", None) != token:
        # On a thread pool nothing was pickled, and samplers keep caches.
        sampler, scheduler = copy.deepcopy((address.options.sampler, address.options.scheduler))
        options = replace(address.options, sampler=sampler, scheduler=scheduler)
        _last.session, _last.token = address._replace(options=options).open(), token
    until = time.monotonic() + seconds

    def is_last(ended: Outcome) -> bool:
        # The caller counts failures, so it must hear of each one at once.
        return bool(stops) or ended.state is FAILED or time.monotonic() >= until

    session = _last.session
    loop = Loop(session, session.home(handle(session)), runner, budget, Plan(), is_last=is_last)
    stops: list[str] = []
    with session.optimizing(stops.append):
        loop.run(None)
    if stops:
        raise _Stopped


class Dispatcher:
    def __init__(self, loop: Loop, executor: object, size: int | None) -> None:
        self._loop, self._seen = loop, loop.finished_before
        self._pool = Pool(executor, size, shares_memory=not loop.session.journal.storage.path)
        # A callback may stop the study, so it is heard after every trial.
        seconds = 0.0 if loop.callbacks else SHIFT_SECONDS
        work = loop.session.address, type(loop.home.study), loop.runner, loop.budget, seconds
        self._shift = partial(work_a_shift, uuid4().hex, *work)
        self._losses, self._lost_at = 0, -1

    def run(self, progress: Progress) -> None:
        self._loop.run(progress, self._work)
        self._follow()  # The last check of other workers may have failed a trial.
        if self._loop.error:
            raise self._loop.error

    def _work(self) -> None:
        loop, pool, monitor, check_at = self._loop, self._pool, self._loop.session.monitor, 0.0
        try:
            while not loop.signals.received:
                if time.monotonic() >= check_at:
                    monitor.check_all()
                    check_at = time.monotonic() + monitor.interval_seconds
                self._follow()
                if loop.has_work():
                    loop.has_run = True
                    pool.supply(self._shift)
                else:
                    pool.withdraw()
                    if not pool.tasks:
                        return
                self._take_errors(pool.collect())
        except BrokenExecutor as error:
            monitor.check_all()
            error.add_note(_BROKEN_POOL)
            raise
        finally:
            pool.withdraw(at_once=True)

    def _take_errors(self, errors: list[BaseException]) -> None:
        for error in errors:
            if isinstance(error, BrokenExecutor):
                raise error
            if isinstance(error, _Stopped):
                self._loop.stop("stopped")
            elif not is_loss(error):
                self._loop.fail(error)
        if lost := next(filter(is_loss, errors), None):
            with self._loop.session.journal.read(fresh=True) as state:
                self._losses = self._losses + 1 if state.seq == self._lost_at else 1
                self._lost_at = state.seq
            # One death can be reported by each task that it cost.
            if self._losses > _FRUITLESS_LOSSES * (len(self._pool.tasks) + len(errors)):
                self._loop.fail(lost)

    def _follow(self) -> None:
        """Show every trial that has finished since the last look to the callbacks, in order."""
        loop = self._loop
        with loop.session.worker.read(fresh=True) as study:
            trials = [study.trials[number] for number in study.finished[self._seen :]]
            self._seen += len(trials)
        for trial in trials:
            loop.count(Outcome(trial.state, "seen", error=trial.extras.error))
            try:
                loop.show(None if loop.error else trial.number)
            except Exception as error:
                loop.fail(error)
