"""One claim on one trial, from its parameters to its end. Each write checks that it stands."""

import logging
from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import Any, TypeVar

from atune.host.secrets import refuse_secret_choices
from atune.journal.draft import Draft
from atune.journal.entry import Note, TrialEntry
from atune.journal.state import StudyState
from atune.journal.study_rules import check_kinds
from atune.journal.words import show_members
from atune.model.distributions import Distribution, Space
from atune.model.errors import Conflict, NeedsCheckpoint, ResultNotWritten, StorageError
from atune.model.frozen import EMPTY
from atune.model.plain import storable, user_key
from atune.model.printable import printable
from atune.model.states import COMPLETE, FAILED, PRUNED, RUNNING, WAITING
from atune.reading.study import describe_lead
from atune.runners.outcome import Outcome
from atune.samplers.asking import (
    Drawn,
    FirstDraw,
    Held,
    decide,
    first_space,
    live_space,
    prepare,
    without_repeat,
)
from atune.schedulers.asking import decision_fields
from atune.study.components import Components, check_note, recordable
from atune.study.queueing import warn_of_unused
from atune.study.worker import Worker

T = TypeVar("T")
Write = Callable[[Draft, StudyState, TrialEntry], object]

# The system attribute in which a cost waits for the end of its trial.
_COST = "atune:cost"

log = logging.getLogger("atune")


class Phase(Enum):
    RUNNING = auto()
    # It is no longer ours, or was given back. Its writes are dropped.
    LOST = auto()
    FINISHED = auto()
    # It was finished after it had been lost, so its outcome did not count.
    LATE = auto()


# Looking a member up in its class is slow.
_FINISHED, _LOST = Phase.FINISHED, (Phase.LOST, Phase.LATE)


