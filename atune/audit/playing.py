"""A study's recorded curves, fed to a scheduler through a second study in memory.

That study is built by the fold, so the scheduler sees what a worker would have shown it.
"""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import count
from typing import Any

from atune.journal.appender import NewJournal
from atune.journal.carried import CARRIED
from atune.journal.commits import Line
from atune.journal.draft import Draft
from atune.journal.fold import fold_all
from atune.journal.header import header_line
from atune.journal.records import Record
from atune.journal.state import JournalState, StudyState
from atune.journal.view import StudyView
from atune.model.errors import UsageError
from atune.model.states import MOVES, PAUSED, PRUNED, RUNNING, TrialState
from atune.reading.source import TRANSLATED
from atune.schedulers.asking import decision_fields
from atune.schedulers.protocol import Decision, PausingScheduler, Scheduler, Vacancy

# A trial that was pruned for one of these reasons gave up by itself, under any scheduler.
_OWN_REASONS = ("objective", "told")
_PARAMETER_FIELDS = ("params", "distributions", "used")


@dataclass(slots=True)
class Happening:
    """`kind` is the state that a trial moved to, or else the `op` of the record."""

    number: int
    kind: str
    fields: Record
    seq: int = 0
    # How long the trial had worked since its last one.
    micros: int = 0
    # Whether a worker asks the scheduler here, and whether the trial was told to stop.
    is_judged: bool = False
    was_stopped: bool = False
    # An end that came from outside the objective, which had more to report.
    is_cut: bool = False


@dataclass(slots=True)
class _Running:
    worker: int
    heard_micros: int
    resumed_step: int
    # Its claim or its latest report, which is what its next decision is about.
    latest: Happening


@dataclass
class Recording:
    """What happened to one study's trials, in the journal's order."""

    happenings: list[Happening] = field(default_factory=list)
    # Who claimed its trials, and the most trials that ran at once.
    workers: set[int] = field(default_factory=set)
    most_running: int = 1
    has_times: bool = True
    has_pauses: bool = False
    # The start and end of each trial that was imported whole.
    spans: list[tuple[int, int]] = field(default_factory=list)
    _running: dict[int, _Running] = field(default_factory=dict)
    _saved_step: dict[int, int] = field(default_factory=dict)

    def see(self, state: JournalState, record: Record) -> None:
        op, number = record["op"], record["trial"]
        attempt = self._running.get(number)
        if op == "report":
            report = self._add(record, op, "step", "values", "checkpoint")
            if attempt:
                attempt.latest, report.is_judged = report, record["step"] > attempt.resumed_step
            if "checkpoint" in record:
                self._saved_step[number] = record["step"]
        elif op == "transition":
            self._see_move(state, record)
        elif op == "decision" and attempt:
            attempt.latest.is_judged = True
            attempt.latest.was_stopped = record["action"] != "continue"
        elif op == "constraints":
            self._add(record, op, "values")
        elif op == "set_aside":
            self._add(record, op, "why")
        elif op == "import":
            self._see_import(record)

    def _add(self, record: Record, kind: str, *names: str) -> Happening:
        fields = {name: record[name] for name in names if name in record}
        added = Happening(record["trial"], kind, fields, record["seq"])
        if attempt := self._running.get(added.number):
            added.micros = max(0, record["time"] - attempt.heard_micros)
            attempt.heard_micros = record["time"]
        self.happenings.append(added)
        return added

    def _see_move(self, state: JournalState, record: Record) -> None:
        number, target, worker = record["trial"], record["to"], record["worker"]
        move = self._add(record, target, "values", "cost")
        self.has_pauses |= target == "paused"
        if target == "running":
            resumed = self._saved_step.get(number, -1)
            self._running[number] = _Running(worker, record["time"], resumed, move)
            self.workers.add(worker)
            self.most_running = max(self.most_running, len(self._running))
            self.has_times &= record["why"] != TRANSLATED  # Optuna dates no report.
            return
        attempt = self._running.pop(number, None)
        if attempt and attempt.worker != worker and target in ("waiting", "failed"):
            move.micros = 0  # That was the wait for a dead worker, and no work.
        # A worker that names no scheduler is Optuna's, whose pruner records no decision.
        is_ours = attempt is not None and "scheduler" in state.workers[attempt.worker].about
        gave_up = is_ours and record["why"] in _OWN_REASONS
        was_paused = "paused" in (target, record["from"])
        move.is_cut = was_paused or (target == "pruned" and not gave_up)

    def _see_import(self, record: Record) -> None:
        number, seq, state = record["trial"], record["seq"], record["state"]
        if CARRIED in record.get("system_attrs", {}):
            self._add(record, "import", *record.keys() - _PARAMETER_FIELDS)
            return
        if state == "waiting":
            return
        self.has_times = False
        if "started" in record and "finished" in record:
            self.spans.append((record["started"], record["finished"]))
        claim = self._add(record, "running")
        for step, values in record.get("reports", []):
            fields = {"step": step, "values": values}
            self.happenings.append(Happening(number, "report", fields, seq, is_judged=True))
        if "constraints" in record:
            self.happenings.append(
                Happening(number, "constraints", {"values": record["constraints"]})
            )
        if state == "running":
            self._running[number] = _Running(record["worker"], record["time"], -1, claim)
        else:
            self._add(record, state, "values").is_cut = state in ("pruned", "paused")


