"""What to do after a study, in sentences."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np

from atune.analysis.importances import SOME, Findings, Importances, Share, examine, objective_index
from atune.analysis.next_space import Parameter, good_rows, parameters
from atune.analysis.outlook import Outlook, outlook
from atune.analysis.rivals import Rivals, rivals
from atune.analysis.searched import Searched
from atune.analysis.space_code import branch_in_words, space_code
from atune.journal.state import JournalState, StudyState
from atune.journal.view import StudyView
from atune.journal.words import count_of, rounded, show_trials
from atune.model.distributions import CategoricalDistribution
from atune.model.states import FAILED
from atune.samplers.cube import has_one_value
from atune.samplers.gaussian_process import on_one_thread
from atune.samplers.open_space import BEST, LEAST_TRIALS

# A parameter is known not to matter if its share is surely below this.
_HARDLY_ANY = 0.02
_NAMED = 6
_VERDICTS = (
    (0.6, "More trials are likely to help"),
    (0.25, "More trials may help"),
    (0.0, "More trials in this space are unlikely to help"),
)


@dataclass(frozen=True)
class Advice:
    """Without shares, or without feasible trials to go by, there are only sentences."""

    importances: Importances
    sentences: list[str]
    next_space_code: str = ""
    # The numbers of the good trials, best first.
    good_trials: list[int] = field(default_factory=list)
    parameters: list[Parameter] = field(default_factory=list)
    outlook: Outlook | None = None


def advise(state: JournalState, study: StudyState, objective: int | str = 0) -> Advice:
    """The shares and the outlook are for `objective`. The next space serves all objectives."""
    return adviser(state, study)(objective_index(study, objective))


def adviser(state: JournalState, study: StudyState) -> Callable[[int], Advice]:
    """Advice by the index of an objective. Each objective's model is fitted only once."""
    searched = Searched(StudyView(state, study), study)
    return partial(_advice, state, study, searched, cache(partial(examine, searched)))


def _advice(
    state: JournalState,
    study: StudyState,
    searched: Searched,
    findings_of: Callable[[int], Findings],
    index: int,
) -> Advice:
    findings = findings_of(index)
    found = findings.importances
    sentences = [*_on_shares(found), *_on_trials(study, searched, findings)]
    if not found.shares:
        return Advice(found, sentences)
    if len(good := good_rows(searched)) < BEST:
        sentences.append(f"It takes {BEST} feasible trials to say where to search next.")
        return Advice(found, sentences)
    known = [f for f in map(findings_of, range(len(study.config.signs))) if f.importances.shares]
    matter = frozenset[int]().union(*(each.matter for each in known))
    with on_one_thread():
        others = rivals(searched, good, known, matter)
    by_axis = parameters(searched, good, others, matter)
    table = [replace(p, branch=branch_in_words(searched, axis)) for axis, p in by_axis.items()]
    if len(study.config.signs) > 1:
        sentences.append("The good trials and the next space take all objectives into account.")
    sentences += filter(None, map(_on_bound, table))
    sentences += _on_dropped(table)
    sentences += _on_undecided(searched, others)
    sentences += _on_unexplained(searched)
    ahead = _outlook(state, study, searched, findings)
    if _all_tried(searched):
        ahead = ahead and ahead._replace(chance=0.0)
        sentences.append("Every configuration has been tried, so more trials would repeat them.")
    elif ahead:
        sentences += _on_outlook(ahead, findings)
    numbers = searched.columns.numbers[good].tolist()
    return Advice(found, sentences, space_code(searched, by_axis), numbers, table, ahead)


def _on_shares(found: Importances) -> Iterator[str]:
    if found.shares:
        first, *rest = found.shares
        if near := [each.name for each in rest if each.high > first.low]:
            yield (
                f"{first.name} has the largest share, {first.share:.0%}, but "
                f"{_names(near, 'or')} may matter as much."
            )
        else:
            yield f"{first.name} matters most, with a share of {first.share:.0%}."
        if idle := [each.name for each in rest if _is_idle(each)]:
            yield f"No effect shows for {_names(idle, 'or')}."
    if found.caveat:
        yield found.caveat


def _is_idle(share: Share) -> bool:
    """A constant, whose `high` is 0, had no chance to show an effect."""
    return share.low <= SOME and 0 < share.high < _HARDLY_ANY


