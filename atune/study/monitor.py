"""While a worker holds trials: keeps its heartbeat going, and fails over workers that have died."""

import logging
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from atune.host.processes import Life
from atune.journal.draft import Draft
from atune.journal.entry import TrialEntry
from atune.journal.state import StudyState, WorkerEntry
from atune.model.budget import Budget
from atune.model.errors import AtuneError, Damage, JournalChanged, NotFound
from atune.model.printable import printable
from atune.storage.crashes import crash_path
from atune.storage.heartbeats import heartbeat_path
from atune.study.failover import Failover, Requeue, fail_over, watched_trials
from atune.study.liveness import Observation, Signs, Silence
from atune.study.worker import Worker

# A routine check covers this many other workers on this machine, and as many elsewhere, so that
# the load on a file server grows with the workers and not with their square.
_NEIGHBOURS = 2
# A worker that misses this many beats is a suspect.
_SUSPECT_BEATS = 3

log = logging.getLogger("atune")


class Monitor:
    """It knows the time and other processes only through its storage's `probes`."""

    def __init__(
        self,
        worker: Worker,
        failover: Failover | None,
        budget: Budget,
        on_exit: Callable[[bool], None],
    ) -> None:
        self._worker, self._failover, self._on_exit = worker, failover, on_exit
        self._journal, self._probes = worker.journal, worker.journal.storage.probes
        self._path = worker.journal.storage.path
        self._token = worker.identity.get("token", "")
        self._own_heartbeat = heartbeat_path(self._path, self._token)
        self._own_crashes = self._path and failover and crash_path(self._path, worker.identity)
        self._timeout_seconds = (failover or Requeue()).timeout
        self.interval_seconds = min(2.0, self._timeout_seconds / 10)
        self._budget = budget
        # Set while `optimize` runs. The heartbeat then goes on between trials.
        self.run_budget: Budget | None = None
        self._observations: dict[int, Observation] = {}
        self._silence = Silence(self._timeout_seconds)
        self._cancels: dict[str, Callable[[], object]] = {}

    @property
    def is_on(self) -> bool:
        return bool(self._cancels)

    @property
    def trial_limit(self) -> int | None:
        """It decides whether `Replace` has room for a successor."""
        return (self.run_budget or self._budget).trials

    def start(self, until_exit: bool = False) -> None:
        """Call this before claiming a trial, so that no claim is seen before its heartbeat."""
        if self._path and not self.is_on:
            self.beat()
            self._cancels["ticks"] = self._probes.repeat(self.interval_seconds, self._tick)
        if self._path and until_exit and "exit" not in self._cancels:
            self._cancels["exit"] = self._probes.at_exit(self._on_exit)

    def stop_if_idle(self) -> None:
        """Outside `optimize`, only asked trials are worked on. Any others are given up."""
        trials = self.own_trials()
        if self.run_budget is None and all(trial.unconfirmed for trial in trials):
            self._stop(abandon=bool(trials) or self._journal.in_doubt)

    def beat(self) -> bool:
        """Whether a heartbeat file can be kept."""
        path, keep = self._own_heartbeat, self._probes.heartbeats.keep
        return bool(path and self._path and keep(path, self._path, self.interval_seconds))

    def note_running(self, number: int) -> None:
        """If the calling thread now crashes this process, others will know which trial did it."""
        if self._path and self._own_crashes:
            self._probes.crashes.begin(self._own_crashes, self._path, (self._token, number))

    def note_ended(self, number: int) -> None:
        self._probes.crashes.end((self._token, number))

    def check_all(self, since: float | None = None) -> int:
        """Check each other worker not known to have lived `since` then. How many stay in doubt."""
        moment = self._probes.monotonic() if since is None else since

        def in_doubt(owner: WorkerEntry) -> bool:
            known = self._observations.get(owner.id)
            return known is None or known.alive_after < moment

        with self._journal.exclusive():
            owners = filter(in_doubt, self._other_owners())
            return sum(self._check(owner) is not None and in_doubt(owner) for owner in owners)

    def settle(self, enough: Callable[[], bool]) -> None:
        """Return once every other owner is known to be alive or dead, or `enough` says so."""
        start, told = self._probes.monotonic(), False
        while (doubtful := self.check_all(start)) and not enough():
            waited = self._probes.monotonic() - start
            if not told and waited > _SUSPECT_BEATS * self.interval_seconds:
                told = True
                log.warning(
                    "waiting up to %g s to learn if %d worker(s) without a recent heartbeat are "
                    "dead",
                    self._timeout_seconds,
                    doubtful,
                )
            self._probes.sleep(self.interval_seconds / 4)

    def _tick(self) -> None:
        # Whatever goes wrong here, the worker itself meets with its next commit.
        with self._journal.exclusive(), suppress(AtuneError):
            self.stop_if_idle()
            if not self.is_on:
                return
            has_file = self.beat()
            try:
                self._check_neighbours()
            except (JournalChanged, NotFound, Damage):
                self._stop(abandon=False)
                return
            if self.own_trials():
                self._write_heartbeat_line_if_due(has_file)

    def _write_heartbeat_line_if_due(self, has_file: bool) -> None:
        with self._journal.read() as state:
            heard_seq = state.workers[self._worker.id or 0].heard_seq
            if self._silence.needs_line(heard_seq, self._probes.monotonic(), has_file):
                self._worker.write(lambda draft: draft.add("heartbeat"))
                self._silence.broken_by_line(self._journal.head.seq, self._probes.monotonic())

    def _stop(self, abandon: bool) -> None:
        cancels, self._cancels = self._cancels, {}
        for cancel in cancels.values():
            cancel()
        if cancels and self._own_heartbeat:
            self._probes.crashes.stop(self._token)
            self._probes.heartbeats.stop(self._own_heartbeat, abandon)

    def own_trials(self) -> list[TrialEntry]:
        with suppress(NotFound), self._worker.read() as study:  # It may have been deleted.
            return [] if self._worker.id is None else watched_trials(study).get(self._worker.id, [])
        return []

    def _check_neighbours(self) -> None:
        """Deaths come together, so after one bad sign every other worker is checked."""
        seen: Counter[bool] = Counter()
        alarmed, suspect_seconds = False, _SUSPECT_BEATS * self.interval_seconds
        for owner in self._other_owners():
            is_local = owner.about.get("machine") == self._worker.identity.get("machine")
            seen[is_local] += 1
            if alarmed or seen[is_local] <= _NEIGHBOURS:
                known = self._check(owner)
                alarmed = alarmed or known is None or known.silent_seconds >= suspect_seconds

    def _other_owners(self) -> list[WorkerEntry]:
        """The other workers that hold trials, in the order of their ids from our own on."""
        me, known = self._worker.id, self._observations
        with self._journal.read(fresh=True) as state, self._worker.read() as study:
            if self._failover is None or not self._path:
                return []
            owners = [owner for owner in watched_trials(study) if owner != me]
            owners.sort(key=lambda owner: (owner < (me or 0), owner))
            self._observations = {owner: known[owner] for owner in owners if owner in known}
            return [state.workers[owner] for owner in owners]

    def _check(self, owner: WorkerEntry) -> Observation | None:
        """What is now known of the owner, or None if it was dead."""
        token, heartbeats = owner.about.get("token", ""), self._probes.heartbeats
        if token == self._token:
            # We wrote this claim, were told that the write had failed, and took a new id.
            self._fail_over(owner, "it never learned of its claim")
            return None
        path, life = heartbeat_path(self._path, token), self._probes.life_of(owner.about)
        beat = heartbeats.read(path) if path and life is not Life.GONE else None
        signs, now = Signs(life, owner.heard_seq, beat), self._probes.monotonic()
        known = self._observations.setdefault(owner.id, Observation(signs, now))
        known.update(signs, now, longest_gap=2 * self.interval_seconds)
        why = known.cause_of_death(max(self._timeout_seconds, owner.about.get("timeout", 0.0)))
        if why is None or not self._fail_over(owner, why, signs.heard_seq):
            return known
        if path:
            heartbeats.remove(path)
        return None

    def _fail_over(self, owner: WorkerEntry, why: str, heard_seq: int | None = None) -> bool:
        """Whether we did. A line from the owner after `heard_seq` calls it off."""
        path = crash_path(self._path or "", owner.about)
        crash = self._probes.crashes.read(path)

        def build(draft: Draft, study: StudyState) -> list[int]:
            assert self._failover is not None
            if heard_seq not in (None, draft.state.workers[owner.id].heard_seq):
                return []
            return fail_over(draft, study, owner.id, why, self._failover, self.trial_limit, crash)

        if not (numbers := self._worker.commit(build)):
            return False
        name, trials = owner.about.get("name", owner.id), ", ".join(map(str, numbers))
        cause = printable(crash.signal) if crash else why
        log.warning("worker %r is dead (%s): it ran trial %s", name, cause, trials)
        with self._journal.read() as state, self._worker.read() as study:
            # One process may have been several workers, and the others' turn may be yet to come.
            others = (state.workers[other].about for other in watched_trials(study))
            if not any(crash_path(self._path or "", about) == path for about in others):
                self._probes.crashes.remove(path)
        return True
