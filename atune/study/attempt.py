"""One claim on one trial. Every write checks, under the lock, that the claim still stands."""

import logging
from collections.abc import Callable
from typing import Any

from atune.journal.draft import Draft
from atune.journal.entry import Note, TrialEntry
from atune.journal.state import StudyState
from atune.journal.study_rules import check_kinds
from atune.model.distributions import Distribution, Space
from atune.model.errors import Conflict, NeedsCheckpoint, UsageError
from atune.model.plain import user_key
from atune.model.states import RUNNING, WAITING
from atune.schedulers.protocol import Decision
from atune.study.binding import Binding
from atune.study.outcome import Outcome
from atune.study.proposing import propose
from atune.study.sampling import Drawn, Held, decide, live_space
from atune.study.scheduling import decision_fields

Write = Callable[[Draft, StudyState, TrialEntry], object]

log = logging.getLogger("atune")


class Attempt:
    """With `ahead`, the use of a proposed value is noted with the next commit and not at once."""

    def __init__(self, binding: Binding, number: int, epoch: int, ahead: bool) -> None:
        self.binding, self.number, self.epoch, self.ahead = binding, number, epoch, ahead
        self.lost = self.ended = False
        self.params: dict[str, Any] = {}
        self.distributions: dict[str, Distribution] = {}
        self.verdict: Decision | None = None
        # Whether `should_prune` has said yes since the last report. Only then is `TrialPruned`
        # an answer to us.
        self.told_to_stop = False
        self.cost: float | None = None
        self.note: Note | None = None
        self._proposed: dict[str, Any] = {}
        self._proposed_space: dict[str, Distribution] = {}
        self._unnoted: list[str] = []
        self._decisions: list[dict[str, Any]] = []

    def entry(self) -> TrialEntry:
        return self.binding.study().trial(self.number)

    @property
    def fidelity(self) -> int | None:
        """The step to train to, under a multi-fidelity sampler; for an enqueued trial, the last."""
        if self.note and self.note.fidelity:
            return self.note.fidelity
        sampler = self.binding.sampler
        return getattr(sampler, "max_resource", None) if hasattr(sampler, "sets_fidelity") else None

    def begin(self) -> None:
        """Propose the known space in one line, unless an earlier attempt did."""
        with self.binding.journal.mutex:
            while self.entry().view is None and not self.lost:
                self._propose()
            entry = self.entry()
            self._proposed, self._proposed_space = entry.drawn()
            self.note = entry.note()
            if (last := entry.last_report()) and last.seq > entry.cleared_seq and not self.lost:
                self.judge()
            for name, distribution in (self.binding.config.space or {}).items():
                self.suggest(name, distribution)

    def suggest(self, name: str, distribution: Distribution) -> Any:
        if getattr(distribution, "growth", None):
            with self.binding.journal.mutex:
                view = self.binding.view(self.entry().view)
                distribution = live_space(view, self.number, {name: distribution})[name]
        if name in self.params:
            return self._suggest_again(name, distribution)
        if self.ended:
            self.check_not_ended()
        proposed = self._proposed_space.get(name)
        if proposed is not distribution and proposed != distribution:
            value = self._draw(name, distribution)
        elif self.ahead:
            value = self._proposed[name]
            self._unnoted.append(name)
        else:
            value = self._proposed[name]
            self.write(
                lambda draft, study, trial: draft.add_to(study, trial, "params", used=[name])
            )
        self.params[name], self.distributions[name] = value, distribution
        return value

    def judge(self) -> None:
        """Ask the scheduler about the latest report. Hold the journal's mutex."""
        if self.verdict:  # It stands until the objective next asks, however many reports later.
            return
        view = self.binding.view()
        decision = self.binding.scheduler.judge(view, self.number)
        if decision is not None:
            fields = decision_fields(decision, view.seq)
            if decision.action == "pause" and self.entry().checkpoint() is None:
                raise NeedsCheckpoint(type(self.binding.scheduler).__name__, self.number)
            # It goes with the next commit. If there is none, the next attempt judges again.
            self._decisions.append(fields)
            self.verdict = None if decision.action == "continue" else decision

    def write(self, write: Write) -> bool:
        """Commit something about this trial. False if the trial is no longer ours."""
        self.check_not_ended()

        def build(draft: Draft, study: StudyState) -> bool:
            if not self.stands(study):
                return False
            trial = study.trials[self.number]
            if noted:
                draft.add_to(study, trial, "params", used=noted)
            self._add_decisions(draft, study, trial)
            write(draft, study, trial)
            return True

        if not self.lost:
            with self.binding.journal.mutex:
                noted = self._unnoted[:]  # Another thread may suggest while we commit.
                self.lost = not self.binding.commit(build)
                del self._unnoted[: len(noted)]
                self._decisions = []
        return not self.lost

    def add_end(self, draft: Draft, study: StudyState, outcome: Outcome) -> bool:
        """Add the last move to a commit, or else the fact that it came too late to count."""
        if not self.stands(study):
            if outcome.state is not WAITING:
                where = {"study": study.id, "trial": self.number, "epoch": self.epoch}
                draft.add(
                    "late", **where, to=outcome.state.value, values=outcome.fields()["values"]
                )
            return False
        self._add_decisions(draft, study, study.trials[self.number])
        fields = outcome.fields() | {"epoch": self.epoch, "used": self._unnoted}
        fields["cost"] = self.cost if outcome.state.is_finished() else None
        draft.move(study, self.number, RUNNING, outcome.state, **fields)
        draft.sync = True
        return True

    def stands(self, study: StudyState) -> bool:
        trial = study.trials[self.number]
        return trial.state is RUNNING and trial.epoch == self.epoch

    def check_not_ended(self) -> None:
        if self.ended and not self.lost:
            raise Conflict(f"trial {self.number} has ended and can no longer change")

    def _propose(self) -> None:
        proposal = propose(self.binding, self.number, self.entry().extras.fixed)

        def write(draft: Draft, study: StudyState, trial: TrialEntry) -> None:
            if not proposal.drawn.scarce or study.contested_seq <= proposal.view_seq:
                proposal.add(draft, study, self.epoch)

        self.write(write)
        self._warn_of_range(proposal.drawn, proposal.space)

    def _draw(self, name: str, distribution: Distribution) -> Any:
        space = {user_key(name, "the parameter name"): distribution}
        if not isinstance(distribution, Distribution):
            raise UsageError(f"{name!r} needs a distribution, not {distribution!r}")
        with self.binding.journal.mutex:
            check_kinds(self.binding.study(), space)
            entry = self.entry()
            held = Held(entry.extras.fixed, entry.drawn()[0], entry.note(), first=False)
            view = self.binding.view(entry.view)
            drawn = decide(self.binding.sampler, view, self.number, space, held)

            def write(draft: Draft, study: StudyState, trial: TrialEntry) -> None:
                fields = draft.draw(drawn.params, space)
                draft.add_to(study, trial, "params", view=view.seq, **fields, used=[name])

            self.write(write)
            self._warn_of_range(drawn, space)
        return drawn.params[name]

    def _suggest_again(self, name: str, distribution: Distribution) -> Any:
        if (earlier := self.distributions[name]) != distribution:
            with self.binding.journal.mutex:
                check_kinds(self.binding.study(), {name: distribution})
            log.warning(
                "trial %d drew %r from %s already, and keeps that value", self.number, name, earlier
            )
        return self.params[name]

    def _warn_of_range(self, drawn: Drawn, space: Space) -> None:
        for name in self.entry().extras.fixed:
            if name in space and not space[name].contains(drawn.params[name]):
                log.warning(
                    "trial %d uses the enqueued value %r of %r, which lies outside %s",
                    *(self.number, drawn.params[name], name, space[name]),
                )

    def _add_decisions(self, draft: Draft, study: StudyState, trial: TrialEntry) -> None:
        for fields in self._decisions:
            draft.add_to(study, trial, "decision", **fields)
