"""The second pass: fold to each choice's view, ask again there, and count the verdicts."""

import gc
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from atune.audit.deriving import draws
from atune.audit.deriving.algorithms import Algorithm, Algorithms
from atune.audit.deriving.choices import Choice, Choices
from atune.audit.deriving.decisions import check_decision
from atune.audit.deriving.outcomes import (
    Checked,
    Differs,
    Forged,
    Outcome,
    Rounded,
    Unchecked,
    is_match,
    worst,
)
from atune.journal.carried import is_carried
from atune.journal.fold import fold_commit
from atune.journal.state import JournalState, StudyState
from atune.journal.view import StudyView
from atune.reading.replaying import Replay
from atune.reading.source import Source
from atune.storage.cursor import Cursor

_IMPORTED = "an imported study does not record which results the sampler had seen"
_CARRIED = "a trial that was carried over was sampled in another study"
_REPAIRED = "a repair has changed the history that it saw"
_OVERTAKEN = "newer results had arrived, so a worker would have decided again"

# A difference is shown with so many of its kind on either side.
_NEARBY = 10

_Rest = Callable[[StudyView], Checked]


class Doubt(NamedTuple):
    """A trial's parameters, or a decision about it, with why it is no exact match."""

    kind: str
    number: int
    line: int | None
    why: str


class Deviation(NamedTuple):
    """A difference too large to count as a match, which rounding could still have caused."""

    kind: str
    number: int
    line: int | None
    why: str
    # As a share of the range. Another choice or another verdict is 1.
    size: float
    # Of the nearest trials or decisions that were derived: how many match, and how many there are.
    nearby_matched: int
    nearby: int
    # How its worker's record differs from this platform. It is empty if it does not.
    platform: str


@dataclass(frozen=True)
class Rederivation:
    """For one study. `trials` counts those that have drawn, and the lists are in journal order."""

    study: str
    trials: int
    # Exactly or within rounding.
    trials_matched: int
    trials_within_rounding: int
    # How many of the matched were only held against the values that they were created with.
    trials_given: int
    decisions: int
    decisions_matched: int
    decisions_within_rounding: int
    within_rounding: list[Doubt]
    differences: list[Deviation]
    # The forged ones.
    mismatches: list[Doubt]
    unchecked: list[Doubt]

    @property
    def verdict(self) -> str:
        """The worst class among what was derived, or "unchecked" if nothing was."""
        classes = {
            "forged": self.mismatches,
            "differs": self.differences,
            "within rounding": self.within_rounding,
            "exact": self.trials_matched + self.decisions_matched,
        }
        return next((name for name, found in classes.items() if found), "unchecked")


class _Row(NamedTuple):
    """A decision, or a trial with the worst of its draws."""

    seq: int
    kind: str
    number: int
    outcome: Outcome


def rederive(
    source: Source, replayed: Replay, choices: Choices, studies: Sequence[StudyState]
) -> list[Rederivation]:
    checker = _Checker(replayed, choices, {study.id for study in studies})
    checker.check(source)
    return [checker.result(study) for study in studies]


