"""Running a recorded trial again, with a stand-in for its study, and comparing as it goes.

A trial is run in the same stretches as it was: each ends where the trial was paused, forked or lost
its worker, and the next starts from the checkpoint that the new run has saved there.
"""

import math
import struct
import tempfile
from bisect import bisect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from atune.host import dry_run
from atune.journal.carried import is_carried
from atune.journal.entry import Report, TrialEntry
from atune.journal.provenance import Change, changes_between, trial_provenance
from atune.journal.state import JournalState, StudyState
from atune.journal.words import show_values
from atune.model.distributions import Distribution, Space
from atune.model.errors import TrialPruned, UsageError
from atune.model.states import COMPLETE, FAILED, PRUNED, RUNNING, WAITING
from atune.model.trial import Checkpoint, Values
from atune.runners.choosing import runner_for
from atune.runners.fingerprints import source_file
from atune.runners.messages import Exposed
from atune.runners.originals import originals
from atune.runners.outcome import Outcome
from atune.runners.protocol import GRACE_SECONDS, Objective, Runner, Slot
from atune.runners.recorded_files import Content, recorded_files
from atune.runners.sparing import Spared, sparing
from atune.runners.trial import Facts, Trial
from atune.storage.folders import Folders

_GIT_SECONDS = 5.0


class Mismatch(NamedTuple):
    """`number` may be an ancestor's, before a fork. `step` is None after the last report."""

    number: int
    replicate: int | None
    step: int | None
    recorded: str
    reproduced: str

    def __str__(self) -> str:
        whose = f"trial {self.number}"
        whose += "" if self.replicate is None else f", replicate {self.replicate},"
        where = "at its end" if self.step is None else f"at step {self.step}"
        return f"{whose} differs {where}: it had {self.recorded}, and now has {self.reproduced}"


@dataclass(frozen=True)
class Reproduction:
    number: int
    # The trials that were run, from the first ancestor on.
    lineage: list[int]
    # How many reports were equal to the last bit.
    matched: int
    first_difference: Mismatch | None
    # Each replicate's result in a fan, or else the one result. None where there was none.
    results: list[Values | None]
    # What differs between the trial's provenance and this run's.
    changes: list[Change]
    # Whether the trial was stopped from outside, so that it has no end of its own to compare.
    was_stopped: bool

    @property
    def same(self) -> bool:
        return self.first_difference is None

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def lines(self) -> list[str]:
        reports = f"{self.matched} report(s) matched"
        end = "up to where it was stopped" if self.was_stopped else "and so did the final result"
        verdict = f"trial {self.number} is reproduced: {reports}, {end}"
        if self.first_difference:
            verdict = f"{self.first_difference}. Before that, {reports}"
        return [verdict, *map(str, self.changes)]


class _Stretch(NamedTuple):
    """One call of the objective. Unless it `goes_on` to its end, it stops at its last report."""

    trial: TrialEntry
    replicate: int | None
    reports: Sequence[Report]
    goes_on: bool


@dataclass
class Recording:
    """All that is needed of the journal, taken at one moment."""

    state: JournalState
    study: StudyState
    folders: Folders
    number: int
    lineage: list[TrialEntry] = field(init=False)

    def __post_init__(self) -> None:
        self.lineage = [trial := self.study.trial(self.number)]
        if trial.state in (WAITING, RUNNING) or (trial.state is FAILED and not trial.epoch):
            raise UsageError(
                f"trial {self.number} is {trial.state}, and has no run to compare with"
            )
        if is_carried(trial):
            raise UsageError(
                f"trial {self.number} was carried over from another study: reproduce it in that "
                "study"
            )
        while trial.extras.parent is not None:
            self.lineage.insert(0, trial := self.study.trials[trial.extras.parent])


def reproduce(
    recording: Recording, func: Objective | Runner, isolate: bool | None, reader: object
) -> Reproduction:
    """`reader` is what the objective gets as `trial.study`."""
    from atune.host.provenance import Watcher

    trial, folders = recording.lineage[-1], recording.folders
    then = trial_provenance(recording.state, trial)
    if isolate is None:
        isolate = bool(then.get("isolated")) or _error(trial).startswith("Crashed")
    runner = runner_for(func, isolate, reader)
    objective = runner.objective
    watcher = Watcher(objective and source_file(objective), folders.journal or "", bool(objective))
    slot = Slot(lambda: False, None, None, GRACE_SECONDS)
    width, results = recording.study.config.seed_protocol.width, []
    replicates = range(width) if width > 1 else [None]
    curves = [list(_stretches(recording.lineage, each)) for each in replicates]
    if not (own := [each for curve in curves for each in curve if each.trial is trial]):
        raise UsageError(
            f"trial {trial.number} was stopped before it reported, so there is nothing to compare"
        )
    numbers = [each.number for each in recording.lineage]
    studies = [(recording.study, folders), *originals(recording.state, folders, trial)]
    with (
        tempfile.TemporaryDirectory(prefix="atune-") as scratch,
        dry_run.in_this_thread(folders.journal_id),
        sparing(folders.journal, any(study.open[RUNNING] for study, _ in studies)) as spared,
        runner.serving(slot),
    ):
        for study, place in studies:
            spared.keep(_files_at_risk([study.trials[n] for n in numbers], place))
        comparison = _Comparison(recording, Path(scratch), reader, spared)
        for curve in curves:
            ended = comparison.run(curve, runner, slot)
            results.append(ended.values if ended else None)
            watcher.add_packages((ended and ended.packages) or {})
    changes = changes_between(then, watcher.look(_GIT_SECONDS))
    was_stopped = not any(each.goes_on for each in own)
    return Reproduction(
        trial.number, numbers, comparison.matched, comparison.first, results, changes, was_stopped
    )


