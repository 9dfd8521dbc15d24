"""What a report notes as the lines go by: each trial's lines, and who held it when."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from atune.audit.events import trials_concerned
from atune.journal.commits import Line
from atune.journal.records import SHAPES, Record
from atune.journal.state import JournalState


@dataclass(slots=True)
class Span:
    """One attempt. If it was lost, nothing is known from `heard_micros` to its end."""

    number: int
    worker: int
    start_micros: int
    end_micros: int | None = None
    # The state that it led to, "lost" or "released".
    outcome: str = "running"
    heard_micros: int | None = None


class Diary:
    """An observer of a replay. It keeps lines as bytes, a fraction of the size of their records."""

    def __init__(self) -> None:
        self.lines: dict[tuple[int, int], list[bytes]] = defaultdict(list)
        self.spans: dict[int, list[Span]] = defaultdict(list)
        # When each study was last written to.
        self.last_micros: dict[int, int] = {}
        self._open: dict[tuple[int, int], Span] = {}
        self._heard: dict[int, int] = {}

    def __call__(self, state: JournalState, lines: Sequence[Line]) -> None:
        for record, _, _, text in lines:
            if record["op"] not in SHAPES or record["op"] == "seal":
                continue
            for number in trials_concerned(record):
                self.lines[record["study"], number].append(text)
                self.last_micros[record["study"]] = record["time"]
            if record["op"] in ("transition", "retry"):
                self._move((record["study"], record["trial"]), record)
            elif record["op"] == "import" and "started" in record and "finished" in record:
                times = record["started"], record["finished"]
                span = Span(record["trial"], record["worker"], *times, record["state"])
                self.spans[record["study"]].append(span)
            self._heard[record["worker"]] = record["time"]

    def _move(self, key: tuple[int, int], record: Record) -> None:
        if record["op"] == "transition" and record["to"] == "running":
            self._open[key] = Span(record["trial"], record["worker"], record["time"])
            self.spans[record["study"]].append(self._open[key])
        elif span := self._open.pop(key, None):
            span.end_micros = record["time"]
            if record["op"] == "retry":
                span.outcome, span.heard_micros = "lost", self._heard[span.worker]
            else:
                span.outcome = "released" if record["to"] == "waiting" else record["to"]