def _on_trials(study: StudyState, searched: Searched, findings: Findings) -> Iterator[str]:
    columns = searched.columns
    if findings.diverged:
        start = f"Far worse than the rest: {show_trials(findings.diverged)}."
        if findings.blamed is None:
            yield f"{start} The cause is not clear from the trials, so such results are left out."
        else:
            yield f"{start} That goes with {findings.blamed}, so they count as merely bad."
    pruned = int(np.isfinite(columns.steps).sum())
    notes = (
        (pruned, "Pruned trials count by how they stood at their step"),
        (int((~searched.own).sum()), "Carried trials count like the study's own"),
        (int((columns.violations > 0).sum()), "Infeasible trials count for the shares alone"),
        (study.counts[FAILED], "Failed trials are left out"),
        (len(study.set_aside), "Trials that were set aside are left out"),
    )
    yield from (f"{note} ({count_of(count, 'trial')})." for count, note in notes if count)


def _on_bound(parameter: Parameter) -> str | None:
    old, new, side = parameter.searched, parameter.next, parameter.presses
    if not (side and new) or isinstance(old, CategoricalDistribution):
        return None
    assert not isinstance(new, CategoricalDistribution)
    bound, moved = (old.low, new.low) if side == "lower" else (old.high, new.high)
    name = _in_branch(parameter.name, parameter.branch)
    start = f"The good trials press against the {side} bound of {name}, {bound!r}."
    if moved == bound:
        return f"{start} That may be as far as it can go, so the next space keeps it."
    return f"{start} The next space goes on to {moved!r}: check that this is a valid value."


def _on_dropped(table: Sequence[Parameter]) -> Iterator[str]:
    dropped = [
        _in_branch(f"{each.name}={choice!r}", each.branch)
        for each in table
        if isinstance(each.searched, CategoricalDistribution) and each.next
        for choice in each.searched.choices
        if not each.next.contains(choice)
    ]
    if dropped:
        yield f"The next space drops {_names(dropped, 'and')}."


def _on_undecided(searched: Searched, others: Rivals) -> Iterator[str]:
    names = []
    for column, place in others.undecided:
        axis = searched.axes[column]
        choice = searched.branch(axis).distribution.at(place)
        names.append(_in_branch(f"{axis.name}={choice!r}", branch_in_words(searched, axis)))
    if names and len(searched.axes) > 1:
        yield (
            f"The trials do not rule out {_names(names, 'or')} with other values of the other "
            "parameters, so the next space keeps those values too."
        )


def _on_unexplained(searched: Searched) -> Iterator[str]:
    usages = searched.usages.items()
    if names := [name for name, usage in usages if usage.rule is None]:
        yield (
            f"Some trials lack {_names(names, 'or')}, and their other parameters do not show why. "
            "The next space has no condition for that."
        )
    if names := [name for name, usage in usages if any(b.is_merged for b in usage.branches)]:
        yield (
            f"The range of {_names(names, 'and')} differs between trials, and their other "
            "parameters do not show why. Such ranges count as one that covers them all."
        )


def _in_branch(text: str, branch: str | None) -> str:
    return f"{text} ({branch})" if branch else text


def _outlook(
    state: JournalState, study: StudyState, searched: Searched, findings: Findings
) -> Outlook | None:
    feasible = searched.columns.violations == 0
    if (feasible & searched.own).sum() < LEAST_TRIALS:
        return None
    # Another study's trials say nothing of this one's pace, but their best is still to be beaten.
    rows = feasible & (searched.own | (findings.losses == findings.losses[feasible].min()))
    sampler = state.workers[study.binder].about.get("sampler", {}).get("name")
    width = int(searched.present.sum(axis=1).max())
    return outlook(findings.losses[rows], findings.typical, width, sampler)


def _on_outlook(ahead: Outlook, findings: Findings) -> Iterator[str]:
    verdict = next(words for least, words in _VERDICTS if ahead.chance >= least)
    chance = f"about {round(ahead.chance, 1):.0%}" if ahead.chance > 0.05 else "at most 5%"
    yield (
        f"{verdict}: the chance is {chance} that as many again beat the best by "
        f"{rounded(float(f'{ahead.gain:.2g}'))} or more."
    )
    if findings.fit and findings.fit.noise > ahead.gain:
        yield "Noise seems to be larger than that, so a better result may be only a luckier one."


def _all_tried(searched: Searched) -> bool:
    if not (searched.cube.discrete.all() and searched.present.all()):
        return False
    varied = {axis.name for axis in searched.axes}
    if not all(has_one_value(d) for n, d in searched.space.items() if n not in varied):
        return False
    size = math.prod(each.size for each in searched.cube.space.values())
    inside = ((searched.points >= 0) & (searched.points <= 1)).all(axis=1)
    return size <= inside.sum() and len(np.unique(searched.values[inside], axis=0)) >= size


def _names(names: Sequence[str], joiner: str) -> str:
    *first, last = names if len(names) <= _NAMED else [*names[:3], f"{len(names) - 3} others"]
    return f"{', '.join(first)} {joiner} {last}" if first else last