def _files_at_risk(lineage: list[TrialEntry], folders: Folders) -> list[str]:
    """What the objective named for itself, outside its folder, it will write again."""
    references: list[str] = []
    for trial in lineage:
        references += [report.checkpoint for report in trial.reports if report.checkpoint]
        references += [str(path) for path, _ in recorded_files(trial, folders.journal)]
    return [each for each in references if not folders.locate(each)]


def _stretches(lineage: list[TrialEntry], replicate: int | None) -> Iterator[_Stretch]:
    forks = [child.inherited(replicate) for child in lineage[1:]]
    for trial, fork in zip(lineage, [*forks, None], strict=True):
        own = [report for report in trial.reports if report.replicate == replicate]
        if fork:
            saved = [i for i, r in enumerate(own) if (r.step, r.checkpoint) == fork]
            own = own[: saved[-1] + 1] if saved else []
        # A stretch ends with a move of the trial, or when another replicate has had its turn.
        others = (r.seq for r in trial.reports if r.replicate not in (replicate, None))
        breaks = sorted([*trial.moves[::2], *others])
        turns = [bisect(breaks, report.seq) for report in own]
        starts = [i for i in range(len(own)) if i == 0 or turns[i] != turns[i - 1]]
        parts = [own[start:end] for start, end in pairwise([*starts, len(own)])]
        goes_on = not fork and _has_ended(trial, replicate)
        for part in parts or ([[]] if goes_on else []):
            yield _Stretch(trial, replicate, part, goes_on and (not parts or part is parts[-1]))


def _has_ended(trial: TrialEntry, replicate: int | None) -> bool:
    """Whether the objective ended this run by itself, and was not stopped by another."""
    if replicate is not None:
        done = [each.index for each in trial.extras.replicates]
        latest = trial.reports[-1].replicate if trial.reports else None
        is_culprit = trial.state is FAILED and replicate in (latest, len(done))
        return replicate in done or (is_culprit and f"replicate {replicate}:" in _error(trial))
    if trial.state is FAILED:
        return not _error(trial).startswith(("cancelled", "its worker", "TimeLimit"))
    return trial.values is not None or not trial.reports


def _error(trial: TrialEntry) -> str:
    return trial.extras.error or ""


