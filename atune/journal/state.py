"""What the fold builds.

So that a savepoint is cheap, a container in here is only ever appended to or replaced whole.
The exceptions are `StudyState.open` and `counts`, which `reindex` derives, and the caches.
"""

from array import array
from bisect import bisect_left, insort
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from atune.journal.caches import Caches
from atune.journal.entry import Layout, TrialEntry
from atune.journal.records import VERSION, Record
from atune.model.config import StudyConfig
from atune.model.distributions import Distribution
from atune.model.errors import NotFound
from atune.model.frozen import EMPTY
from atune.model.states import MOVES, TrialState


def _integers() -> "array[int]":
    return array("q")


@dataclass(slots=True, eq=False)
class WorkerEntry:
    id: int
    # The worker's own record: who it is, and its sampler and scheduler.
    about: Mapping[str, Any]
    heard_seq: int
    heard_micros: int
    # Each addition to its provenance, after the seq from which that holds.
    provenance: tuple[tuple[int, Mapping[str, Any]], ...] = ()


@dataclass(slots=True, eq=False)
class StudyState:
    id: int
    config: StudyConfig
    # The worker whose sampler and scheduler a reopened study takes.
    binder: int
    deleted: bool = False
    # How many copies of a state were given this very object. Each uses it only by `own_study`.
    idle_in: int = 0
    user_attrs: Mapping[str, Any] = EMPTY
    system_attrs: Mapping[str, Any] = EMPTY
    trials: list[TrialEntry] = field(default_factory=list)
    kinds: dict[str, str] = field(default_factory=dict)
    # Only an import can give one name two kinds.
    mixed_kinds: bool = False
    has_open_ranges: bool = False
    fidelity: int = 0
    # The digest of the objective's source in the latest run, if it had one.
    code: str | None = None
    # The start of each run whose digest differed from the one before.
    code_seqs: tuple[int, ...] = ()
    # How many trials were carried over from another study.
    carried: int = 0
    # The highest step that any attempt has reported.
    furthest_step: int = -1
    # The first record that gave a trial constraints, if any has.
    constrained_seq: int | None = None
    # The last record that could take something scarce: a move, a note or a setting aside.
    contested_seq: int = 0
    # Logs of (seq, trial number), in journal order.
    finished_seqs: "array[int]" = field(default_factory=_integers)
    finished: "array[int]" = field(default_factory=_integers)
    paused_seqs: "array[int]" = field(default_factory=_integers)
    paused: "array[int]" = field(default_factory=_integers)
    touched_seqs: "array[int]" = field(default_factory=_integers)
    touched: "array[int]" = field(default_factory=_integers)
    set_aside: list[tuple[int, int]] = field(default_factory=list)
    enqueued: list[int] = field(default_factory=list)
    # The sorted numbers of the trials in each state that is not final.
    open: dict[TrialState, list[int]] = field(default_factory=lambda: {s: [] for s in MOVES})
    counts: dict[TrialState, int] = field(default_factory=lambda: dict.fromkeys(TrialState, 0))
    caches: Caches = field(default_factory=Caches)

    def trial(self, number: int) -> TrialEntry:
        if not 0 <= number < len(self.trials):
            count = len(self.trials)
            raise NotFound(f"study {self.config.name!r} has no trial {number}: it has {count}")
        return self.trials[number]

    def reindex(self, number: int, source: TrialState | None, target: TrialState | None) -> None:
        if source is not None:
            self.counts[source] -= 1
            if (numbers := self.open.get(source)) is not None:
                del numbers[bisect_left(numbers, number)]
        if target is not None:
            self.counts[target] += 1
            if (numbers := self.open.get(target)) is not None:
                insort(numbers, number)

    def touch(self, seq: int, number: int) -> None:
        self.touched_seqs.append(seq)
        self.touched.append(number)


@dataclass(slots=True, eq=False)
class JournalState:
    header: Record
    seq: int = 1
    writer_version: int = VERSION
    next_trial_id: int = 0
    studies: list[StudyState] = field(default_factory=list)
    workers: list[WorkerEntry] = field(default_factory=list)
    distributions: list[Distribution] = field(default_factory=list)
    distribution_ids: dict[Distribution, int] = field(default_factory=dict)
    layouts: dict[tuple[Any, ...], Layout] = field(default_factory=dict)
    # Live studies by name.
    named: Mapping[str, StudyState] = EMPTY

    def __post_init__(self) -> None:
        self.writer_version = self.header["writer"]

    def known_seed(self, study: StudyState) -> int | None:
        """None while only another tuner has sampled: the 0 in its study record is no seed."""
        seed = study.config.seed
        return seed if seed or "sampler" in self.workers[study.binder].about else None

    def study_named(self, name: str | None) -> StudyState:
        """The study with that name or, given none, the only one."""
        if name is None and len(self.named) == 1:
            return next(iter(self.named.values()))
        if name is not None and name in self.named:
            return self.named[name]
        names = ", ".join(map(repr, self.named))
        if not names:
            raise NotFound("the journal holds no study")
        wanted = "name a study" if name is None else f"there is no study {name!r}"
        raise NotFound(f"{wanted}: the journal holds {names}")


# A study's lists of integers, which grow with it.
LOGS = (
    *("finished", "finished_seqs", "paused", "paused_seqs"),
    *("touched", "touched_seqs", "enqueued"),
)
# The containers that are appended to.
APPENDED: dict[type, list[str]] = {
    JournalState: ["studies", "workers", "distributions", "distribution_ids", "layouts"],
    StudyState: ["trials", "kinds", "set_aside", *LOGS],
    WorkerEntry: [],
    TrialEntry: ["reports"],
}
