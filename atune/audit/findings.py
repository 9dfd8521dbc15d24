"""A finding, and the case that each topic of an audit examines."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from atune.audit.evidence import StudyEvidence
from atune.journal.state import StudyState
from atune.journal.words import Who
from atune.reading.replaying import Replay

# A fact; something that the journal cannot say; something to look into; a broken promise.
Level = Literal["note", "unknown", "warning", "broken"]


@dataclass(frozen=True)
class Finding:
    """`text` is a whole statement. `evidence` holds its figures, as plain values."""

    topic: str
    level: Level
    text: str
    # None if it is about the whole journal.
    study: str | None
    lines: list[int]
    trials: list[int]
    evidence: Mapping[str, Any]


@dataclass(frozen=True)
class Case:
    """One study, under one topic. `path` is the journal's, and `now_micros` the reader's time."""

    topic: str
    replayed: Replay
    study: StudyState
    noted: StudyEvidence
    path: str
    now_micros: int

    def found(
        self,
        level: Level,
        text: str,
        seqs: Iterable[int] = (),
        trials: Iterable[int] = (),
        /,
        **evidence: Any,
    ) -> Finding:
        lines, numbers = cite(self.replayed, seqs), sorted(set(trials))
        return Finding(self.topic, level, text, self.study.config.name, lines, numbers, evidence)

    def lacking(self, what: str) -> list[Finding]:
        """Say so, if some of the study is an import, which does not record `what`."""
        numbers = range(len(self.study.trials)) if self.replayed.foreign else self.noted.imported
        text = f"an imported history does not record {what}"
        return [self.found("unknown", text, (), numbers)] if numbers else []

    def absent(self, text: str) -> list[Finding]:
        """Say that something never happened, unless all is imported and so it cannot be known."""
        count = len(self.study.trials)
        imported = self.replayed.foreign or (count and len(self.noted.imported) == count)
        return [] if imported else [self.found("note", text, [self.replayed.head.seq])]

    def who(self, worker: int) -> Who:
        return Who.of(self.replayed.state.workers[worker])


def cite(replayed: Replay, seqs: Iterable[int]) -> list[int]:
    return sorted({line for seq in seqs if (line := replayed.line(seq)) is not None})