class Attempt:
    """With `ahead`, this worker is sure to write its end, and small things wait for a commit."""

    def __init__(
        self, worker: Worker, components: Components, number: int, epoch: int, ahead: bool
    ) -> None:
        self.worker, self.components = worker, components
        self.number, self.epoch, self.ahead = number, epoch, ahead
        self.phase = Phase.RUNNING
        self.params: dict[str, Any] = {}
        self.distributions: dict[str, Distribution] = {}
        self.note: Note | None = None
        # "prune" or "pause". It stands until the objective next asks, however many reports later.
        self.verdict: str | None = None
        self.cost: float | None = None
        # An outcome that the journal does not hold yet.
        self.unwritten: Outcome | None = None
        self._proposed: dict[str, Any] = {}
        self._proposed_space: dict[str, Distribution] = {}
        self._is_enqueued = False
        self._unnoted: list[str] = []
        self._decisions: list[dict[str, Any]] = []

    @property
    def lost(self) -> bool:
        return self.phase in _LOST

    @property
    def fidelity(self) -> int | None:
        """The step to train to, under a multi-fidelity sampler; for an enqueued trial, the last."""
        if self.note and self.note.fidelity:
            return self.note.fidelity
        traits = self.components.sampler_traits
        return traits.max_resource if traits.sets_fidelity else None

    def stands(self, study: StudyState) -> bool:
        trial = study.trials[self.number]
        return trial.state is RUNNING and trial.epoch == self.epoch

    def begin(self) -> None:
        """Propose the known space in one line, unless the claim or an earlier attempt did."""
        must_propose = True
        while True:
            with self.worker.journal.exclusive():
                study = self.worker.study()
                trial, declared = study.trials[self.number], study.config.space or {}
                if trial.view is not None or self.lost or not must_propose:
                    self._take_up(trial)
                    break
            must_propose = self._propose()
        for name, distribution in declared.items():
            self.suggest(name, distribution)

    def join(self, trial: TrialEntry) -> None:
        """Carry on from where another process has brought this attempt."""
        self._proposed, self._proposed_space = trial.drawn()
        self.params = {name: self._proposed[name] for name in trial.used}
        self.distributions = {name: self._proposed_space[name] for name in trial.used}
        self.note, self.verdict = trial.note(), self.verdict or trial.verdict
        self._is_enqueued = bool(trial.extras.fixed)

    def suggest(self, name: str, distribution: Distribution) -> Any:
        if getattr(distribution, "growth", None):
            with self.worker.read() as study:
                view = self.worker.view(study.trials[self.number].view)
                distribution = live_space(view, self.number, {name: distribution})[name]
        if name in self.params:
            return self._suggest_again(name, distribution)
        proposed = self._proposed_space.get(name)
        if proposed is not distribution and proposed != distribution:
            value = self._draw(name, distribution)
        elif self.ahead and self.phase is not _FINISHED:
            value = self._proposed[name]
            self._unnoted.append(name)
        else:
            value = self._proposed[name]
            self.add("params", used=[name])
        self.params[name], self.distributions[name] = value, distribution
        return value

    def judge(self) -> None:
        """Ask the scheduler about the latest report, within the `read` that wrote it."""
        if self.verdict:
            return
        view, scheduler = self.worker.view(), self.components.scheduler
        if (decision := scheduler.judge(view, self.number)) is None:
            return
        fields = decision_fields(recordable(scheduler, decision), view.seq)
        if decision.action == "pause" and view.checkpoint(self.number) is None:
            raise NeedsCheckpoint(type(scheduler).__name__, self.number)
        # It goes with the next commit. If there is none, the next attempt judges again.
        self._decisions.append(fields)
        self.verdict = None if decision.action == "continue" else decision.action
        if not self.ahead:  # Another process may be the one to end it.
            self.write()

    def set_cost(self, cost: float) -> None:
        self.cost = cost
        if not self.ahead:  # Another process may be the one to end it.
            self.add("trial_attr", key=_COST, value=cost, system=True)

    def add(self, op: str, **fields: Any) -> bool:
        return self.write(lambda draft, study, trial: draft.add_to(study, trial, op, **fields))

    def write(self, write: Write = lambda *_: None) -> bool:
        """Commit something about this trial, and all that waits. False if it is no longer ours."""
        self.check_not_finished()

        def build(draft: Draft, study: StudyState) -> bool:
            if not self.stands(study):
                return False
            trial = study.trials[self.number]
            if noted:
                draft.add_to(study, trial, "params", used=noted)
            self._add_decisions(draft, study, trial)
            write(draft, study, trial)
            return True

        with self.worker.journal.exclusive():
            if not self.lost:
                noted = self._unnoted[:]  # Another thread may suggest while we commit.
                if not self.worker.commit(build):
                    self.abandon()
                del self._unnoted[: len(noted)]
                self._decisions = []
        return not self.lost

    def finish(self, outcome: Outcome, then: Callable[[Draft, StudyState], T]) -> T:
        """Commit the outcome, together with whatever `then` adds. `phase` says if it counted."""
        self.check_not_finished()
        self.unwritten = outcome
        with self.worker.journal.exclusive():
            try:
                won, result = self.worker.commit(
                    lambda draft, study: (self.add_end(draft, study, outcome), then(draft, study))
                )
            except StorageError as error:
                if outcome.state is WAITING:
                    raise
                raise self.not_written(str(error)) from error
            self.phase, self.unwritten = _FINISHED if won else Phase.LATE, None
            # Whoever asked for a trial and called no `suggest` has read its values from `params`.
            has_suggested = self.ahead or self.params
            if won and self._is_enqueued and has_suggested and outcome.state in (COMPLETE, PRUNED):
                with self.worker.read() as study:
                    warn_of_unused(study.trials[self.number])
        self._log(outcome)
        return result

    def tell_sampler(self) -> None:
        """Call its `after_trial`, if this attempt has ended the trial. Not within a `read`."""
        if self.phase is _FINISHED and (hook := self.components.sampler_traits.after_trial):
            with self.worker.sampling(), self.worker.read():
                view = self.worker.view()
                if (trial := view.trial(self.number)).state.is_finished():
                    hook(view, trial)

    def add_end(self, draft: Draft, study: StudyState, outcome: Outcome) -> bool:
        """Add the last move to a commit, or else the fact that it came too late to count."""
        fields = outcome.fields()
        if not self.stands(study):
            if outcome.state is not WAITING:
                where = {"study": study.id, "trial": self.number, "epoch": self.epoch}
                draft.add("late", **where, to=outcome.state.value, values=fields.get("values"))
            return False
        trial = study.trials[self.number]
        self._add_decisions(draft, study, trial)
        fields |= {"epoch": self.epoch, "used": self._unnoted}
        cost = self.cost or trial.extras.system_attrs.get(_COST)
        if cost and outcome.state.is_finished():
            fields["cost"] = cost
        draft.move(study, self.number, RUNNING, outcome.state, **fields)
        draft.sync = True
        return True

    def abandon(self) -> None:
        """Drop whatever its objective still writes."""
        if self.phase is Phase.RUNNING:
            self.phase = Phase.LOST

    def check_not_finished(self) -> None:
        if self.phase is _FINISHED:
            raise Conflict(f"trial {self.number} has ended and can no longer change")

    def not_written(self, cause: str) -> ResultNotWritten:
        values = self.unwritten.values if self.unwritten else None
        return ResultNotWritten(self.number, values, dict(self.params), cause)

    def _take_up(self, trial: TrialEntry) -> None:
        self._proposed, self._proposed_space = trial.drawn()
        self.note, self._is_enqueued = trial.note(), bool(trial.extras.fixed)
        # Its last worker may have died between a checkpoint and the verdict on it.
        last = trial.last_report() if trial.reports else None
        if last and last.seq > trial.cleared_seq and not self.lost:
            self.judge()

    def _propose(self) -> bool:
        """Whether to try again: something scarce was proposed, and another trial got it first."""

        def write(draft: Draft, study: StudyState, trial: TrialEntry) -> None:
            if not drawn.scarce or study.contested_seq <= view.seq:
                final = self._without_repeat(space, held, drawn)
                FirstDraw(self.number, view.seq, space, final).add(draft, study, self.epoch)

        with self.worker.sampling() as shared:
            with self.worker.read() as study:
                if (trial := study.trials[self.number]).view is not None:
                    return False
                held, view = Held(trial.extras.fixed, EMPTY, None, first=True), self.worker.view()
                space = first_space(study, view, self.number)
                space = self.components.sampler_traits.proposable(study.config, space)
            prepare(self.components.sampler_traits, shared(view))
            drawn = decide(self.components.sampler, shared(view), self.number, space, held)
            check_note(self.components.sampler, drawn.note)
            self.write(write)
        self._warn_of_range(held.fixed, drawn, space)
        return drawn.scarce

    def _draw(self, name: str, distribution: Distribution) -> Any:
        self.check_not_finished()
        space = {user_key(name, "the parameter name"): distribution}
        refuse_secret_choices(space)
        drawn: Drawn

        def write(draft: Draft, study: StudyState, trial: TrialEntry) -> None:
            nonlocal drawn
            drawn = self._without_repeat(space, held, wanted)
            fields = draft.draw(drawn.params, space)
            draft.add_to(study, trial, "params", view=view.seq, **fields, used=[name])

        with self.worker.sampling() as shared:
            if name in self.params:  # Another thread has asked for it meanwhile.
                return self.params[name]
            with self.worker.read() as study:
                check_kinds(study, space)
                trial = study.trials[self.number]
                held = Held(trial.extras.fixed, trial.drawn()[0], trial.note(), first=False)
                view = self.worker.view(trial.view)
            prepare(self.components.sampler_traits, shared(view))
            drawn = wanted = decide(self.components.sampler, shared(view), self.number, space, held)
            self.write(write)
            self.params[name], self.distributions[name] = drawn.params[name], distribution
        self._warn_of_range(held.fixed, drawn, space)
        return drawn.params[name]

    def _without_repeat(self, space: Space, held: Held, drawn: Drawn) -> Drawn:
        """Under the lock, where it sees what other workers have drawn meanwhile."""
        if not (traits := self.components.sampler_traits).avoids_repeats:
            return drawn
        return without_repeat(traits, self.worker.view(), self.number, space, held, drawn)

    def _suggest_again(self, name: str, distribution: Distribution) -> Any:
        if (earlier := self.distributions[name]) != distribution:
            with self.worker.read() as study:
                check_kinds(study, {name: distribution})
            log.warning(
                "trial %d drew %r from %s already, and keeps that value", self.number, name, earlier
            )
        return self.params[name]

    def _warn_of_range(self, fixed: Mapping[str, Any], drawn: Drawn, space: Space) -> None:
        for name in fixed:
            if name in space and not space[name].contains(value := drawn.params[name]):
                text = "trial %d uses the enqueued value %r of %r, which lies outside %s"
                log.warning(text, self.number, value, name, space[name])

    def _add_decisions(self, draft: Draft, study: StudyState, trial: TrialEntry) -> None:
        for fields in self._decisions:
            draft.add_to(study, trial, "decision", **fields)

    def _log(self, outcome: Outcome) -> None:
        if self.lost and outcome.state is not WAITING:
            log.warning("trial %d is no longer this worker's: its result is not used", self.number)
        elif outcome.state is FAILED:
            error = printable(storable(outcome.error or "", 500))  # A program's cause comes last.
            log.warning("trial %d failed: %s%s", self.number, error, self._shown_params())
        elif log.isEnabledFor(logging.INFO):
            result = ", ".join(map(repr, outcome.values)) if outcome.values else outcome.why
            result += printable(f": {outcome.message}") if outcome.message else ""
            with self.worker.read() as study:
                lead = describe_lead(study)
            text = f"{result}{self._shown_params()}{lead and f'; {lead}'}"
            log.info("trial %d %s: %s", self.number, outcome.state, text)

    def _shown_params(self) -> str:
        return printable(f" ({show_members(self.params)})") if self.params else ""
