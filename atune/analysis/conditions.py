"""Rules that tell some trials from others by their parameters, as an objective's `if` did."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.special import betaln

from atune.journal.columns import Floats
from atune.model.distributions import CategoricalDistribution, Distribution
from atune.samplers.gaussian_process import Mask

_MOST_TESTS = 4
_LEAST_EXCLUDED = 2


class Column(NamedTuple):
    """Each trial's value of a parameter: a choice as its index, and NaN where there is none."""

    name: str
    distribution: Distribution
    values: Floats


class Test(NamedTuple):
    """`operand` is the indexes of some choices, or a threshold. An absent parameter fails."""

    name: str
    operator: Literal["in", ">", "<="]
    operand: Any

    def holds(self, values: Floats) -> Mask:
        compare = {"in": np.isin, ">": np.greater, "<=": np.less_equal}[self.operator]
        return np.asarray(compare(values, self.operand))  # type: ignore[operator]


# A rule holds if all the tests of any of its clauses do.
Clause = tuple[Test, ...]
Rule = tuple[Clause, ...]
ALWAYS: Rule = ((),)


def holds(rule: Rule, values: Mapping[str, Floats], count: int) -> Mask:
    found = np.zeros(count, bool)
    for clause in rule:
        found |= np.all([test.holds(values[test.name]) for test in clause], axis=0)
    return found


def rule_for(inside: Mask, outside: Mask, columns: Sequence[Column]) -> Rule | None:
    """One that every trial `inside` meets and none `outside`. An earlier column wins a tie."""
    columns = [each for each in columns if not np.isnan(each.values[outside]).all()]
    left, clauses = inside, list[Clause]()
    while (last := _clause(left, outside, columns)) is None:
        alone = max(_sufficient(left, outside, columns), key=lambda x: x[1].sum(), default=None)
        if alone is None or len(clauses) + 1 == _MOST_TESTS:
            return None
        clauses.append((alone[0],))
        if not (left := left & ~alone[1]).any():
            break
    rule = (*clauses, last) if last else tuple(clauses)
    return rule if _is_believable(rule, inside, outside, columns) else None


def _clause(inside: Mask, outside: Mask, columns: Sequence[Column]) -> Clause | None:
    """Greedily, the few tests that all `inside` meet and that together exclude all `outside`."""
    candidates = [
        (test, ~test.holds(column.values))
        for column in columns
        for test in _necessary(column, column.values[inside], column.values[outside])
    ]
    left, found = outside, list[Test]()
    while candidates and left.any() and len(found) < _MOST_TESTS:
        best, excluded = max(candidates, key=lambda pair: int((pair[1] & left).sum()))
        if found and (excluded & left).sum() < _LEAST_EXCLUDED:
            break
        found.append(best)
        left = left & ~excluded
    return None if left.any() else tuple(found)


def _necessary(column: Column, inside: Floats, outside: Floats) -> Iterator[Test]:
    if np.isnan(inside).any():
        return
    if isinstance(column.distribution, CategoricalDistribution):
        yield Test(column.name, "in", tuple(np.unique(inside).astype(int).tolist()))
        return
    if len(below := outside[outside < inside.min()]):
        yield Test(column.name, ">", _between(below.max(), inside.min(), column.distribution))
    if len(above := outside[outside > inside.max()]):
        yield Test(column.name, "<=", _between(inside.max(), above.min(), column.distribution))


def _sufficient(
    inside: Mask, outside: Mask, columns: Sequence[Column]
) -> Iterator[tuple[Test, Mask]]:
    """Tests that no trial `outside` meets, each with those `inside` that do."""
    for column in columns:
        values, others = column.values, column.values[outside]
        if isinstance(column.distribution, CategoricalDistribution):
            parts = [~np.isnan(values) & ~np.isin(values, others)]
        else:
            parts = [values > np.nanmax(others), values < np.nanmin(others)]
        for part in filter(np.any, (inside & each for each in parts)):
            yield from ((test, part) for test in _necessary(column, values[part], others))


def _between(low: float, high: float, distribution: Any) -> float:
    """A threshold that `low` does not exceed and `high` does: near the middle, in few digits."""
    low, high = float(low), float(high)
    middle = (
        math.sqrt(low) * math.sqrt(high) if distribution.log and low > 0 else low / 2 + high / 2
    )
    if distribution.kind == "int":
        return max(math.floor(middle), int(low))
    tries = (0.0, *(float(f"{middle:.{digits}g}") for digits in range(1, 18)))
    return next((each for each in tries if low < each < high), low)


def _is_believable(rule: Rule, inside: Mask, outside: Mask, columns: Sequence[Column]) -> bool:
    """Whether there are fewer such rules than ways to pick as many trials, so it is no accident."""
    tests = [test for clause in rule for test in clause]
    if len(tests) == 1 and tests[0].operator == "in":
        return True
    values, cost = {each.name: each.values for each in columns}, 0.0
    for test in tests:
        size = len(np.unique(values[test.name]))
        if test.operator == "in":
            cost += math.log(len(columns)) + _log_ways(len(test.operand), size - len(test.operand))
        else:
            cost += math.log(len(columns) * 2 * (size - 1))
    return cost < _log_ways(int(inside.sum()), int(outside.sum()))


def _log_ways(chosen: int, others: int) -> float:
    return -float(betaln(chosen + 1, others + 1)) - math.log(chosen + others + 1)