class _Comparison:
    """The owner of each `Trial` that is run again. It records nothing."""

    _stretch: _Stretch
    # Within that stretch: how many reports were made, and the names so far.
    _count: int
    _asked: set[str]

    def __init__(self, recording: Recording, scratch: Path, reader: object, spared: Spared) -> None:
        self._recording, self._scratch, self._reader = recording, scratch, reader
        self._spared, self.matched = spared, 0
        self.first: Mismatch | None = None
        self._constraints: dict[int, Values] = {}
        # An enqueued trial may have come with attributes. Any other has set its own.
        self._attrs = {
            trial.number: dict(trial.extras.user_attrs if trial.extras.fixed else {})
            for trial in recording.lineage
        }

    def run(self, stretches: list[_Stretch], runner: Runner, slot: Slot) -> Outcome | None:
        """One curve, through all its ancestors. Returns how its last stretch ended."""
        config, folders, ended = self._recording.study.config, self._recording.folders, None
        self._saved: list[Checkpoint] = []
        for epoch, stretch in enumerate(stretches, 1):
            trial, replicate, reports, _ = self._stretch = stretch
            self._saved = [each for each in self._saved if not reports or each[0] < reports[0].step]
            self._count, self._asked = 0, {*(config.space or ())}
            note = trial.note()
            facts = Facts(
                study=(folders.journal_id, folders.study_id),
                study_seed=config.seed,
                seed_of=trial.seed_of(),
                objectives=len(config.signs),
                may_pause=True,
                may_fork=True,
                number=trial.number,
                epoch=epoch,
                replicate=replicate,
                fidelity=note.fidelity if note else None,
                variables=((dry_run.VARIABLE, "1"),),
            )
            again = Trial(self, facts, self._reader)
            result = runner.result_path(again)
            if result and not Path(result).is_relative_to(self._scratch):
                self._spared.keep([result])
                self._spared.claim(result)
            ended = runner.run(again, slot)
            self._compare_end(ended)
            if ended.state is FAILED:
                break
        return ended

    def suggest(self, name: str, distribution: Distribution) -> Any:
        trial = self._stretch.trial
        known = {**trial.extras.fixed, **trial.drawn()[0]}
        if name not in known:
            raise UsageError(f"trial {trial.number} had no parameter {name!r}")
        self._asked.add(name)
        return known[name]

    def report(self, step: int, values: Values, checkpoint: str | None) -> None:
        trial, _, reports, goes_on = self._stretch
        self._spared.claim(checkpoint or "")
        if self._count >= len(reports) and not goes_on:
            raise TrialPruned  # The objective has not asked, and would train on.
        due = reports[self._count] if self._count < len(reports) else None
        self._count += 1
        if due is None or due.step != step:
            recorded = f"a report at step {due.step}" if due else "no further report"
            self._differ(min(step, due.step) if due else step, recorded, f"one at step {step}")
        elif _bits(due.values) != _bits(values):
            self._differ(step, show_values(due.values), show_values(values))
        elif not self.first:
            self.matched += 1
        if checkpoint is not None:
            self._saved.append(Checkpoint(step, checkpoint))
        if not goes_on and trial.state is FAILED and due is trial.reports[-1]:
            raise TrialPruned  # It may have hung from here on, until its time limit.

    def should_stop(self) -> bool:
        trial, _, reports, goes_on = self._stretch
        # An objective may answer a stop by returning its result.
        was_told = trial.verdict or ((note := trial.note()) and note.partial)
        return self._count >= len(reports) and bool(was_told or not goes_on)

    commit_to_stop = should_stop

    def set_attr(self, key: str, value: Any) -> None:
        self._attrs[self._stretch.trial.number][key] = value

    def set_constraints(self, values: Values) -> None:
        self._constraints[self._stretch.trial.number] = values

    def set_cost(self, cost: float) -> None:
        pass

    def note_checkpoint_first(self) -> None:
        pass

    def abandon_checkpoint(self, reason: str) -> None:
        pass

    def record_file(self, path: str, content: Content) -> None:
        self._spared.claim(path)

    def params(self) -> dict[str, Any]:
        return {k: v for k, v in self._stretch.trial.values_by_name().items() if k in self._asked}

    def distributions(self) -> Space:
        return {k: d for k, d in self._stretch.trial.space().items() if k in self._asked}

    def user_attrs(self) -> Mapping[str, Any]:
        return dict(self._attrs[self._stretch.trial.number])

    def checkpoint(self) -> Checkpoint | None:
        return self._saved[-1] if self._saved else None

    def earlier_checkpoint(self) -> Checkpoint | None:
        return self._saved[-2] if len(self._saved) > 1 else None

    def folder(self) -> str:
        folder = self._scratch / f"{self._stretch.trial.number}-{self._stretch.replicate}"
        folder.mkdir(exist_ok=True)
        return str(folder)

    def ask_study(self, message: str, *arguments: Any) -> Any:
        return Exposed(self._reader).answer(message, *arguments)

    def is_lost(self) -> bool:
        return False

    def stand_in(self) -> None:
        return None

    def _compare_end(self, ended: Outcome) -> None:
        trial, replicate, reports, goes_on = self._stretch
        now = _ending(ended.state, ended.values, ended.error)
        if self._count < len(reports):
            due = reports[self._count]
            # An objective that trains to its fidelity in one go has its result reported for it.
            if due is reports[-1] and ended.values and (note := trial.note()) and note.fidelity:
                self.report(note.fidelity, ended.values, None)
            else:
                self._differ(due.step, show_values(due.values), f"no report, but {now}")
        if not goes_on:
            if ended.state is FAILED:
                self._differ(None, "no failure here", now)
            return
        runs = {each.index: each.values for each in trial.extras.replicates}
        values = trial.values if replicate is None else runs.get(replicate)
        if values and ended.state is PRUNED and reports and self.should_stop():
            return  # A replicate that is stopped at its fidelity has its last report as its result.
        error = None if values else _error(trial).removeprefix(f"replicate {replicate}: ")
        then = _ending(COMPLETE if values else trial.state, values, error)
        # An error's text may hold an address or a path, so only its kind is compared.
        kinds = (text.split(":")[:2] for text in (then, now))
        if next(kinds) != next(kinds) or _bits(values or ()) != _bits(ended.values or ()):
            self._differ(None, then, now)
        elif replicate is None:
            pair = trial.extras.constraints, self._constraints.get(trial.number, ())
            if _bits(pair[0]) != _bits(pair[1]):
                self._differ(None, f"the constraints {list(pair[0])}", str(list(pair[1])))

    def _differ(self, step: int | None, recorded: str, reproduced: str) -> None:
        where = self._stretch.trial.number, self._stretch.replicate, step
        self.first = self.first or Mismatch(*where, recorded, reproduced)


def _ending(state: str, values: Values | None, error: str | None) -> str:
    if values:
        return f"the result {show_values(values)}"
    return f"a failure: {error}" if error else f"the end {state}"


def _bits(values: Values) -> list[bytes]:
    """The sign and payload of a NaN differ from one CPU to the next, and mean nothing."""
    return [struct.pack("d", math.nan if math.isnan(each) else each) for each in values]
