"""What the fold knows about one trial."""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

from atune.model.distributions import Distribution, Space, single_value
from atune.model.frozen import EMPTY, FrozenDict
from atune.model.states import WAITING, TrialState
from atune.model.trial import Checkpoint, Replicate, Values, objective_value

# The system attribute with the enqueued values of a told trial for which no range was known.
RANGELESS = "atune:rangeless"
# The one that marks a trial whose objective read its checkpoint before its first parameter.
CHECKPOINT_FIRST = "atune:checkpoint_first"
# The one with the number of the trial whose seed a fork keeps. With another seed it might split
# its data anew, and be scored on rows that its parent has trained on.
SEED_OF = "atune:seed_of"
# The one that says from where, and why, an attempt calls its objective once more.
RESTART = "atune:restart"


class Described(FrozenDict[Distribution]):
    """A space that a record has referred to, with the ids by which the next one can."""

    references: dict[str, int]


class Layout(NamedTuple):
    """The names and distributions of a `params` record, shared by all that have the same."""

    space: Described
    names: tuple[str, ...]
    # The types of values that need no decoding; a categorical's is None.
    types: tuple[type | None, ...]


class Note(NamedTuple):
    """What a sampler attached to its proposal."""

    sampler: str
    content: Mapping[str, Any]
    fidelity: int | None
    partial: bool


class Draw(NamedTuple):
    seq: int
    layout: Layout
    values: Sequence[Any]
    note: Note | None


_NOTE: Callable[[Draw], Note | None] = attrgetter("note")


class _Merger:
    """Lays draws over each other, and remembers the last long run of them.

    A study's first trial has a draw for each parameter, and is looked at again after each.
    """

    _LONG = 16

    def __init__(self) -> None:
        self._last: tuple[tuple[Draw, ...], dict[str, Any], Space] = (), {}, {}

    def merge(self, draws: tuple[Draw, ...]) -> tuple[dict[str, Any], dict[str, Distribution]]:
        done, values, space = self._last
        if not done or len(done) > len(draws) or draws[len(done) - 1] is not done[-1]:
            done, values, space = (), EMPTY, EMPTY
        values, space = {**values}, {**space}
        for draw in draws[len(done) :]:
            values.update(zip(draw.layout.names, draw.values, strict=True))
            space.update(draw.layout.space)
        if len(draws) >= self._LONG:
            self._last = draws, {**values}, {**space}
        return values, space


_MERGER = _Merger()


class Report(NamedTuple):
    """`replicate` is None on the trial's own curve, and an index within a fan."""

    seq: int
    step: int
    values: Values
    checkpoint: str | None
    replicate: int | None


@dataclass(frozen=True, slots=True)
class Extras:
    """What most trials lack, kept apart so that they do not pay for it. Replaced, never changed."""

    fixed: Mapping[str, Any] = EMPTY
    parent: int | None = None
    replaces: int | None = None
    plan: Mapping[str, Any] = EMPTY
    inherited: tuple[Checkpoint, ...] = ()
    retries: int = 0
    error: str | None = None
    cost: float | None = None
    constraints: Values = ()
    replicates: tuple[Replicate, ...] = ()
    user_attrs: Mapping[str, Any] = EMPTY
    system_attrs: Mapping[str, Any] = EMPTY
    # Each report that a requeue has dropped, after the seq of that requeue.
    dropped: tuple[tuple[int, Report], ...] = ()
    detached_epoch: int | None = None
    set_aside: str | None = None


NO_EXTRAS = Extras()