class _Checker:
    def __init__(self, replayed: Replay, choices: Choices, study_ids: set[int]) -> None:
        self._replayed, self._choices, self._algorithms = replayed, choices, Algorithms()
        self._outcomes: dict[int, Outcome] = {}
        self._platforms: dict[int, str] = {}
        self._by_view: dict[int, list[tuple[Choice, Algorithm]]] = defaultdict(list)
        # What is left to check at the seq before a choice's commit.
        self._by_commit: dict[int, list[tuple[Choice, _Rest]]] = defaultdict(list)
        self._by_study: dict[int, list[Choice]] = defaultdict(list)
        for choice in (choice for choice in choices.choices if choice.study in study_ids):
            self._by_study[choice.study].append(choice)
            with self._trying(choice):
                self._queue(choice)

    @contextmanager
    def _trying(self, choice: Choice) -> Iterator[None]:
        try:
            yield
        except (Forged, Unchecked) as fault:
            self._outcomes[choice.seq] = type(fault)(
                str(fault)
            )  # Without the frames that it holds.
        except Exception as error:  # A stranger's settings and values can break any algorithm.
            self._outcomes[choice.seq] = Unchecked(f"it cannot be derived: {error!s:.300}")

    def _queue(self, choice: Choice) -> None:
        """Do what needs no view, and queue the choice if it needs one."""
        state, key = self._replayed.state, (choice.study, choice.number)
        study, about = state.studies[choice.study], state.workers[choice.worker].about
        trial = study.trials[choice.number]
        came_before = _REPAIRED if self._choices.origin_kind == "repair" else _IMPORTED
        if choice.seq < self._choices.origin_seq:
            raise Unchecked(came_before)
        if self._replayed.foreign or key in self._choices.imported:
            raise Unchecked(_IMPORTED)
        if choice.decision is None:
            if key in self._choices.prefilled:
                raise Forged("it is recorded as sampled, but was created with fixed values")
            if "sampler" in about:
                draws.check_fixed(trial, draws.draw_at(trial, choice.seq))
            if trial.extras.replaces is not None and choice.seq == trial.draws[0].seq:
                original = study.trials[trial.extras.replaces]
                if original.draws:
                    draws.check_copy(trial, original)
                    return
        unsure_seq = self._choices.unsure.get(key, math.inf)
        if choice.decision.get("unsure") if choice.decision else choice.seq >= unsure_seq:
            raise Unchecked("its worker had seen lines whose write then failed")
        role = "scheduler" if choice.decision else "sampler"
        algorithm = self._algorithms.of(role, about, study)
        if choice.view is None:
            raise Forged(f"it does not record what the {role} had seen, which a worker always does")
        if choice.decision is None and key in self._choices.without_view:
            raise Unchecked("some of its values were not drawn by atune")
        if choice.decision is None and trial.moves[0] > self._choices.origin_seq:
            draws.check_view(choice, algorithm, trial)
        if choice.view < self._choices.origin_seq:
            raise Unchecked(came_before)
        if choice.view < self._choices.study_seqs[choice.study]:
            raise Forged(
                f"it claims to have seen the study at seq {choice.view}, before the study existed"
            )
        self._platforms[choice.seq] = algorithm.platform
        self._by_view[choice.view].append((choice, algorithm))

    def check(self, source: Source) -> None:
        cursor = Cursor(source.readable, source.name)
        state, commits = JournalState(cursor.header), cursor.commits(careful=True)
        last = self._replayed.head.seq
        while (self._by_view or self._by_commit) and state.seq < last:
            fold_commit(state, next(commits))
            for choice, algorithm in self._by_view.pop(state.seq, ()):
                with self._trying(choice):
                    self._ask(state, choice, algorithm)
            for choice, rest in self._by_commit.pop(state.seq, ()):
                with self._trying(choice):
                    study = state.studies[choice.study]
                    self._outcomes[choice.seq], scarce = rest(StudyView(state, study))
                    if scarce and study.contested_seq > (choice.view or 0):
                        raise Forged(_OVERTAKEN)
            if state.seq % 512 < 8:
                gc.collect(0)  # It is paused for the fold's sake, but algorithms make cycles.
        for view, choices in self._by_view.items():
            for choice, _ in choices:
                why = (
                    f"it claims to have seen the study at seq {view}, in the middle of a write, "
                    "which no worker could have seen"
                )
                self._outcomes[choice.seq] = Forged(why)

    def _ask(self, state: JournalState, choice: Choice, algorithm: Algorithm) -> None:
        view = StudyView(state, state.studies[choice.study])
        study = self._replayed.state.studies[choice.study]
        later = self._by_commit[choice.commit_seq - 1].append
        if not choice.decision:
            later((choice, draws.check_draw(choice, algorithm, view, study.trials[choice.number])))
            return
        checked = check_decision(choice, choice.decision, algorithm, view, study)
        self._outcomes[choice.seq] = checked.outcome
        if checked.scarce:
            later((choice, lambda _: checked))

    def result(self, study: StudyState) -> Rederivation:
        trials, decisions = self._trial_rows(study), self._decision_rows(study)
        if not any(type(row.outcome) is Rounded for row in trials + decisions):
            trials, decisions = ([*map(self._on_equal_bits, rows)] for rows in (trials, decisions))
        doubts: dict[type, list[Doubt]] = {Rounded: [], Forged: [], Unchecked: []}
        for seq, kind, number, outcome in sorted(trials + decisions, key=lambda row: row.seq):
            if type(outcome) in doubts:
                doubt = Doubt(kind, number, self._replayed.line(seq), str(outcome))
                doubts[type(outcome)].append(doubt)
        differences = [*self._deviations(trials), *self._deviations(decisions)]
        matched = [study.trials[row.number] for row in trials if is_match(row.outcome)]
        return Rederivation(
            study.config.name,
            len(trials),
            len(matched),
            sum(type(row.outcome) is Rounded for row in trials),
            sum(bool(trial.extras.fixed) and trial.extras.parent is None for trial in matched),
            len(decisions),
            sum(is_match(row.outcome) for row in decisions),
            sum(type(row.outcome) is Rounded for row in decisions),
            doubts[Rounded],
            sorted(differences, key=lambda each: each.line or 0),
            doubts[Forged],
            doubts[Unchecked],
        )

    def _on_equal_bits(self, row: _Row) -> _Row:
        """If the worker's record and every match say that it rounds as we do, no excuse is left."""
        if type(row.outcome) is not Differs or self._platforms[row.seq]:
            return row
        why = f"{row.outcome}, on a platform that rounds as this one does"
        return row._replace(outcome=Forged(why))

    def _trial_rows(self, study: StudyState) -> list[_Row]:
        rows = {}
        for trial in study.trials:
            if (study.id, trial.number) in self._choices.imported:
                cause = Unchecked(_CARRIED if is_carried(trial) else _IMPORTED)
                rows[trial.number] = _Row(trial.moves[0], "trial", trial.number, cause)
        for choice in (choice for choice in self._by_study[study.id] if not choice.decision):
            outcome, number = self._outcomes.get(choice.seq), choice.number
            replaced = study.trials[number].extras.replaces
            if replaced in rows and (copied := rows[replaced].outcome):
                why = f"it copies trial {replaced}, which is not derived"
                outcome = worst(outcome, copied if is_match(copied) else Unchecked(why))
            earlier = rows.get(number)
            if not earlier or worst(earlier.outcome, outcome) is not earlier.outcome:
                rows[number] = _Row(choice.seq, "trial", number, outcome)
        return [rows[number] for number in sorted(rows)]

    def _decision_rows(self, study: StudyState) -> list[_Row]:
        return [
            _Row(choice.seq, "decision", choice.number, self._outcomes.get(choice.seq))
            for choice in self._by_study[study.id]
            if choice.decision
        ] + [
            _Row(record["seq"], "decision", record["trial"], Forged(why))
            for record, why in self._choices.without_decision
            if record["study"] == study.id and record["seq"] > self._choices.origin_seq
        ]

    def _deviations(self, rows: list[_Row]) -> Iterator[Deviation]:
        rows = [row for row in rows if type(row.outcome) is not Unchecked]
        for index, (seq, kind, number, outcome) in enumerate(rows):
            if isinstance(outcome, Differs):
                nearby = (
                    rows[max(0, index - _NEARBY) : index] + rows[index + 1 : index + 1 + _NEARBY]
                )
                counts = sum(is_match(row.outcome) for row in nearby), len(nearby)
                line, platform = self._replayed.line(seq), self._platforms[seq]
                yield Deviation(kind, number, line, str(outcome), outcome.size, *counts, platform)
