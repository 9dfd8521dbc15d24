"""The study view: what a sampler or a scheduler may know, at one position of the journal."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from atune.journal.carried import is_carried
from atune.journal.entry import Note, Report, TrialEntry
from atune.journal.partial import count_up_to
from atune.journal.snapshots import freeze
from atune.journal.state import JournalState, StudyState
from atune.model.distributions import Space
from atune.model.errors import UsageError
from atune.model.states import PAUSED, RUNNING, WAITING, TrialState
from atune.model.trial import Checkpoint, FrozenTrial, Values

if TYPE_CHECKING:
    from atune.journal.columns import Columns

# How many of the latest finished trials make up the known space. A bound keeps a study that
# invents new names for ever from proposing all the old ones in every trial.
RECENT_TRIALS = 16
# Under promotion most trials stay paused for ever, and must not slow each new one down.
_LATEST_PAUSED = 128


class Pending(NamedTuple):
    """A running or paused trial. `params` holds all that was proposed for it, used or not."""

    number: int
    state: TrialState
    params: Mapping[str, Any]
    distributions: Space


class _Recent(NamedTuple):
    seen: int
    # The latest trials' spaces, less repeats, each with its last place in `finished`.
    spaces: tuple[tuple[Space, int], ...]


class StudyView:
    """One study as it was at `seq`. It is valid during the call that it is passed to.

    Making a view costs little, and `seq` may lie in the past: all of a trial's draws see the
    position of its first. Treat what it returns as read-only.
    """

    def __init__(self, state: JournalState, study: StudyState, seq: int | None = None) -> None:
        self._state, self._study = state, study
        self.seq = state.seq if seq is None else seq
        self.config = study.config
        self._known_space: Space | None = None
        self.finished_count = count_up_to(study.finished_seqs, self.seq)

    @property
    def key(self) -> object:
        """The same object for all views of one study in one fold: what to key a cache by."""
        return self._study

    def at(self, seq: int) -> "StudyView":
        """The study as it was at an earlier position."""
        return StudyView(self._state, self._study, min(seq, self.seq))

    def finished(self, start: int = 0) -> Sequence[int]:
        """The numbers of finished trials in the order of finishing, those set aside included."""
        return self._study.finished[start : self.finished_count]

    def finished_seq(self, index: int) -> int:
        """The seq at which the `index`-th trial to finish did so."""
        return self._study.finished_seqs[index]

    def finished_since(self, seq: int) -> Iterator[tuple[int, int]]:
        """The seq and the number of each trial that finished after `seq`."""
        return self._since(seq, self._study.finished_seqs, self._study.finished)

    def paused_since(self, seq: int) -> Iterator[tuple[int, int]]:
        """The seq and the trial of each pause after `seq`."""
        return self._since(seq, self._study.paused_seqs, self._study.paused)

    def _since(
        self, seq: int, seqs: Sequence[int], numbers: Sequence[int]
    ) -> Iterator[tuple[int, int]]:
        start, end = count_up_to(seqs, seq), count_up_to(seqs, self.seq)
        return zip(seqs[start:end], numbers[start:end], strict=True)

    @cached_property
    def set_aside(self) -> Mapping[int, int]:
        """The trials set aside as invalid: each number, and the seq from which that holds."""
        return {number: seq for seq, number in self._study.set_aside if seq <= self.seq}

    @property
    def has_constraints(self) -> bool:
        """Whether any trial has recorded some. One without is then not known to be feasible."""
        first = self._study.constrained_seq
        return first is not None and first <= self.seq

    @cached_property
    def columns(self) -> "Columns":
        """The valued trials as numpy arrays, kept up to date incrementally."""
        from atune.journal.columns import columns_at  # Only some samplers need numpy.

        return columns_at(self._study, self.finished_count, self.set_aside, self.has_constraints)

    @cached_property
    def pending(self) -> Sequence[Pending]:
        """The running and paused trials, by number."""
        return self._pending(len(self._study.trials))

    @cached_property
    def latest_pending(self) -> Sequence[Pending]:
        """The running trials, and a bounded number of the paused ones: the highest in number."""
        return self._pending(_LATEST_PAUSED)

    def _pending(self, most_paused: int) -> Sequence[Pending]:
        study = self._study
        moved = {*study.touched[count_up_to(study.touched_seqs, self.seq) :]}
        numbers = {*study.open[RUNNING], *study.open[PAUSED][-most_paused - len(moved) :], *moved}
        found = []
        for number in sorted(numbers, reverse=True):
            trial = study.trials[number]
            if (state := trial.state_at(self.seq)) is PAUSED and most_paused:
                most_paused -= 1
            elif state is not RUNNING:
                continue
            found.append(Pending(number, state, *trial.drawn(self.seq)))
        return found[::-1]

    @property
    def running(self) -> Sequence[int]:
        """The numbers of the running trials."""
        return [*self._numbers_in(RUNNING)]

    def waiting(self, most: int) -> Sequence[int]:
        """The numbers of the first waiting trials."""
        return [*islice(self._numbers_in(WAITING), most)]

    def _numbers_in(self, state: TrialState) -> Iterator[int]:
        study = self._study
        moved = study.touched[count_up_to(study.touched_seqs, self.seq) :]
        return (n for n in sorted({*study.open[state], *moved}) if self.state(n) is state)

    @property
    def known_space(self) -> Space:
        """The declared space, and what the latest finished trials used."""
        if self._known_space is None:  # Each trial asks, and `cached_property` takes a lock.
            self._known_space = self._find_known_space()
        return self._known_space

    def _find_known_space(self) -> Space:
        study, count = self._study, self.finished_count
        seen, recent = study.caches.get(_Recent) or (0, ())
        if seen > count:
            seen, recent = 0, ()
        for index in range(max(seen, count - RECENT_TRIALS), count):
            space = study.trials[study.finished[index]].space()
            earlier = recent[:-1] if recent and recent[-1][0] is space else recent
            recent = (*earlier, (space, index))
        while recent and recent[0][1] < count - RECENT_TRIALS:
            recent = recent[1:]
        study.caches.put(_Recent(count, recent))
        known: Space = recent[0][0] if recent else {}
        for space, _ in recent[1:]:
            known = {**known, **space}
        if study.mixed_kinds:
            known = {name: d for name, d in known.items() if d.kind == study.kinds[name]}
        declared = self.config.space
        return {**declared, **known, **declared} if declared else known

    def touched_since(self, seq: int) -> Sequence[int]:
        """The trial of each creation, move, note, report and setting aside after `seq`."""
        seqs = self._study.touched_seqs
        return self._study.touched[count_up_to(seqs, seq) : count_up_to(seqs, self.seq)]

    def state(self, number: int) -> TrialState | None:
        """None for a trial that did not exist yet."""
        trials = self._study.trials
        return trials[number].state_at(self.seq) if number < len(trials) else None

    def params(self, number: int) -> tuple[Mapping[str, Any], Space]:
        """A trial's values and distributions: those it used if finished, else all proposed."""
        trial, state = self._study.trial(number), self.state(number)
        return trial.params() if state and state.is_finished() else trial.drawn(self.seq)

    def is_carried(self, number: int) -> bool:
        """Whether it ran in another study, whose space and last step may have been others."""
        return self._study.carried > 0 and is_carried(self._study.trial(number))

    def note(self, number: int, sampler: str) -> Note | None:
        """What the named sampler noted when it proposed this trial, if it did."""
        note = self._study.trial(number).note(self.seq)
        return note if note and note.sampler == sampler else None

    def reports(self, number: int) -> Sequence[Report]:
        """The reports in order. Today's sequence grows in place, and a requeue replaces it."""
        trial = self._study.trial(number)
        return trial.reports if self._is_settled(number) else trial.reports_at(self.seq)

    # A past view answers the rest for finished trials only. A scheduler's view is never past.

    def trial(self, number: int) -> FrozenTrial:
        return freeze(self._state, self._study, self._settled(number))

    def objective_value(self, number: int) -> Values | None:
        return self._settled(number).objective_value()

    def constraints(self, number: int) -> Values:
        return self._settled(number).extras.constraints

    def cost(self, number: int) -> float | None:
        """The cost that the objective recorded, or else the resource that it consumed."""
        trial = self._settled(number)
        return trial.extras.cost or float(trial.resource) or None

    def checkpoint(self, number: int, replicate: int | None = None) -> Checkpoint | None:
        return self._settled(number).checkpoint(replicate)

    def plan(self, number: int) -> Mapping[str, Any]:
        """What the scheduler noted when it had this trial created."""
        return self._study.trial(number).extras.plan

    def _is_settled(self, number: int) -> bool:
        """Whether the trial is now as it was at this view."""
        return self.seq == self._state.seq or bool(
            (state := self.state(number)) and state.is_finished()
        )

    def _settled(self, number: int) -> TrialEntry:
        if not self._is_settled(number):
            raise UsageError(f"trial {number} had not finished at seq {self.seq}: see `pending`")
        return self._study.trial(number)


def study_of(view: StudyView) -> StudyState:
    """For the built-in algorithms, which keep their caches there."""
    return cast("StudyState", view.key)