class Recordings:
    """An observer of a replay. It records the study of that name or, given none, each."""

    def __init__(self, name: str | None) -> None:
        self._name = name
        self.by_id: defaultdict[int, Recording] = defaultdict(Recording)

    def __call__(self, state: JournalState, lines: Sequence[Line]) -> None:
        for line in lines:
            record = line.record
            if "trial" not in record or "study" not in record or record.get("skippable"):
                continue
            if record["op"] != "loss" and self._is_wanted(state.studies[record["study"]]):
                self.by_id[record["study"]].see(state, record)

    def _is_wanted(self, study: StudyState) -> bool:
        return self._name in (None, study.config.name)


class Play:
    """`study` is what becomes of `recorded` under `scheduler`. No value in it is made up."""

    def __init__(self, recorded: StudyState, scheduler: Scheduler) -> None:
        journal = NewJournal(header_line("0" * 32, "kernel"))
        self._recorded, self._scheduler, self._state = recorded, scheduler, journal.state
        draft = Draft(self._state, 0)
        draft.introduce({})
        draft.create_study(recorded.config)
        journal.append(draft.records)
        self.study = self._state.studies[0]
        # The standing decision to stop each trial, and the step of the report that it was on.
        self.verdicts: dict[int, tuple[Decision, int]] = {}
        # The trials whose curves end where this scheduler would have gone on, in that order.
        self.cut: list[int] = []
        # Until the first cut the play is exact. Each trial's state and resource at that moment.
        self.before_cut: list[tuple[TrialState, int]] | None = None
        # The working time of all that there was to play, and of what was played.
        self.recorded_micros = self.micros = 0

    def follow(self, recording: Recording, is_same: bool) -> None:
        """In the recorded order, less what a trial did after this scheduler has pruned it.

        Where a trial really was told to stop, the journal shows how soon it obeyed. Under the
        same scheduler that is so even if the decision was lost with its worker.
        """
        for each in recording.happenings:
            self.recorded_micros += each.micros
            if each.kind == "import":
                self._carry(each)
            elif each.kind == "set_aside":
                self._set_aside(each)
            elif self._state_of(each.number) in MOVES:
                self._play(each, stops_at_once=not (is_same or each.was_stopped))

    def share_out(self, recording: Recording, pausing: PausingScheduler | None) -> None:
        """On as many workers as there were, each step taking as long as it did.

        Pauses change who runs when, so the recorded order cannot hold.
        """
        runs = self._runs(recording, pausing is not None)
        unstarted, turn = deque(runs), count()
        # When each worker next acts, and the trial that it has.
        clock: list[tuple[int, int, int | None]]
        clock = [(0, next(turn), None) for _ in range(recording.most_running)]
        while clock:
            now, _, number = heappop(clock)
            if number is not None:
                self._play(runs[number].popleft())
            while number is None or not runs[number] or self._state_of(number) is not RUNNING:
                while unstarted and (run := runs[unstarted[0]]) and run[0].kind == "import":
                    self._carry(runs[unstarted.popleft()].pop())
                if (number := self._assign(pausing, unstarted)) is None:
                    break
                self._play(Happening(number, "running", {}))
            else:
                heappush(clock, (now + runs[number][0].micros, next(turn), number))
        for each in recording.happenings:
            if each.kind == "set_aside":
                self._set_aside(each)

    def _runs(self, recording: Recording, needs_checkpoints: bool) -> dict[int, deque[Happening]]:
        """Each trial as if it had run in one go, in the order in which they began."""
        trials = self._recorded.trials
        kept = {report.seq for trial in trials for report in trial.reports}
        adds_checkpoints = needs_checkpoints and not has_checkpoints(self._recorded)
        runs: dict[int, deque[Happening]] = {}
        for each in recording.happenings:
            if each.kind in ("running", "import"):
                runs.setdefault(each.number, deque())
            trial, is_report = trials[each.number], each.kind == "report"
            if each.number not in runs or each.kind in ("running", "waiting", "set_aside"):
                continue
            if is_report and not (each.is_judged and each.seq in kept):
                continue
            if each.kind == "paused" and each.seq != trial.moves[-2]:
                continue
            self.recorded_micros += each.micros
            if is_report and adds_checkpoints:
                fields = each.fields | {"checkpoint": "assumed"}
                each = Happening(each.number, "report", fields, each.seq, each.micros, True)
            runs[each.number].append(each)
        return runs

    def _assign(self, pausing: PausingScheduler | None, unstarted: deque[int]) -> int | None:
        # A worker takes an enqueued trial without asking the scheduler.
        if pausing and not (unstarted and self._recorded.trials[unstarted[0]].extras.fixed):
            vacancy = Vacancy(bool(unstarted), len(self._recorded.trials))
            if (assignment := pausing.assign(self._view(), vacancy)) is None:
                return None
            if assignment.action == "fork" or assignment.prunes is not None or assignment.plan:
                raise UsageError("only a scheduler that starts and resumes trials can be simulated")
            if assignment.action == "resume":
                return assignment.number
        return unstarted.popleft() if unstarted else None

    def _play(self, each: Happening, stops_at_once: bool = True) -> None:
        number = each.number
        self._create_up_to(number + 1)
        self.micros += each.micros
        trial = self.study.trials[number]
        if each.kind in ("report", "constraints"):
            epoch = {"epoch": trial.epoch} if trial.state is RUNNING else {}
            self._fold({"op": each.kind, "trial": number, **epoch, **each.fields})
        elif each.is_cut and number not in self.verdicts:
            self._cut(number)
        else:
            self._move(number, TrialState(each.kind), **each.fields)
        if each.is_judged and number not in self.verdicts and trial.reports:
            view = self._view()
            if (decision := self._scheduler.judge(view, number)) is None:
                return
            if decision_fields(decision, view.seq)["action"] == "continue":
                return
            self.verdicts[number] = decision, trial.reports[-1].step
            if stops_at_once:
                self._move(number, PAUSED if decision.action == "pause" else PRUNED)

    def _cut(self, number: int) -> None:
        if self.before_cut is None:
            self.before_cut = [(trial.state, trial.resource) for trial in self.study.trials]
        self.cut.append(number)
        # As a pruned trial, it shows the scheduler the values that it has, and no result.
        self._move(number, PRUNED)

    def _carry(self, each: Happening) -> None:
        self._create_up_to(each.number)
        self._fold(each.fields | {"id": each.number})
        self._copy_parameters(each.number)

    def _set_aside(self, each: Happening) -> None:
        if self._state_of(each.number) is PAUSED:
            self._move(each.number, PRUNED)
        if self._state_of(each.number) not in MOVES:
            self._fold({"op": "set_aside", "trial": each.number, **each.fields})

    def _state_of(self, number: int) -> TrialState:
        self._create_up_to(number + 1)
        return self.study.trials[number].state

    def _create_up_to(self, end: int) -> None:
        """Trials keep their numbers, from which a scheduler may draw."""
        for number in range(len(self.study.trials), end):
            self._fold({"op": "create", "trial": number, "id": number, "why": "sample"})
            self._copy_parameters(number)

    def _copy_parameters(self, number: int) -> None:
        trial, recorded = self.study.trials[number], self._recorded.trials[number]
        trial.draws = tuple(draw._replace(seq=self._state.seq) for draw in recorded.draws)
        trial.used, trial.unconfirmed = recorded.used, recorded.unconfirmed

    def _move(self, number: int, target: TrialState, **fields: Any) -> None:
        trial = self.study.trials[number]
        if RUNNING in (trial.state, target):
            fields["epoch"] = trial.epoch + (target is RUNNING)
        if target is RUNNING:
            self.verdicts.pop(number, None)
        move = {"from": trial.state.value, "to": target.value, "why": "played"}
        self._fold({"op": "transition", "trial": number, **move, **fields})

    def _fold(self, record: Record) -> None:
        record.update(seq=self._state.seq + 1, hash="", time=0, worker=0, study=0)
        fold_all(self._state, (record,))

    def _view(self) -> StudyView:
        return StudyView(self._state, self.study)


def has_checkpoints(study: StudyState) -> bool:
    return any(report.checkpoint is not None for trial in study.trials for report in trial.reports)
