"""A space as Python, to paste into an objective. Any name and any choice stays a literal."""

import math
from collections.abc import Sequence
from typing import Any

from atune.analysis.next_space import Parameter, requirements
from atune.analysis.searched import Searched
from atune.model.distributions import CategoricalDistribution, Distribution


def space_code(searched: Searched, parameters: Sequence[Parameter]) -> str:
    """It fills the dict `params`. A conditional parameter comes after its parents."""
    wanted = {each.name: each.next for each in parameters if each.next}
    tests = {searched.names[c]: requirements(searched, c) for c in searched.conditions}
    lines, last = ["params = {}"], ""
    for name in [*(name for name in wanted if name not in tests), *filter(wanted.get, tests)]:
        test = " and ".join(
            _test(parent, values, wanted[parent], parent in tests)
            for parent, values in tests.get(name, ())
        )
        if test and test != last:
            lines.append(f"if {test}:")
        indent, last = "    " if test else "", test
        lines.append(f"{indent}params[{name!r}] = {_call(name, wanted[name])}")
    return "\n".join(lines)


def _test(name: str, values: tuple[Any, ...], parent: Distribution, may_lack: bool) -> str:
    if isinstance(parent, CategoricalDistribution):
        test = f"in {_listed(values)}"
    else:
        test = f">= {values[0]!r}" if values[1] == math.inf else f"<= {values[1]!r}"
    guard = f"{name!r} in params and " if may_lack else ""
    return f"{guard}params[{name!r}] {test}"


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
