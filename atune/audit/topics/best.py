"""Which trial led when, and what speaks against the present best."""

import heapq
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from atune.analysis.bounds import near_bound
from atune.audit.findings import Case, Finding
from atune.journal.entry import TrialEntry
from atune.journal.ranking import feasible_leaders, standing
from atune.journal.words import show_distribution, show_time, show_trials, show_values
from atune.model.pareto import Standing, Tier
from atune.model.states import COMPLETE, PRUNED
from atune.reading.study import NONE_COMPLETE, how_far, why_no_result


class _Moment(NamedTuple):
    seq: int
    micros: int | None
    number: int
    set_aside: bool = False


def best(case: Case) -> Iterator[Finding]:
    study = case.study
    standings = feasible_leaders(study)
    if len(study.config.signs) == 1:
        yield from _leads(case)
    for record in case.noted.records["set_aside"]:
        text = (
            f"trial {record['trial']} was set aside by {case.who(record['worker'])} at "
            f"{show_time(record['time'])}: {record['why']}"
        )
        yield case.found("note", text, [record["seq"]], [record["trial"]])
    if not standings:
        yield case.found("warning" if study.finished else "note", why_no_result(study))
    elif len(study.config.signs) == 1:
        yield from _warnings(case, study.trials[standings[0].number])
    else:
        numbers = [standing.number for standing in standings]
        text = (
            "with several objectives there is no single best trial. The Pareto front: "
            f"{show_trials(numbers)}"
        )
        seqs = [study.trials[number].moves[-2] for number in numbers]
        if standings[0].tier.incomplete:
            yield case.found("warning", f"{text}; {NONE_COMPLETE}", seqs, numbers)
        else:
            yield case.found("note", text, seqs, numbers)


def _leads(case: Case) -> Iterator[Finding]:
    """Each feasible complete trial that was the best for a time."""
    leads: list[_Moment] = []
    ranked: list[Standing] = []
    invalid, sign = set(), case.study.config.signs[0]
    for moment in _moments(case):
        trial = case.study.trials[moment.number]
        # One that is worse than the leader could lead only if that were set aside.
        is_worse = ranked and trial.values and sign * trial.values[0] > ranked[0].losses[0]
        if is_worse and not case.study.set_aside:
            continue
        # It counted until the moment when it was set aside.
        if trial.extras.set_aside is not None:
            trial = replace(trial, extras=replace(trial.extras, set_aside=None))
        if moment.set_aside:
            invalid.add(moment.number)
        elif (found := standing(case.study, trial)) and found.tier == Tier():
            heapq.heappush(ranked, found)
        while ranked and ranked[0].number in invalid:
            heapq.heappop(ranked)
        leader = ranked[0].number if ranked else -1
        if leader != (leads[-1].number if leads else -1):
            leads.append(moment._replace(number=leader))
    for lead, following in pairwise([*leads, None]):
        if lead and lead.number >= 0:
            values = case.study.trials[lead.number].objective_value() or ()
            span = f"from {_when(lead)}" + (
                f" to {_when(following)}" if following else " until now"
            )
            text = f"trial {lead.number} led with {show_values(values)} {span}"
            times = {"from_micros": lead.micros, "to_micros": following and following.micros}
            yield case.found("note", text, [lead.seq], [lead.number], value=values[0], **times)


def _moments(case: Case) -> Iterator[_Moment]:
    """Each finish and each setting aside, in order. An import's order is in its times."""
    study, imported = case.study, case.noted.imported
    finishes = (
        _Moment(seq, study.trials[number].finished_micros, number)
        for seq, number in zip(study.finished_seqs, study.finished, strict=True)
    )
    whole = []
    if imported:
        moments = list(finishes)
        whole = sorted((m for m in moments if study.trials[m.number].moves[0] == m.seq), key=_time)
        finishes = (m for m in moments if study.trials[m.number].moves[0] != m.seq)
    asides = [
        _Moment(r["seq"], r["time"], r["trial"], True) for r in case.noted.records["set_aside"]
    ]
    yield from heapq.merge(whole, heapq.merge(finishes, asides), key=_time)


def _time(moment: _Moment) -> int:
    return moment.micros or 0


def _when(moment: _Moment) -> str:
    return "an unknown time" if moment.micros is None else show_time(moment.micros)


def _warnings(case: Case, trial: TrialEntry) -> Iterator[Finding]:
    start, seqs = f"the best trial, {trial.number},", [trial.moves[-2]]
    if trial.state is not COMPLETE:
        text = f"{start} was {how_far(trial)}: {NONE_COMPLETE}"
        yield case.found("warning", text, seqs, [trial.number], pruned=trial.state is PRUNED)
    if trial.extras.retries:
        text = f"{start} was run again after its worker died"
        yield case.found("warning", text, seqs, [trial.number], retries=trial.extras.retries)
    params, space = trial.params()
    for name, value in params.items():
        if found := near_bound(value, space[name]):
            where, bound = found
            text = (
                f"{start} has {name}={value!r}, {where} the {bound} bound of its range "
                f"({show_distribution(space[name])}): a better value may lie beyond"
            )
            seq = next(d.seq for d in reversed(trial.draws) if name in d.layout.space)
            yield case.found("warning", text, [seq], [trial.number], parameter=name, bound=bound)
