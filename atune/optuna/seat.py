"""An Optuna process at work on one study: its claims, its heartbeat and its patrol."""

import logging
import sys
import traceback
from collections.abc import Callable
from typing import Any

from atune.host.exits import is_crashing
from atune.host.forks import tell_of_forks
from atune.host.identity import describe_software
from atune.journal.draft import Draft
from atune.journal.entry import TrialEntry
from atune.journal.state import StudyState
from atune.model.config import StudyConfig
from atune.model.errors import AtuneError, NotFound
from atune.model.states import RUNNING
from atune.storage.live import LiveJournal
from atune.study.binding import Binding, Options
from atune.study.failover import watched_trials
from atune.study.watch import Watch


class _Deleted(NotFound, KeyError):
    """Another process deleted the study. Optuna expects a KeyError."""


class Seat(Binding):
    """Optuna samples and prunes, so this binding names no sampler and changes no stored one."""

    def __init__(
        self, journal: LiveJournal, config: StudyConfig, study_id: int | None, options: Options
    ) -> None:
        super().__init__(journal, config, study_id, options)
        self.watch = Watch(self)
        # The epoch of each of our claims by trial number, and the trials taken by `ask` alone.
        self._claims: dict[int, int] = {}
        self._asked: set[int] = set()
        tell_of_forks(self)

    def after_fork(self) -> None:
        self._asked = set()

    def _role(self) -> dict[str, Any]:
        return {"timeout": self.timeout_seconds} | describe_software(["optuna"])

    def study(self) -> StudyState:
        try:
            return super().study()
        except NotFound as error:
            raise _Deleted(str(error)) from None

    def patrol(self) -> None:
        """Fail dead workers over now. While the watch is on, it does so in the background."""
        if not self.watch.is_on:
            self.watch.patrol()

    def claim(self, build: Callable[[Draft, StudyState, str], int | None]) -> int | None:
        """`build` is told why, and starts a trial and returns its number, or else None."""
        asked = not is_optimizing()

        def claiming(draft: Draft, study: StudyState) -> int | None:
            draft.sync = asked  # The caller may keep the number, so it is never given again.
            return build(draft, study, "ask" if asked else "optimize")

        self.patrol()
        self.watch.start(at_exit=self._leave)
        if (number := self.commit(claiming)) is None:
            return None
        self._claims[number] = self.study().trials[number].epoch
        (self._asked.add if asked else self._asked.discard)(number)
        return number

    def lost_epoch(self, trial: TrialEntry) -> int | None:
        """The epoch of our claim on the trial, if that attempt was ended by someone else."""
        epoch = self._claims.get(trial.number)
        return None if (trial.state, trial.epoch) == (RUNNING, epoch) else epoch

    def release(self, number: int) -> None:
        self._claims.pop(number, None)
        self._asked.discard(number)

    def _leave(self) -> None:
        """Asked trials outlive a process that exits on purpose, to be told by another."""

        def build(draft: Draft, study: StudyState) -> None:
            owned = watched_trials(study).get(draft.worker, [])
            for trial in owned:
                if trial.number in self._asked:
                    draft.add_to(study, trial, "detach")
                    draft.sync = True

        try:
            if self._asked and not is_crashing():
                self.commit(build)
            self.watch.stop_if_idle()
        except AtuneError as error:
            logging.getLogger("atune").warning("asked trials may be run again: %s", error)


def is_optimizing() -> bool:
    """Whether we are called from Optuna's `optimize`, which tells a storage nothing of itself."""
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_globals.get("__name__") == "optuna.study._optimize" for frame, _ in frames)
