"""What the page notes as the lines go by: what happened to each trial, and who held it when."""

from collections import defaultdict
from collections.abc import Sequence

from atune.analysis.charts_work import Span
from atune.audit.events import in_words, trials_concerned
from atune.journal.commits import Line
from atune.journal.records import SHAPES, Record
from atune.journal.state import JournalState
from atune.model.printable import readable
from atune.reading.attempts import Attempts, RecordedAttempt

# A line's seq, its time in milliseconds, its worker, what it says, and any traceback.
Event = tuple[int, int, int, str, str | None]


class Diary:
    """An observer of a replay. It keeps lines as words, a fraction of the size of their records."""

    def __init__(self) -> None:
        # Both by study id and trial number.
        self.events: dict[tuple[int, int], list[Event]] = defaultdict(list)
        # Why the last attempt stopped: what the scheduler decided, and what the objective said.
        self.reasons: dict[tuple[int, int], dict[str, str]] = {}
        self._attempts: dict[int, list[RecordedAttempt]] = defaultdict(list)
        # When each study was last written to.
        self._last_micros: dict[int, int] = {}
        self._open = Attempts()

    def __call__(self, state: JournalState, lines: Sequence[Line]) -> None:
        for record, _, _, _ in lines:
            if (op := record["op"]) not in SHAPES or op == "seal":
                continue
            for number in trials_concerned(record):
                study, time, trace = record["study"], record["time"], None
                text = readable(in_words(record, number, state.studies[study].config.metric_names))
                if op == "transition" and record.get("traceback"):
                    trace = readable(record["traceback"].rstrip("\n"))
                if op in ("transition", "decision"):
                    self._note_reason(record, (study, number), text)
                event = record["seq"], time // 1000, record["worker"], text, trace
                self.events[study, number].append(event)
                self._last_micros[study] = time
            if (attempt := self._open.see(record)) and attempt.claim_seq == record["seq"]:
                self._attempts[record["study"]].append(attempt)

    def _note_reason(self, record: Record, trial: tuple[int, int], text: str) -> None:
        if record["op"] == "decision":
            stops = record["trial"] == trial[1] and record["action"] in ("prune", "pause")
            if stops or record.get("prunes") == trial[1]:
                self.reasons.setdefault(trial, {})["scheduler"] = text[0].upper() + text[1:]
        elif record["to"] == "running":
            self.reasons.pop(trial, None)
        elif "message" in record:
            said = f"The objective said: {readable(record['message'])}"
            self.reasons.setdefault(trial, {})["objective"] = said

    def spans(self, study: int) -> list[Span]:
        found = []
        for each in self._attempts[study]:
            start = each.started_micros
            end = self._last_micros[study] if each.ended_micros is None else each.ended_micros
            end = max(start, end)  # Two hosts' clocks may disagree.
            heard = min(max(start, each.heard_micros), end) if each.retry else end
            found.append(Span(each.number, each.worker, each.outcome, start, heard, end))
        return found
