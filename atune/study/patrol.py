"""Looks at the other owners of running trials, and fails over those that have died."""

import logging
import time
from collections import Counter

from atune.host.processes import Life, life_of
from atune.journal.draft import Draft
from atune.journal.state import StudyState, WorkerEntry
from atune.storage import pulse
from atune.study.binding import Binding
from atune.study.failover import Failover, fail_over, watched_trials
from atune.study.liveness import Signs, Vigil

# A glance goes this far round the ring of owners, on this machine and off it, so that the load on
# a file server grows with the workers and not with their square.
_NEIGHBOURS = 2
# A worker that misses this many beats is a suspect.
SUSPECT_BEATS = 3


class Patrol:
    """Hold the journal's mutex while using it."""

    def __init__(self, binding: Binding, interval_seconds: float) -> None:
        self._binding, self._interval_seconds = binding, interval_seconds
        self._vigils: dict[int, Vigil] = {}
        # The trial limit, which decides whether `Replace` has a slot for a successor.
        self.limit = binding.options.budget.trials

    def sweep(self, since: float) -> int:
        """Look at each owner not known to have lived `since` then. How many are still in doubt."""

        def in_doubt(owner: WorkerEntry) -> bool:
            return owner.id not in self._vigils or self._vigils[owner.id].alive_after < since

        return sum(
            self._check(owner) is not None and in_doubt(owner)
            for owner in filter(in_doubt, self._owners())
        )

    def glance(self) -> None:
        """Look at our neighbours. Deaths come together, so after a bad sign look at everyone."""
        machine = self._binding.worker.identity.get("machine")
        seen: Counter[bool] = Counter()
        alarmed = False
        for owner in self._owners():
            is_local = owner.about.get("machine") == machine
            seen[is_local] += 1
            if alarmed or seen[is_local] <= _NEIGHBOURS:
                vigil = self._check(owner)
                suspect_seconds = SUSPECT_BEATS * self._interval_seconds
                alarmed = alarmed or vigil is None or vigil.silent_seconds >= suspect_seconds

    def _owners(self) -> list[WorkerEntry]:
        """The other owners, round the ring of worker ids from our own."""
        binding = self._binding
        state, me = binding.journal.refresh(), binding.worker.id
        if binding.options.failover is None or not binding.journal.storage.path:
            return []
        owners = [owner for owner in watched_trials(binding.study()) if owner != me]
        owners.sort(key=lambda owner: (owner < (me or 0), owner))
        self._vigils = {owner: self._vigils[owner] for owner in owners if owner in self._vigils}
        return [state.workers[owner] for owner in owners]

    def _check(self, owner: WorkerEntry) -> Vigil | None:
        """What is now known of the owner, or None if it was dead."""
        failover, token = self._binding.options.failover, owner.about.get("token", "")
        assert failover is not None
        if token == self._binding.worker.identity.get("token"):
            # We wrote this claim, were told that the write had failed, and took a new id.
            self._bury(owner, "it never learned of its claim", failover)
            return None
        path = pulse.pulse_path(self._binding.journal.storage.path, token)
        life = life_of(owner.about)
        felt = pulse.feel(path) if path and life is not Life.GONE else None
        signs, now = Signs(life, owner.heard_seq, felt), time.monotonic()
        vigil = self._vigils.setdefault(owner.id, Vigil(signs, now))
        vigil.observe(signs, now, longest_gap=2 * self._interval_seconds)
        why = vigil.cause_of_death(max(failover.timeout, owner.about.get("timeout", 0.0)))
        if why is None or not self._bury(owner, why, failover, signs.heard_seq):
            return vigil
        if path:
            pulse.forget(path)
        return None

    def _bury(
        self, owner: WorkerEntry, why: str, failover: Failover, heard_seq: int | None = None
    ) -> bool:
        """Whether we did. A line from the owner after `heard_seq` calls it off."""

        def build(draft: Draft, study: StudyState) -> list[int]:
            if heard_seq not in (None, draft.state.workers[owner.id].heard_seq):
                return []
            return fail_over(draft, study, owner.id, why, failover, self.limit)

        if numbers := self._binding.commit(build):
            logging.getLogger("atune").warning(
                "worker %r is dead (%s): it ran trial %s",
                *(owner.about.get("name", owner.id), why, ", ".join(map(str, numbers))),
            )
        return bool(numbers)
