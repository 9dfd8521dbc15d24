"""How a fork's own parameters reach the values that it takes from its parent."""

import math
from collections.abc import Container, Iterator, Mapping
from types import ModuleType
from typing import Any

from atune.integrations.state.pickles import SCALARS


class Tuning:
    """The parameters in which a fork differs from its parent. A resumed trial has none."""

    def __init__(self, parents: Mapping[str, Any], own: Mapping[str, Any]) -> None:
        self._pairs = [(it, own[name]) for name, it in parents.items() if own.get(name, it) != it]
        copies = {old: new for old, new in self._pairs if type(old) in (float, str)}
        self._certain = {old: new for old, new in copies.items() if _is_unique(old)}
        self._doubtful = copies.keys() - self._certain.keys() - {*copies.values()}

    def explains(self, old: Any, new: Any) -> bool:
        """Whether two floats differ in the ratio of one parameter, as its copy or multiple does."""
        numbers = (it for it in self._pairs if {*map(type, it)} <= {int, float})
        are_floats = type(old) is type(new) is float and old != new
        return are_floats and any(math.isclose(old * own, new * theirs) for theirs, own in numbers)

    def retuned(self, value: Any, known: Container[int]) -> Any:
        """With the fork's parameters in place of what can only be copies of its parent's."""
        for table, key in _members(top := {"": value}, known):
            if type(table[key]) is float:
                table[key] = self._certain.get(table[key], table[key])
        return top[""]

    def may_be_parents(self, value: Any, known: Container[int]) -> bool:
        """Whether it holds what may be a copy. Inside an object, 0 is taken for an empty sum."""
        found = (table[key] for table, key in _members({"": value}, known))
        copies = (it for it in found if type(it) in (float, str) and it in self._doubtful)
        return any(it or it is value for it in copies)


def carried(value: Any, old: Any, new: Any) -> Any:
    """What has come to `value` from the outline `old`, had it begun at `new`."""
    if old == new:
        return value
    if all(type(it) is list for it in (value, old, new)) and len(value) == len(old) == len(new):
        return [*map(carried, value, old, new)]
    if type(new) in SCALARS and type(value) in SCALARS and value == old:
        return new
    are_numbers = isinstance(value, float) and all(type(it) in (int, float) for it in (old, new))
    # A ramp that was scaled would overshoot its end.
    return value * (new / old) if are_numbers and old and 0 <= value / old < 1 else value


def _is_unique(parameter: Any) -> bool:
    """A word, or a round number such as a bound, may be any other value too."""
    return type(parameter) is float and parameter != float(f"{parameter:.6g}")


def _members(table: Any, known: Container[int], levels: int = 4) -> Iterator[tuple[Any, Any]]:
    """Each table and key in what training has made. A list is a record, and is left as it is."""
    for key, it in [*table.items()]:
        yield table, key
        if levels and id(it) not in known and not isinstance(it, type | ModuleType):
            inner = it if isinstance(it, dict) else getattr(it, "__dict__", {})
            yield from _members(inner, known, levels - 1)
