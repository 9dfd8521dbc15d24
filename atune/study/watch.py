"""While a worker owns trials: keeps its heartbeats going, and patrols in the background."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from atune.host.forks import tell_of_forks
from atune.host.threads import Housekeeper
from atune.model.errors import AtuneError, Damage, JournalChanged, NotFound
from atune.storage import pulse
from atune.study.binding import Binding
from atune.study.failover import watched_trials
from atune.study.liveness import Silence
from atune.study.patrol import SUSPECT_BEATS, Patrol


class Watch:
    def __init__(self, binding: Binding) -> None:
        self._binding, self._journal = binding, binding.journal
        self.interval_seconds = min(2.0, binding.timeout_seconds / 10)
        self.after_fork()
        tell_of_forks(self)

    def after_fork(self) -> None:
        self._patrol = Patrol(self._binding, self.interval_seconds)
        self._silence = Silence(self._binding.timeout_seconds)
        self._stopping: threading.Event | None = None
        self._finalizer: Any = None
        # Set during `optimize`. Otherwise the watch ends once this worker owns no trial.
        self.running = False

    @property
    def is_on(self) -> bool:
        return self._stopping is not None

    @property
    def limit(self) -> int | None:
        return self._patrol.limit

    @limit.setter
    def limit(self, limit: int | None) -> None:
        self._patrol.limit = limit

    def start(self, at_exit: Callable[[], None] | None = None) -> None:
        """Call this before claiming a trial, so that no claim is seen before its pulse.

        `at_exit` is called if the process exits while the watch is still on.
        """
        if not self._journal.storage.path:
            return
        if at_exit and not self._finalizer:
            # Unlike atexit, this also runs in a multiprocessing child, and never in a fork.
            from multiprocessing.util import Finalize

            self._finalizer = Finalize(None, at_exit, exitpriority=100)
        if self._stopping is None:
            self.beat()
            stopping = self._stopping = threading.Event()
            Housekeeper("watch", lambda: self._keep(stopping)).start()

    def stop(self, abandon: bool = False) -> None:
        """To `abandon` is to tell the others that the trials which we still own are theirs."""
        with self._journal.mutex:
            if self._finalizer:
                self._finalizer.cancel()
                self._finalizer = None
            if self._stopping:
                self._stopping.set()
                self._stopping = None
                if path := self._pulse_path():
                    pulse.PULSES.stop(path, abandon)

    def stop_if_idle(self) -> None:
        with self._journal.mutex, suppress(NotFound):
            if not self._owns_trials():
                self.stop()

    def beat(self) -> bool:
        """Whether a pulse can be kept."""
        path, journal = self._pulse_path(), self._journal.storage.path
        return bool(path and journal and pulse.PULSES.keep(path, journal, self.interval_seconds))

    def patrol(self) -> None:
        """Look at every other owner once, and fail the dead ones over."""
        with self._journal.mutex:
            self._patrol.sweep(time.monotonic())

    def settle(self, enough: Callable[[], bool]) -> None:
        """Return once every other owner is known to be alive or dead, or `enough` says so."""
        start, told = time.monotonic(), False
        while True:
            with self._journal.mutex:
                doubtful = self._patrol.sweep(start)
            if not doubtful or enough():
                return
            if not told and time.monotonic() - start > SUSPECT_BEATS * self.interval_seconds:
                told = True
                logging.getLogger("atune").warning(
                    "waiting up to %g s to learn whether %d silent worker(s) are dead",
                    *(self._binding.timeout_seconds, doubtful),
                )
            time.sleep(self.interval_seconds / 4)

    def tick(self) -> None:
        """One round of the background work. Hold the journal's mutex."""
        try:
            self._patrol.glance()
            owns_trials = self._owns_trials()
        except (JournalChanged, NotFound, Damage):
            owns_trials = self.running = False
        if not (owns_trials or self.running):
            self.stop()
            return
        beating = self.beat()
        if owns_trials:
            me = self._journal.state.workers[self._binding.worker.id or 0]
            if self._silence.needs_line(me.heard_seq, time.monotonic(), beating):
                self._binding.commit(lambda draft, study: draft.add("heartbeat"))
                self._silence.broken_by_line(self._journal.state.seq, time.monotonic())

    def _keep(self, stopping: threading.Event) -> None:
        while not stopping.wait(self.interval_seconds):
            # Whatever goes wrong here, the worker itself meets with its next commit.
            with self._journal.mutex, suppress(AtuneError):
                if not stopping.is_set():
                    self.tick()

    def _owns_trials(self) -> bool:
        return self._binding.worker.id in watched_trials(self._binding.study())

    def _pulse_path(self) -> str | None:
        token = self._binding.worker.identity.get("token", "")
        return pulse.pulse_path(self._journal.storage.path, token)
