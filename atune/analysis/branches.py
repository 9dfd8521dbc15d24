"""An objective's branches, as its trials show them: when a name is used, and in which range."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from atune.analysis.conditions import ALWAYS, Column, Rule, holds, rule_for
from atune.journal.columns import Floats
from atune.model.distributions import CategoricalDistribution, Distribution, exact_key
from atune.samplers.gaussian_process import Mask
from atune.samplers.ranking import Rows

# Fewer trials than this say nothing about a parameter.
LEAST_HOLDERS = 3
# More ranges than this are computed from a number, and not written out in branches.
_MOST_RANGES = 32


class Draws(NamedTuple):
    """What a name was drawn from, in the order of last use, and the trials that drew from each."""

    distributions: list[Distribution]
    rows: list[Rows]
    # How many trials have it, with those that were carried over.
    held: int


class Branch(NamedTuple):
    distribution: Distribution
    # None if no rule is known. That is a name's only branch, or its last.
    rule: Rule | None
    # Whether it covers several ranges which no parameter tells apart.
    is_merged: bool


class Usage(NamedTuple):
    """A trial that meets `rule` takes the first branch whose rule it meets, or else the last."""

    # None if some trials lack the name and no parameter tells which.
    rule: Rule | None
    branches: list[Branch]

    @property
    def parents(self) -> set[str]:
        rules = filter(None, [self.rule, *(branch.rule for branch in self.branches)])
        return {test.name for rule in rules for clause in rule for test in clause}

    def taken(self, values: Mapping[str, Floats], count: int) -> list[Mask]:
        """For each branch, which of `count` trials with these values take it."""
        left, found = holds(self.rule or ALWAYS, values, count), []
        for branch in self.branches[:-1]:
            found.append(left & holds(branch.rule or ALWAYS, values, count))
            left = left & ~found[-1]
        return [*found, left]


def usages(draws: Mapping[str, Draws], columns: Sequence[Column], own: Mask) -> dict[str, Usage]:
    """Parents come first. Only the `own` trials count, and `columns` are the possible parents."""
    # Choices win a tie, and integers next.
    order = ["categorical", "int", "float"]
    columns = sorted(columns, key=lambda each: order.index(each.distribution.kind))
    found: dict[str, Usage] = {}
    ancestors: dict[str, set[str]] = {name: set() for name in draws}
    for name in sorted(draws, key=lambda each: -draws[each].held):
        which = np.full(len(own), -1)
        for index, rows in enumerate(draws[name].rows):
            which[rows] = index
        used = which >= 0
        is_rare = used.sum() < LEAST_HOLDERS
        parents = [
            each
            for each in columns
            if name != each.name
            and name not in ancestors[each.name]
            and (not is_rare or each.distribution.kind == "categorical")
        ]
        rule = _rule(used, own & ~used, parents) if (own & ~used).any() else ALWAYS
        found[name] = Usage(rule, _branches(draws[name].distributions, which, parents))
        direct = found[name].parents
        above = direct.union(*(ancestors[each] for each in direct))
        for other, known in ancestors.items() if above else ():
            if other == name or name in known:
                known |= above
    places = {name: place for place, name in enumerate(draws)}
    return {n: found[n] for n in sorted(found, key=lambda n: (len(ancestors[n]), places[n]))}


def _rule(inside: Mask, outside: Mask, parents: Sequence[Column]) -> Rule | None:
    """A sampler moves on with time, so only choices may explain what changed at one moment."""
    first, second = np.flatnonzero(inside), np.flatnonzero(outside)
    if first[-1] < second[0] or second[-1] < first[0]:
        parents = [each for each in parents if each.distribution.kind == "categorical"]
    return rule_for(inside, outside, parents)


def _branches(drawn: list[Distribution], which: Rows, parents: Sequence[Column]) -> list[Branch]:
    """`which` has each trial's place in `drawn`, or -1."""
    # An open range is the same range however far it has grown.
    keys = [getattr(each, "growth", None) or each for each in drawn]
    ids = {key: place for place, key in enumerate(dict.fromkeys(keys))}
    ranges, used = np.array([ids[key] for key in keys])[which], which >= 0

    def branch(rows: Mask, rule: Rule | None) -> Branch:
        own = [drawn[index] for index in np.unique(which[rows])]
        return Branch(cover(own), rule, len(np.unique(ranges[rows])) > 1)

    left, found = used, []
    if 1 < len(ids) <= min(_MOST_RANGES, used.sum() // 2):
        for rows in _groups(ranges, used, parents):
            if not (rows & ~left).any() and (rule := _rule(rows, used & ~rows, parents)):
                found.append(branch(rows, rule))
                left = left & ~rows
    if left.any():
        found.append(branch(left, _rule(left, used & ~left, parents) if found else None))
    return found


def _groups(ranges: Rows, used: Mask, parents: Sequence[Column]) -> Iterator[Mask]:
    """What may be a branch: the trials of one range, or of several if it was changed meanwhile."""
    yield from (used & (ranges == each) for each in np.unique(ranges[used]))
    for parent in parents:
        if isinstance(parent.distribution, CategoricalDistribution):
            # Ranges belong together if one choice has had both. A size stands for no choice.
            size = parent.distribution.size
            choices = np.nan_to_num(parent.values[used], nan=size).astype(int) + _MOST_RANGES
            shape = (size + 1 + _MOST_RANGES,) * 2
            links = coo_array((np.ones(len(choices)), (ranges[used], choices)), shape)
            parts = connected_components(links, directed=False)[1][ranges]
            if len(distinct := np.unique(parts[used])) > 1:
                yield from (used & (parts == each) for each in distinct)


def cover(distributions: list[Distribution]) -> Distribution:
    """The last one gives the kind, the scale and the step."""
    last = distributions[-1]
    alike: list[Any] = [each for each in distributions if each.kind == last.kind]
    if isinstance(last, CategoricalDistribution):
        choices = {exact_key(choice): choice for each in alike for choice in each.choices}
        return CategoricalDistribution(list(choices.values()))
    low, high = min(each.low for each in alike), max(each.high for each in alike)
    if (low, high) == (last.low, last.high):
        return last
    wider: dict[str, Any] = {"low": low, "high": high, "log": last.log and low > 0, "growth": None}
    if last.step and not all(each.step == last.step and _on_grid(each, low) for each in alike):
        wider["step"] = 1 if last.kind == "int" else None
    return replace(last, **wider)


def _on_grid(distribution: Any, low: float) -> bool:
    steps = (distribution.low - low) / distribution.step
    return math.isfinite(steps) and abs(steps - round(steps)) < 1e-9
