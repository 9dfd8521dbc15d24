"""What the page notes as the lines go by: each trial's lines, and who held it when."""

from collections import defaultdict
from collections.abc import Sequence

from atune.analysis.charts_work import Span
from atune.audit.events import trials_concerned
from atune.journal.commits import Line
from atune.journal.records import SHAPES
from atune.journal.state import JournalState
from atune.reading.attempts import Attempts, RecordedAttempt


class Diary:
    """An observer of a replay. It keeps lines as bytes, a fraction of the size of their records."""

    def __init__(self) -> None:
        self.lines: dict[tuple[int, int], list[bytes]] = defaultdict(list)
        self._attempts: dict[int, list[RecordedAttempt]] = defaultdict(list)
        # When each study was last written to.
        self._last_micros: dict[int, int] = {}
        self._open = Attempts()

    def __call__(self, state: JournalState, lines: Sequence[Line]) -> None:
        for record, _, _, text in lines:
            if record["op"] not in SHAPES or record["op"] == "seal":
                continue
            for number in trials_concerned(record):
                self.lines[record["study"], number].append(text)
                self._last_micros[record["study"]] = record["time"]
            if (attempt := self._open.see(record)) and attempt.claim_seq == record["seq"]:
                self._attempts[record["study"]].append(attempt)

    def spans(self, study: int) -> list[Span]:
        found = []
        for each in self._attempts[study]:
            start = each.started_micros
            end = self._last_micros[study] if each.ended_micros is None else each.ended_micros
            end = max(start, end)  # Two hosts' clocks may disagree.
            heard = min(max(start, each.heard_micros), end) if each.retry else end
            found.append(Span(each.number, each.worker, each.outcome, start, heard, end))
        return found
