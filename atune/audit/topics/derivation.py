"""What deriving a study's decisions again comes to."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from atune.audit.deriving.verdicts import Deviation, Doubt, Rederivation
from atune.audit.findings import Finding, Level
from atune.journal.words import count_of, show_trials

# So many differences are shown one by one, the largest first.
_MOST_SHOWN = 5


def _subject(doubt: Doubt | Deviation) -> str:
    return f"{'trial' if doubt.kind == 'trial' else 'a decision about trial'} {doubt.number}"


def derivation(result: Rederivation) -> Iterator[Finding]:
    def found(
        level: Level, text: str, doubts: Sequence[Doubt | Deviation], **evidence: Any
    ) -> Finding:
        lines = [doubt.line for doubt in doubts if doubt.line is not None]
        numbers = sorted({doubt.number for doubt in doubts})
        return Finding("rederive", level, text, result.study, lines, numbers, evidence)

    text = (
        f"{result.trials_matched} of {result.trials} trials and {result.decisions_matched} of "
        f"{result.decisions} scheduler decisions match what is derived again"
    )
    if result.trials_given:
        text += f"; {result.trials_given} of these trials had enqueued values"
    yield found("note", text, [], verdict=result.verdict)
    if result.within_rounding:
        text = (
            f"within rounding: {count_of(result.trials_within_rounding, 'trial')} and "
            f"{count_of(result.decisions_within_rounding, 'decision')} of these. The rest are exact"
        )
        yield found("note", text, result.within_rounding)
    if result.mismatches:
        first, rest = result.mismatches[0], result.mismatches[1:]
        text = f"forged: the first that does not match is {_subject(first)}: {first.why}"
        yield found("broken", text, [first], kind=first.kind)
        if rest:
            text = f"forged: {len(rest)} more, which may just be consequences of the first"
            yield found("broken", text, rest)
    largest = sorted(result.differences, key=lambda each: -each.size)
    for each in largest[:_MOST_SHOWN]:
        text = (
            f"differs: {_subject(each)}, by {each.size:.2g} of the range, while "
            f"{each.nearby_matched} of the {each.nearby} around it match: {each.why}"
        )
        yield found("warning", text, [each], kind=each.kind, size=each.size)
    if smaller := largest[_MOST_SHOWN:]:
        text = f"differs: {len(smaller)} more, by at most {smaller[0].size:.2g} of the range"
        yield found("warning", text, smaller, size=smaller[0].size)
    platforms: dict[str, list[Deviation]] = defaultdict(list)
    for each in result.differences:
        platforms[each.platform].append(each)
    for platform, group in platforms.items():
        text = f"{count_of(len(group), 'difference')} came from " + (
            f"another platform, whose rounding could be the cause: {platform}"
            if platform
            else "this same platform, as recorded, so rounding is an unlikely cause"
        )
        yield found("unknown" if platform else "warning", text, group)
    groups: dict[tuple[str, str], list[Doubt]] = defaultdict(list)
    for doubt in result.unchecked:
        groups[doubt.kind, doubt.why].append(doubt)
    for (kind, why), doubts in groups.items():
        numbers = sorted({doubt.number for doubt in doubts})
        text = f"unchecked: {count_of(len(doubts), kind)} ({show_trials(numbers)}): {why}"
        yield found("unknown", text, doubts, kind=kind)
