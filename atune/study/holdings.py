"""The trials that one call of `optimize` holds, and what becomes of them when it ends."""

import logging

from atune.journal.draft import Draft
from atune.journal.entry import TrialEntry
from atune.journal.state import StudyState
from atune.model.errors import ResultNotWritten
from atune.model.states import RUNNING
from atune.study import outcome
from atune.study.attempt import Attempt
from atune.study.binding import Binding
from atune.study.claims import Claim
from atune.study.failover import add_retry
from atune.study.outcome import Outcome


class Holdings:
    """Hold the journal's mutex, except to add to `unwritten` or `exited`."""

    def __init__(self, binding: Binding, limit: int | None) -> None:
        self._binding, self._limit = binding, limit
        self._attempts: dict[int, Attempt] = {}
        # Results that an objective has returned and the journal does not yet hold.
        self.unwritten: dict[Attempt, Outcome] = {}
        # Attempts whose objective ends the process. If merely released, they would end the next.
        self.exited: set[Attempt] = set()

    def take(self, taken: Claim) -> Attempt:
        attempt = self._attempts[taken.number] = Attempt(self._binding, *taken, ahead=True)
        return attempt

    def drop(self, attempt: Attempt) -> None:
        """Its end is in the journal."""
        del self.unwritten[attempt]
        if self._attempts.get(attempt.number) is attempt:
            del self._attempts[attempt.number]

    def disown(self) -> None:
        """From here on, the writes of objectives that still run are dropped."""
        for attempt in self._attempts.values():
            attempt.lost = attempt.lost or not attempt.ended

    def running(self, study: StudyState) -> list[TrialEntry]:
        """Asked of the journal, because a claim can be written without our learning of it."""
        me, running = self._binding.worker.id, map(study.trials.__getitem__, study.open[RUNNING])
        return [trial for trial in running if trial.worker == me and trial.unconfirmed]

    def add_ends(self, draft: Draft, study: StudyState, why: str) -> None:
        """End each running trial with its result, if there is one, or else give it back."""
        failover = self._binding.options.failover
        for trial in self.running(study):
            attempt = self._attempts.get(trial.number)
            if attempt is None or attempt.epoch != trial.epoch:
                attempt = Attempt(self._binding, trial.number, trial.epoch, ahead=True)
            if failover and attempt in self.exited:
                cause = "its objective called sys.exit"
                add_retry(draft, study, trial, cause, failover, self._limit)
            else:
                attempt.add_end(draft, study, self.unwritten.get(attempt) or outcome.released(why))

    def show_unwritten(self, why: str, error: BaseException | None) -> list[Attempt]:
        """Log each result but the one that `error` carries, and return all their attempts."""
        unwritten = self.unwritten.copy()
        carried = error.number if isinstance(error, ResultNotWritten) else None
        for attempt, ended in unwritten.items():
            if ended.state.is_finished() and not attempt.ended and attempt.number != carried:
                cause = f"The run ended first ({why})"
                lost = ResultNotWritten(attempt.number, ended.values, attempt.params, cause)
                logging.getLogger("atune").error(lost)
        return list(unwritten)
