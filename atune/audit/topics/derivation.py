"""What deriving a study's decisions again comes to."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from atune.audit.deriving.verdicts import Doubt, Rederivation
from atune.audit.findings import Finding, Level
from atune.journal.words import count_of, show_trials


def derivation(result: Rederivation) -> Iterator[Finding]:
    def found(level: Level, text: str, doubts: list[Doubt], **evidence: Any) -> Finding:
        lines = [doubt.line for doubt in doubts if doubt.line is not None]
        numbers = sorted({doubt.number for doubt in doubts})
        return Finding("rederive", level, text, result.study, lines, numbers, evidence)

    text = (
        f"{result.trials_matched} of {result.trials} trials and {result.decisions_matched} of "
        f"{result.decisions} scheduler decisions match what is derived again"
    )
    if result.trials_given:
        text += f"; {result.trials_given} of these trials had enqueued values"
    yield found("note", text, [])
    if result.mismatches:
        first, rest = result.mismatches[0], result.mismatches[1:]
        what = "trial" if first.kind == "trial" else "a decision about trial"
        text = f"the first that does not match is {what} {first.number}: {first.why}"
        yield found("broken", text, [first], kind=first.kind)
        if rest:
            text = f"{len(rest)} more do not match, which may only follow from the first"
            yield found("broken", text, rest)
    groups: dict[tuple[str, str], list[Doubt]] = defaultdict(list)
    for doubt in result.unchecked:
        groups[doubt.kind, doubt.why].append(doubt)
    for (kind, why), doubts in groups.items():
        numbers = sorted({doubt.number for doubt in doubts})
        text = f"unchecked: {count_of(len(doubts), kind)} ({show_trials(numbers)}): {why}"
        yield found("unknown", text, doubts, kind=kind)
