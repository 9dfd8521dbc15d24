"""What changed part-way: the code, the space, the budget, the sampler, the software."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import groupby
from operator import attrgetter
from typing import Any

from atune.audit.findings import Case, Finding
from atune.audit.topics.provenance import provenance_changes
from atune.journal.records import Record
from atune.journal.values import decode_members
from atune.journal.words import show_component, show_distribution, show_members, show_time
from atune.model.distributions import Distribution
from atune.model.states import COMPLETE

# A seq, a worker, a time, and what held from there on.
Setting = tuple[int, int, int, str]
# A range that depends on a continuous parameter differs in every trial.
_MOST_RANGES = 64


def changes(case: Case) -> Iterator[Finding]:
    found = sorted(_all_changes(case), key=lambda finding: finding.lines[-1:])
    yield from found or case.absent("nothing that the journal records changed part-way")
    yield from case.lacking("the code, the sampler or the budget")


def _all_changes(case: Case) -> Iterator[Finding]:
    state, starts = case.replayed.state, case.noted.records["start"]
    # A worker that only looked, enqueued or told has changed nothing.
    workers = [state.workers[worker].about for worker in case.noted.worker_times]
    for what in ("sampler", "scheduler"):
        settings = [_setting(w, show_component(w[what])) for w in workers if what in w]
        yield from _changes_of(case, what, settings)
    # Each library is compared by itself, since workers name only those that they use.
    for part in ("versions", "platform"):
        for name in dict.fromkeys(name for about in workers for name in about.get(part, ())):
            having = (about for about in workers if name in about.get(part, ()))
            settings = [_setting(about, f"{name} {about[part][name]}") for about in having]
            yield from _changes_of(case, part, settings)
    code = [
        _setting(start, f"{start.get('objective')} (digest {start.get('code', 'unknown')})")
        for start in starts
    ]
    yield from _changes_of(case, "code", code)
    yield from _changes_of(case, "budget", [_setting(start, _budget(start)) for start in starts])
    yield from _range_changes(case)
    yield from _space_changes(case)
    yield from provenance_changes(case)


def _setting(record: Any, value: str) -> Setting:
    return record["seq"], record["worker"], record["time"], value


def _budget(start: Record) -> str:
    limits = dict(decode_members(start["budget"]))
    # A timeout gives each worker a deadline of its own.
    if "deadline" in limits:
        limits["deadline"] = "set"
    return show_members(limits) or "none"


def _changes_of(case: Case, what: str, settings: Iterable[Setting]) -> Iterator[Finding]:
    """Each step from one value to another, the first time that it is taken."""
    before, told = None, set()
    for seq, worker, time, value in sorted(settings):
        if before is not None and before != value and (before, value) not in told:
            told.add((before, value))
            text = f"the {what} changed from {before} to {value}{_by(case, worker, time)}"
            evidence = {"what": what, "before": before, "after": value, "worker": worker}
            yield case.found("note" if what == "budget" else "warning", text, [seq], **evidence)
        before = value


def _range_changes(case: Case) -> Iterator[Finding]:
    """Branches may have ranges of their own. So one has changed only if a new run gave it up."""
    distributions = case.replayed.state.distributions
    starts = [start["seq"] for start in case.noted.records["start"]]
    by_name: dict[str, dict[str, Setting]] = defaultdict(dict)
    for (name, reference), where in case.noted.ranges.items():
        text = _declared(distributions[reference])
        by_name[name].setdefault(text, (*where, text))
    varying = {name: sorted(each.values()) for name, each in by_name.items() if len(each) > 1}
    last_used = {
        (name, _declared(each)): trial.moves[0]
        for trial in (case.study.trials if varying else ())
        for name, each in trial.space().items()
        if name in varying
    }
    for name, settings in varying.items():
        earlier: list[Setting] = []
        for new in settings[:_MOST_RANGES]:
            for old in earlier:
                until = last_used.get((name, old[3]), old[0])
                if until < new[0] and (not starts or any(until < seq < new[0] for seq in starts)):
                    earlier.remove(old)
                    yield from _changes_of(case, f"range of {name}", [old, new])
                    break
            earlier.append(new)


@lru_cache(maxsize=256)
def _declared(distribution: Distribution) -> str:
    """An open range is meant to move, so only its declaration counts."""
    growth = getattr(distribution, "growth", None)
    return str(growth) if growth else show_distribution(distribution)


def _space_changes(case: Case) -> Iterator[Finding]:
    study = case.study
    # A name may be conditional, so it is new only if all later trials have it, and the reverse.
    complete = [t for t in study.trials if t.state is COMPLETE]
    spans: dict[str, list[int]] = {}
    numbers, end = [trial.number for trial in complete], 0
    for names, run in groupby(complete, attrgetter("used")):
        start, end = end, end + len(list(run))
        for name in names:
            span = spans.setdefault(name, [start, start, 0])
            span[1:] = end - 1, span[2] + end - start
    for name, (first, last, count) in spans.items():
        if count == last - first + 1 and min(count, len(numbers) - count) >= 3:
            if last == len(numbers) - 1:
                yield _came_or_went(case, f"gained {name}", numbers[first])
            elif first == 0:
                yield _came_or_went(case, f"lost {name}", numbers[last + 1])


def _came_or_went(case: Case, change: str, number: int) -> Finding:
    trial = case.study.trials[number]
    by = _by(case, trial.worker, trial.created_micros)
    text = f"the space {change} from trial {number} on, or the sampler changed branch{by}"
    return case.found("warning", text, [trial.moves[0]], [number], what="space", change=change)


def _by(case: Case, worker: int, time: int) -> str:
    return f", by {case.who(worker)} at {show_time(time)}"
