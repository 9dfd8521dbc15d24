"""Which errors occur, and whether they cluster on a host or in a range of a parameter."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from atune.audit.evidence import Failure
from atune.audit.findings import Case, Finding
from atune.journal.entry import TrialEntry
from atune.journal.words import count_of, shortened, show_trials
from atune.model.distributions import exact_key

_FIGURES = re.compile(r"0x[0-9a-f]+|-?\d[\d.e+-]*")
_MOST_CAUSES = 20
# A cluster is reported if failures that fall at random would show it less often than this.
_CHANCE = 0.01
# Trials that ended otherwise are sampled down to this many, to compare each cause with.
_MOST_OTHERS = 20_000


def cause_of(error: str) -> str:
    """Errors that differ only in their figures have one cause."""
    return _FIGURES.sub("#", error.partition("\n")[0][:300])


def failures(case: Case) -> Iterator[Finding]:
    study = case.study
    causes: dict[str, list[Failure]] = defaultdict(list)
    for failure in case.noted.failures:
        causes[cause_of(study.trials[failure.number].extras.error or "")].append(failure)
    if not causes:
        yield case.found("note", "no trial has failed", [case.replayed.head.seq])
        return
    ranked = sorted(causes.values(), key=len, reverse=True)
    sample = study.finished[:: len(study.finished) // _MOST_OTHERS + 1]
    sound = [t for t in map(study.trials.__getitem__, sample) if t.state != "failed"]
    for group in ranked[:_MOST_CAUSES]:
        yield _cause(case, group, sound)
    if rest := [failure for group in ranked[_MOST_CAUSES:] for failure in group]:
        text = f"{count_of(len(rest), 'trial')} failed for other causes"
        yield case.found("warning", text, [f.seq for f in rest], [f.number for f in rest])
    yield from case.lacking("hosts or tracebacks, and may not record errors")


def _cause(case: Case, group: list[Failure], sound: list[TrialEntry]) -> Finding:
    failed = [case.study.trials[failure.number] for failure in group]
    numbers, error = [t.number for t in failed], failed[0].extras.error or "no recorded error"
    # A cause's errors may differ in their figures, and in where they were raised.
    like = "errors like " if len({trial.extras.error for trial in failed}) > 1 else ""
    text = f"{len(failed)} of {len(case.study.finished)} finished trials failed with {like}"
    text += f"{shortened(error, 300)} ({show_trials(numbers)})"
    if place := group[0].place:
        which = "" if all(failure.place == place for failure in group) else "the first "
        text += f", {which}raised at {place}"
    hosts = Counter(filter(None, (_host(case, trial) for trial in failed)))
    if hosts:
        text += ". Hosts: " + ", ".join(f"{host} {n}" for host, n in hosts.most_common(10))
    clusters = _clusters(*([_traits(case, t) for t in trials] for trials in (failed, sound)))
    for each in clusters:
        text += (
            f". They cluster where {each['where']}: {each['failed']} of these are there, and "
            f"{each['others']} of {each['compared']} trials that did not fail"
        )
    if len(failed) > 2 and not clusters:
        text += ". No host or parameter range has more failures than chance would explain"
    evidence = {"error": error, "error_type": group[0].error_type, "hosts": dict(hosts)}
    seqs = [failure.seq for failure in group]
    return case.found("warning", text, seqs, numbers, **evidence, gathered=clusters)


def _host(case: Case, trial: TrialEntry) -> str | None:
    ran_here = trial.epoch and trial.number not in case.noted.imported
    return case.who(trial.worker).host if ran_here else None


def _traits(case: Case, trial: TrialEntry) -> dict[tuple[str | None, bool], Any]:
    """A trial's host, under the name None, and parameters, each with whether it has an order."""
    params, space = trial.params()
    traits: dict[tuple[str | None, bool], Any] = {
        (name, space[name].kind != "categorical"): value for name, value in params.items()
    }
    return traits | ({(None, False): host} if (host := _host(case, trial)) else {})


def _clusters(failed: Sequence[Any], sound: Sequence[Any]) -> list[dict[str, Any]]:
    """Where the failed trials lie closer together than chance would have it, the clearest first."""
    found = []
    keys = Counter(key for traits in failed for key in traits)
    for (name, ordered), count in keys.items():
        if 2 * count <= len(failed) or count < 2:
            continue
        ours, theirs = (
            [traits[name, ordered] for traits in trials if (name, ordered) in traits]
            for trials in (failed, sound)
        )
        if ordered:
            low, high = min(ours), max(ours)
            where, hits = f"{name} is from {low} to {high}", len(ours)
            others = sum(low <= value <= high for value in theirs)
            places = len(theirs) - others + 1  # Where else so narrow a range could have lain.
        else:
            counts = Counter(map(exact_key, ours))
            key, hits = counts.most_common(1)[0]
            value = next(value for value in ours if exact_key(value) == key)
            where = f"the host is {value}" if name is None else f"{name} is {value!r}"
            others = sum(exact_key(value) == key for value in theirs)
            places = len({*counts, *map(exact_key, theirs)})
        chance = _chance(hits, len(ours), others, len(theirs)) * places * len(keys)
        if chance < _CHANCE:
            figures = {"failed": hits, "others": others, "compared": len(theirs)}
            found.append((chance, {"parameter": name, "where": where} | figures))
    return [each for _, each in sorted(found, key=lambda pair: pair[0])[:3]]


def _chance(hits: int, failed: int, others: int, sound: int) -> float:
    """Fisher's exact test, one-sided: of so many failures or more falling in one place."""
    from scipy.stats import hypergeom  # Slow to load, and most audits never get here.

    return float(hypergeom.sf(hits - 1, failed + sound, failed, hits + others))
