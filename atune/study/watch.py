"""Keeps this worker's heartbeats going, and fails over the trials of workers that have died."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from atune.host.forks import tell_of_forks
from atune.host.processes import Life, life_of
from atune.host.threads import Housekeeper
from atune.journal.draft import Draft
from atune.journal.state import StudyState, WorkerEntry
from atune.model.errors import AtuneError, Damage, JournalChanged, NotFound
from atune.storage import pulse
from atune.study.binding import Binding
from atune.study.failover import fail_over, watched_trials
from atune.study.liveness import Signs, Vigil

# In the background each worker looks only as far round the ring of owners as this many that
# seem well, so that the load on a file server grows with the workers and not with their square.
_NEIGHBOURS = 2
# A silent worker's `heartbeat` lines start this far apart and double: 173 lines in a week.
_FIRST_LINE_SECONDS, _LAST_LINE_SECONDS = 60.0, 3600.0

log = logging.getLogger("atune")


class Watch:
    def __init__(self, binding: Binding) -> None:
        self._binding = binding
        self.interval_seconds = min(2.0, binding.timeout_seconds / 10)
        # The trial limit, which decides whether `Replace` has a slot for a successor.
        self.limit = binding.options.budget.trials
        self.after_fork()
        tell_of_forks(self)

    def after_fork(self) -> None:
        self._vigils: dict[int, Vigil] = {}
        self._stopping: threading.Event | None = None
        self._beating = False
        self._finalizer: Any = None
        # Set during `optimize`. Otherwise the watch ends once this worker owns no trial.
        self.running = False

    def start(self, at_exit: Callable[[], None] | None = None) -> None:
        """Call this before claiming a trial, so that no claim is seen before its pulse.

        `at_exit` is called if the process exits while the watch still runs.
        """
        if not self._binding.journal.storage.path:
            return
        if at_exit and not self._finalizer:
            # Unlike atexit, this also runs in a multiprocessing child, and never in a fork.
            from multiprocessing.util import Finalize

            self._finalizer = Finalize(None, at_exit, exitpriority=100)
        if self._stopping is None:
            self._beat()
            stopping = self._stopping = threading.Event()
            Housekeeper("watch", lambda: self._keep(stopping)).start()

    def stop(self) -> None:
        with self._binding.journal.mutex:
            if self._finalizer:
                self._finalizer.cancel()
                self._finalizer = None
            if self._stopping:
                self._stopping.set()
                self._stopping = None
                if path := self._pulse_of(self._binding.worker.identity.get("token", "")):
                    pulse.PULSES.stop(path)

    def stop_if_idle(self) -> None:
        with self._binding.journal.mutex, suppress(NotFound):
            if self._binding.worker.id not in watched_trials(self._binding.study()):
                self.stop()

    def patrol_if_due(self) -> None:
        """For a handle that has been idle, and so has had no thread to look for it."""
        if self._stopping is None:
            self.patrol()

    def patrol(self, everyone: bool = True) -> dict[int, Vigil]:
        """Look at the other owners once, fail the dead ones over, and return the rest."""
        binding, failover = self._binding, self._binding.options.failover
        if failover is None or not binding.journal.storage.path:
            return {}
        with binding.journal.mutex:
            state, me = binding.journal.refresh(), binding.worker.id
            owners = [owner for owner in watched_trials(binding.study()) if owner != me]
            owners.sort(key=lambda owner: (owner < (me or 0), owner))
            earlier, self._vigils, well = self._vigils, {}, 0
            for owner in map(state.workers.__getitem__, owners):
                if well >= _NEIGHBOURS and not everyone and owner.id not in earlier:
                    continue
                vigil = self._look(owner, earlier.get(owner.id))
                timeout = max(failover.timeout, owner.about.get("timeout", 0.0))
                if why := vigil.cause_of_death(timeout):
                    self._bury(owner, why)
                else:
                    seems_well = vigil.silent_seconds < 3 * self.interval_seconds
                    if everyone or well < _NEIGHBOURS or not seems_well or not vigil.alive_after:
                        self._vigils[owner.id] = vigil
                    well += seems_well
            return dict(self._vigils)

    def settle(self, has_work: Callable[[], bool]) -> None:
        """Return once every other owner is known to be alive or dead, or there is work again."""
        start, told = time.monotonic(), False
        while True:
            vigils = self.patrol().values()
            doubtful = [vigil for vigil in vigils if (vigil.alive_after or 0) < start]
            if not doubtful or has_work():
                return
            if not told and time.monotonic() - start > 3 * self.interval_seconds:
                told = True
                log.warning(
                    "waiting up to %g s to learn whether %d silent worker(s) are dead",
                    self._binding.timeout_seconds,
                    len(doubtful),
                )
            time.sleep(self.interval_seconds / 4)

    def _look(self, owner: WorkerEntry, vigil: Vigil | None) -> Vigil:
        life, path = life_of(owner.about), self._pulse_of(owner.about.get("token", ""))
        felt = pulse.feel(path) if path and life in (Life.UNKNOWN, Life.STOPPED) else None
        signs, now = Signs(life, owner.heard_seq, felt), time.monotonic()
        vigil = vigil or Vigil(signs, now)
        vigil.observe(signs, now, longest_gap=2 * self.interval_seconds)
        return vigil

    def _bury(self, owner: WorkerEntry, why: str) -> None:
        failover, heard_seq = self._binding.options.failover, owner.heard_seq

        def build(draft: Draft, study: StudyState) -> list[int]:
            if failover is None or draft.state.workers[owner.id].heard_seq != heard_seq:
                return []
            return fail_over(draft, study, owner.id, why, failover, self.limit)

        if numbers := self._binding.commit(build):
            log.warning("worker %r is dead (%s): it ran trial %s", _name(owner), why, numbers)
            if path := self._pulse_of(owner.about.get("token", "")):
                pulse.forget(path)

    def _pulse_of(self, token: str) -> str | None:
        journal = self._binding.journal.storage.path
        return journal and pulse.pulse_path(journal, token)

    def _beat(self) -> None:
        binding = self._binding
        path, journal = self._pulse_of(binding.worker.identity.get("token", "")), binding.journal
        self._beating = path is not None and pulse.PULSES.start(
            path, journal.storage.path or "", self.interval_seconds
        )

    def _keep(self, stopping: threading.Event) -> None:
        binding = self._binding
        first = min(_FIRST_LINE_SECONDS, binding.timeout_seconds)
        last_seq, since, gap = None, time.monotonic(), first
        while not stopping.wait(self.interval_seconds):
            # Whatever goes wrong here, the worker itself meets with its next commit.
            with binding.journal.mutex, suppress(AtuneError):
                if stopping.is_set():
                    return
                try:
                    self.patrol(everyone=False)
                    needed = self.running or binding.worker.id in watched_trials(binding.study())
                except (JournalChanged, NotFound, Damage):
                    needed = False
                if not needed:
                    self.stop()
                if not needed or binding.worker.id is None:
                    continue
                self._beat()
                me = binding.journal.state.workers[binding.worker.id]
                if me.heard_seq != last_seq:
                    since, gap = time.monotonic(), first
                # Where no pulse can be kept, lines are the only sign of life.
                elif time.monotonic() - since >= (gap if self._beating else first / 4):
                    if me.id in watched_trials(binding.study()):
                        binding.commit(lambda draft, _: draft.add("heartbeat"))
                    since, gap = time.monotonic(), min(2 * gap, _LAST_LINE_SECONDS)
                last_seq = me.heard_seq


def _name(worker: WorkerEntry) -> object:
    return worker.about.get("name", worker.id)
