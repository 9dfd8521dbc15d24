"""While a worker owns trials: keeps its heartbeats going, and patrols in the background."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from atune.host import exits
from atune.host.forks import tell_of_forks
from atune.host.threads import Housekeeper
from atune.journal.entry import TrialEntry
from atune.model.errors import AtuneError, Damage, JournalChanged, NotFound
from atune.storage import pulse
from atune.study.attempt import Attempt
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
        self._optimizing = False
        # The attempts whose results the last `optimize` could not write. They can still be told.
        self.unwritten: list[Attempt] = []

    @property
    def is_on(self) -> bool:
        return self._stopping is not None

    def enter(self, limit: int | None) -> None:
        """`optimize` begins, with that trial limit."""
        self._patrol.limit, self._optimizing = limit, True
        self.patrol()

    def leave(self, unwritten: list[Attempt]) -> None:
        """`optimize` ends. If a thread is stuck with the mutex, the next tick does the rest."""
        self._optimizing, self.unwritten = False, unwritten
        if self._journal.mutex.acquire(timeout=0.5):
            try:
                self.stop_if_idle()
            finally:
                self._journal.mutex.release()

    def start(self, at_exit: Callable[[], None] | None = None) -> None:
        """Call this before claiming a trial, so that no claim is seen before its pulse.

        `at_exit` is called if the process exits while the watch is still on.
        """
        if not self._journal.storage.path:
            return
        if at_exit and not self._finalizer:
            self._finalizer = exits.at_exit(at_exit)
        if self._stopping is None:
            self.beat()
            stopping = self._stopping = threading.Event()
            Housekeeper("watch", lambda: self._keep(stopping)).start()

    def stop_if_idle(self) -> None:
        """Outside `optimize`, only asked trials are worked on. Any others are given up."""
        with self._journal.mutex:
            trials = self._own_trials()
            if not self._optimizing and all(trial.unconfirmed for trial in trials):
                self._stop(abandon=bool(trials) or self._journal.in_doubt)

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
        self.stop_if_idle()
        if not self.is_on:
            return
        has_pulse = self.beat()
        try:
            self._patrol.glance()
        except (JournalChanged, NotFound, Damage):
            self._stop(abandon=False)
            return
        if self._own_trials():
            me = self._journal.state.workers[self._binding.worker.id or 0]
            if self._silence.needs_line(me.heard_seq, time.monotonic(), has_pulse):
                self._binding.commit(lambda draft, study: draft.add("heartbeat"))
                self._silence.broken_by_line(self._journal.state.seq, time.monotonic())

    def _stop(self, abandon: bool) -> None:
        if self._finalizer:
            self._finalizer.cancel()
            self._finalizer = None
        if self._stopping:
            self._stopping.set()
            self._stopping = None
            if path := self._pulse_path():
                pulse.PULSES.stop(path, abandon)

    def _keep(self, stopping: threading.Event) -> None:
        while not stopping.wait(self.interval_seconds):
            # Whatever goes wrong here, the worker itself meets with its next commit.
            with self._journal.mutex, suppress(AtuneError):
                if not stopping.is_set():
                    self.tick()

    def _own_trials(self) -> list[TrialEntry]:
        me = self._binding.worker.id
        with suppress(NotFound):  # The study may have been deleted.
            return [] if me is None else watched_trials(self._binding.study()).get(me, [])
        return []

    def _pulse_path(self) -> str | None:
        token = self._binding.worker.identity.get("token", "")
        return pulse.pulse_path(self._journal.storage.path, token)
