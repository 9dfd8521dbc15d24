"""A space as Python, to paste into an objective. Any name and any choice stays a literal."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from atune.analysis.conditions import ALWAYS, Rule, Test
from atune.analysis.next_space import Parameter, possible
from atune.analysis.searched import Axis, Searched
from atune.model.distributions import CategoricalDistribution, Distribution

_INDENT = "    "


def space_code(searched: Searched, table: Mapping[Axis, Parameter]) -> str:
    """It fills the dict `params`. A conditional parameter comes after its parents."""

    def spelled(test: Test) -> str:
        may_lack = (searched.usages[test.name].rule or ALWAYS) != ALWAYS
        guard = f"{test.name!r} in params and " if may_lack else ""
        return f"{guard}params[{test.name!r}] {_comparison(searched, test)}"

    def code(rule: Rule | None) -> str:
        return _joined(possible(searched, table, rule or ALWAYS), spelled)

    lines, last = ["params = {}"], ""
    for name, usage in searched.usages.items():
        wanted = ((each, table[Axis(name, at)].next) for at, each in enumerate(usage.branches))
        if calls := [(code(each.rule), _call(name, new)) for each, new in wanted if new]:
            if (test := code(usage.rule)) and test != last:
                lines.append(f"if {test}:")
            lines += (_INDENT + line if test else line for line in _assignment(name, calls))
            last = test
    return "\n".join(lines)


def branch_in_words(searched: Searched, axis: Axis) -> str | None:
    """None for a name that has only one."""
    if len(searched.usages[axis.name].branches) == 1:
        return None
    if (rule := searched.branch(axis).rule) is None:
        return "otherwise"
    return f"if {_joined(rule, lambda test: f'{test.name} {_comparison(searched, test)}')}"


def _assignment(name: str, calls: Sequence[tuple[str, str]]) -> Iterator[str]:
    """The last branch has no test, so that the name gets a value wherever the next space goes."""
    *others, (_, last) = calls
    for place, (test, call) in enumerate(others):
        yield f"{'elif' if place else 'if'} {test}:"
        yield f"{_INDENT}params[{name!r}] = {call}"
    if others:
        yield "else:"
    yield f"{_INDENT if others else ''}params[{name!r}] = {last}"


def _joined(rule: Rule, spelled: Callable[[Test], str]) -> str:
    return " or ".join(" and ".join(map(spelled, clause)) for clause in rule)


def _comparison(searched: Searched, test: Test) -> str:
    parent = searched.space[test.name]
    if isinstance(parent, CategoricalDistribution):
        return f"in {_listed([parent.choices[index] for index in test.operand])}"
    if test.operator == ">" and parent.kind == "int":
        return f">= {test.operand + 1!r}"
    return f"{test.operator} {test.operand!r}"


def _call(name: str, distribution: Distribution) -> str:
    if isinstance(distribution, CategoricalDistribution):
        return f"trial.suggest_categorical({name!r}, {_listed(distribution.choices)})"
    arguments = [repr(name), repr(distribution.low), repr(distribution.high)]
    if distribution.log:
        arguments.append("log=True")
    elif distribution.step != (1 if distribution.kind == "int" else None):
        arguments.append(f"step={distribution.step!r}")
    return f"trial.suggest_{distribution.kind}({', '.join(arguments)})"


def _listed(values: Sequence[Any]) -> str:
    literals = (
        f"float('{value}')" if type(value) is float and not math.isfinite(value) else repr(value)
        for value in values
    )
    return f"[{', '.join(literals)}]"
