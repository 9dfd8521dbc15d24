"""`audit`: findings, each with its evidence."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from atune.audit.deriving.choices import Choices
from atune.audit.evidence import Evidence
from atune.audit.findings import Case, Finding
from atune.audit.topics import best, changes, failures, integrity, running, work
from atune.journal.commits import Line
from atune.journal.state import JournalState
from atune.model.clock import Clock, SystemClock
from atune.model.errors import UsageError
from atune.reading.opening import JournalPath, opened
from atune.reading.replaying import Observer, Replay, read
from atune.reading.source import Source

if TYPE_CHECKING:
    from atune.audit.deriving.verdicts import Rederivation

_OF_A_STUDY: dict[str, Callable[[Case], Iterable[Finding]]] = {
    "running": running.running,
    "failures": failures.failures,
    "attempts": work.attempts,
    "compute": work.compute,
    "changes": changes.changes,
    "repeats": work.repeats,
    "best": best.best,
}
TOPICS = ("integrity", *_OF_A_STUDY)


@dataclass(frozen=True)
class Audit:
    """`replayed` is the journal as the audit read it, with any damage."""

    replayed: Replay
    findings: list[Finding]
    # One for each study, if asked for.
    rederived: list["Rederivation"]

    @property
    def sound(self) -> bool:
        """Failed trials, dead workers and a torn tail are no damage."""
        return all(finding.level != "broken" for finding in self.findings)


def audit(
    path: JournalPath,
    study: str | None = None,
    *,
    topics: Iterable[str] = TOPICS,
    rederive: bool = False,
    clock: Clock | None = None,
    observe: Observer | None = None,
) -> Audit:
    """Examine every study, or the one named. Damage is a finding, whatever the topics.

    With `rederive`, each built-in sampler's and scheduler's decision is computed again.
    `observe` is shown the same lines in the same pass.
    """
    wanted = [topics] if isinstance(topics, str) else list(topics)
    if unknown := [topic for topic in wanted if topic not in TOPICS]:
        raise UsageError(f"there is no topic {unknown[0]!r}; the topics are {', '.join(TOPICS)}")
    noted, choices = Evidence(), Choices()

    def observe_all(state: JournalState, lines: Sequence[Line]) -> None:
        noted(state, lines)
        if rederive:
            choices(state, lines)
        if observe:
            observe(state, lines)

    with opened(path) as source:
        replayed = read(source, observe_all)
        findings = findings_of(source, replayed, noted, study, wanted, clock)
        rederived = []
        if rederive:
            # These load every algorithm's machinery.
            from atune.audit.deriving import verdicts
            from atune.audit.topics.derivation import derivation

            rederived = verdicts.rederive(source, replayed, choices, replayed.chosen(study))
            findings += [finding for each in rederived for finding in derivation(each)]
    return Audit(replayed, findings, rederived)


def findings_of(
    source: Source,
    replayed: Replay,
    noted: Evidence,
    study: str | None,
    topics: Sequence[str] = TOPICS,
    clock: Clock | None = None,
) -> list[Finding]:
    """What an audit finds in a journal that has been read, with `noted` looking on."""
    findings = [
        finding
        for finding in integrity.integrity(source, replayed, noted)
        if "integrity" in topics or finding.level == "broken"
    ]
    noted.mark_imports(replayed.state)
    now = (clock or SystemClock()).now_micros()
    for each in replayed.chosen(study):
        for topic in (topic for topic in _OF_A_STUDY if topic in topics):
            case = Case(topic, replayed, each, noted.studies[each.id], source.name, now)
            findings += _OF_A_STUDY[topic](case)
    return findings
