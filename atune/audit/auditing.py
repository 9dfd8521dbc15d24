"""`audit`: findings, each with its evidence."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from atune.audit.evidence import Evidence
from atune.audit.findings import Case, Finding
from atune.audit.progress import JournalPath, opened
from atune.audit.replaying import Replay, read
from atune.audit.topics import best, changes, failures, integrity, running, work
from atune.model.clock import Clock, SystemClock
from atune.model.errors import UsageError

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

    @property
    def sound(self) -> bool:
        """Failed trials, dead workers and a torn tail are no damage."""
        return all(finding.level != "broken" for finding in self.findings)


def audit(
    path: JournalPath,
    study: str | None = None,
    *,
    topics: Iterable[str] = TOPICS,
    clock: Clock | None = None,
) -> Audit:
    """Examine every study, or the one named. Damage is a finding, whatever the topics."""
    wanted = [topics] if isinstance(topics, str) else list(topics)
    if unknown := [topic for topic in wanted if topic not in TOPICS]:
        raise UsageError(f"there is no topic {unknown[0]!r}; the topics are {', '.join(TOPICS)}")
    noted = Evidence()
    with opened(path) as source:
        replayed = read(source, noted)
        findings = [
            finding
            for finding in integrity.integrity(source, replayed, noted)
            if "integrity" in wanted or finding.level == "broken"
        ]
        now = (clock or SystemClock()).now_micros()
        for each in replayed.chosen(study):
            for topic in (topic for topic in _OF_A_STUDY if topic in wanted):
                case = Case(topic, replayed, each, noted.studies[each.id], source.name, now)
                findings += _OF_A_STUDY[topic](case)
    return Audit(replayed, findings)