@dataclass(slots=True, eq=False)
class TrialEntry:
    id: int
    number: int
    worker: int
    created_micros: int
    # seq, state, seq, state, ...: flat, because a million trials each hold one.
    moves: tuple[Any, ...]
    state: TrialState = WAITING
    epoch: int = 0
    started_micros: int | None = None
    finished_micros: int | None = None
    heard_micros: int | None = None
    view: int | None = None
    draws: tuple[Draw, ...] = ()
    used: tuple[str, ...] = ()
    # When the journal learnt of each of those, but for the ones that came with the trial's end.
    used_seqs: tuple[int, ...] = ()
    # True while the objective may have used proposed values without the journal being told.
    unconfirmed: bool = False
    values: Values | None = None
    reports: Sequence[Report] = ()
    # The highest step of each curve in `reports`, from which further work is counted.
    progress: dict[int | None, int] | None = None
    resource: int = 0
    # The last decision that let the trial go on.
    cleared_seq: int = 0
    # "prune" or "pause", if a decision has told the current attempt to stop.
    verdict: str | None = None
    extras: Extras = NO_EXTRAS

    def drawn(self, seq: int | None = None) -> tuple[dict[str, Any], dict[str, Distribution]]:
        """Every recorded value and its distribution, used or not, up to `seq`."""
        draws = self.draws
        if seq is not None and draws and draws[-1].seq > seq:
            draws = draws[: bisect_right(draws, seq, key=attrgetter("seq"))]
        return _MERGER.merge(draws)

    def params(self) -> tuple[dict[str, Any], Space]:
        """The trial's parameters and their distributions, in the order of use."""
        if len(self.draws) == 1 and self.used is (layout := self.draws[0].layout).names:
            return dict(zip(layout.names, self.draws[0].values, strict=True)), layout.space
        values, space = self.drawn()
        names = dict.fromkeys((*self.used, *values) if self.unconfirmed else self.used)
        return {name: values[name] for name in names}, {name: space[name] for name in names}

    def used_at(self, seq: int) -> tuple[str, ...]:
        """The names that it was known to have used at `seq`, when it had not finished."""
        return self.used[: bisect_right(self.used_seqs, seq)]

    def rangeless(self) -> Mapping[str, Any]:
        """The values that it was given which have no range."""
        given = self.extras.system_attrs.get(RANGELESS)
        return given if isinstance(given, dict) else EMPTY

    def shown_params(self) -> tuple[dict[str, Any], Space]:
        """With the values that it was given which have no range, each as a range of one value."""
        params, space = self.params()
        if not (given := self.rangeless()):
            return params, space
        ranges = {name: single_value(value) for name, value in given.items()}
        return {**params, **given}, {**space, **ranges}

    def values_by_name(self) -> dict[str, Any]:
        return self.shown_params()[0]

    def space(self) -> Space:
        if len(self.draws) == 1 and self.used is self.draws[0].layout.names:
            return self.draws[0].layout.space
        return self.params()[1]

    def note(self, seq: int | None = None) -> Note | None:
        for draw in filter(_NOTE, self.draws[::-1]):
            if seq is None or draw.seq <= seq:
                return draw.note
        return None

    def state_at(self, seq: int) -> TrialState | None:
        """None before the trial was created."""
        for index in range(len(self.moves) - 2, -1, -2):
            if self.moves[index] <= seq:
                state: TrialState = self.moves[index + 1]
                return state
        return None

    def reports_at(self, seq: int) -> list[Report]:
        """`reports` as they stood at `seq`."""
        later_dropped = [report for until, report in self.extras.dropped if until > seq]
        reports = [report for report in (*self.reports, *later_dropped) if report.seq <= seq]
        return sorted(reports, key=attrgetter("seq"))

    def curve(self, replicate: int | None = None) -> dict[int, Values]:
        """Step to values, in report order. A second report at a step replaces the first."""
        curve: dict[int, Values] = {}
        for report in self.reports:
            if report.replicate == replicate:
                curve.pop(report.step, None)
                curve[report.step] = report.values
        return curve

    def duration_seconds(self) -> float | None:
        start, end = self.started_micros, self.finished_micros
        return None if start is None or end is None else (end - start) / 1e6

    def last_report(self) -> Report | None:
        return next((r for r in reversed(self.reports) if r.replicate is None), None)

    def objective_value(self) -> Values | None:
        last = self.last_report() if self.reports else None
        return objective_value(self.state, self.values, last.values if last else None)

    def seed_of(self) -> int:
        """The trial number from which its objective's seed is derived."""
        kept = self.extras.system_attrs.get(SEED_OF)
        return kept if type(kept) is int and 0 <= kept < self.number else self.number

    def checkpoint(self, replicate: int | None = None) -> Checkpoint | None:
        """The latest checkpoint: the trial's own, or else the one that it was forked from."""
        for report in reversed(self.reports):
            if report.checkpoint is not None and report.replicate == replicate:
                return Checkpoint(report.step, report.checkpoint)
        return self.inherited(replicate)

    def inherited(self, replicate: int | None) -> Checkpoint | None:
        index, inherited = replicate or 0, self.extras.inherited
        return inherited[index] if index < len(inherited) else None
