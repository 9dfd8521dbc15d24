"""What an audit notes as the lines go by, because the fold's state does not keep it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from atune.audit.events import is_restart
from atune.journal.commits import Line
from atune.journal.records import SHAPES, Record
from atune.journal.state import JournalState
from atune.reading.attempts import Attempts, RecordedAttempt

# A commit is dated under the lock, so with true clocks no line is older than the one before it.
_CLOCK_SLACK_MICROS = 2_000_000
_KEPT_IN_STUDY = {"start", "stop", "late", "set_aside", "delete_study"}
_KEPT_IN_JOURNAL = {"seal", "origin", "loss", "signature", "redaction"}


class Failure(NamedTuple):
    number: int
    seq: int
    error_type: str | None
    # The traceback's last frame.
    place: str | None


@dataclass
class WorkerTime:
    """One worker's time on one study. It is busy while it holds a trial."""

    first_seq: int
    first_micros: int
    last_seq: int = 0
    last_micros: int = 0
    attempts: int = 0
    held: int = 0
    held_since: int = 0
    busy_micros: int = 0


@dataclass
class StudyEvidence:
    running: dict[int, RecordedAttempt]
    records: dict[str, list[Record]] = field(default_factory=lambda: defaultdict(list))
    # By how each attempt ended: how many did, their time, and the first and last of their seqs.
    attempts: Counter[str] = field(default_factory=Counter)
    micros: Counter[str] = field(default_factory=Counter)
    seqs: dict[str, list[int]] = field(default_factory=dict)
    worker_times: dict[int, WorkerTime] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)
    lost: list[RecordedAttempt] = field(default_factory=list)
    # The moves that put a running trial back in the queue.
    requeues: list[Record] = field(default_factory=list)
    # Where an attempt called its objective once more, from an earlier step.
    restarts: list[Record] = field(default_factory=list)
    imported: set[int] = field(default_factory=set)
    # The first draw of each parameter from each distribution: its seq, worker and time.
    ranges: dict[tuple[str, int], tuple[int, int, int]] = field(default_factory=dict)


class Evidence:
    """An observer of a replay. Its memory grows with trouble and with workers, not with lines."""

    def __init__(self) -> None:
        self.studies: dict[int, StudyEvidence] = {}
        self.records: dict[str, list[Record]] = defaultdict(list)
        # For each pair of hosts, ahead and behind: the largest step back in time, and its seq.
        self.skews: dict[tuple[str, str], tuple[int, int]] = {}
        # For each seal's seq, the byte at which the last sound line before it ends.
        self.sealed_after: dict[int, int] = {}
        self._end = 0
        self._attempts = Attempts()
        self._last: Record | None = None
        self._layout: object = None

    def __call__(self, state: JournalState, lines: Sequence[Line]) -> None:
        for line in lines:
            record = line[0]
            op = record["op"]
            if op == "transition":
                self._move(self.studies[record["study"]], record)
            elif op == "params":
                self._draw(record)
            elif not self._other(op, record):
                continue
            if attempt := self._attempts.see(record):
                _count(self.studies[record["study"]], attempt)
            if (last := self._last) and last["time"] - record["time"] > _CLOCK_SLACK_MICROS:
                self._step_back(state, last, record)
            self._last = record
        self._end = lines[-1].offset + len(lines[-1].text)

    def mark_imports(self, state: JournalState) -> None:
        """An import's `origin` follows its trials, so they are known only at the end."""
        imports = [origin["seq"] for origin in self.records["origin"] if origin["kind"] != "repair"]
        for study in state.studies if imports else ():
            before = (trial.number for trial in study.trials if trial.moves[0] < imports[-1])
            self.studies[study.id].imported.update(before)

    def _other(self, op: str, record: Record) -> bool:
        """Whether the record is one with a worker and a time."""
        if op in _KEPT_IN_JOURNAL:
            self.records[op].append(record)
            if op == "origin" and record["kind"] != "repair":
                self.skews.clear()  # Another tuner does not date its lines under a lock.
            if op == "seal":  # It always comes alone.
                self.sealed_after[record["seq"]] = self._end
        elif op in _KEPT_IN_STUDY:
            self.studies[record["study"]].records[op].append(record)
        elif is_restart(record):
            self.studies[record["study"]].restarts.append(record)
        elif op == "study":
            self.studies[record["study"]] = StudyEvidence(self._attempts.running[record["study"]])
        elif op == "import":
            study = self.studies[record["study"]]
            study.imported.add(record["trial"])
            self._draw(record)
            if record["state"] == "failed":
                study.failures.append(Failure(record["trial"], record["seq"], None, None))
        return op in SHAPES and op != "seal"

    def _draw(self, record: Record) -> None:
        layout = record["study"], record.get("distributions")
        if "params" in record and layout != self._layout:
            self._layout, ranges = layout, self.studies[record["study"]].ranges
            for key in record["distributions"].items():
                ranges.setdefault(key, (record["seq"], record["worker"], record["time"]))

    def _move(self, study: StudyEvidence, record: Record) -> None:
        if record["to"] == "failed":
            cause = record.get("error_type"), _last_frame(record.get("traceback", ""))
            study.failures.append(Failure(record["trial"], record["seq"], *cause))
        elif record["to"] == "waiting":
            study.requeues.append(record)

    def _step_back(self, state: JournalState, before: Record, after: Record) -> None:
        ahead, behind = (
            state.workers[record["worker"]].about.get("host", f"worker {record['worker']}")
            for record in (before, after)
        )
        step = before["time"] - after["time"], after["seq"]
        self.skews[ahead, behind] = max(step, self.skews.get((ahead, behind), step))


def _count(study: StudyEvidence, attempt: RecordedAttempt) -> None:
    """Note an attempt that has just begun or ended."""
    seq, start = attempt.end_seq, attempt.started_micros
    if seq is None:
        spent = study.worker_times.setdefault(attempt.worker, WorkerTime(attempt.claim_seq, start))
        if not spent.held:
            spent.held_since = start
        spent.held, spent.attempts = spent.held + 1, spent.attempts + 1
        spent.last_seq, spent.last_micros = attempt.claim_seq, start
        return
    outcome, until = attempt.outcome, attempt.heard_micros
    study.attempts[outcome] += 1
    study.micros[outcome] += max(0, until - start)
    study.seqs.setdefault(outcome, [seq, seq])[1] = seq
    if attempt.retry:
        study.lost.append(attempt)
    if attempt.epoch:
        spent = study.worker_times[attempt.worker]
        spent.held, spent.last_seq, spent.last_micros = spent.held - 1, seq, until
        if not spent.held:
            spent.busy_micros += max(0, until - spent.held_since)


def _last_frame(traceback: str) -> str | None:
    _, found, rest = traceback.rpartition('  File "')
    return 'File "' + rest.partition("\n")[0] if found else None
