"""Dicts and lists that cannot change, so snapshots can share them.

They subclass the built-ins so that `json.dumps`, `**params` and `==` work as users expect. A
copy is a built-in, since whoever makes one means to change it.
"""

import logging
from copy import deepcopy
from functools import cache
from typing import Any, NoReturn, TypeVar

T = TypeVar("T")


def _refuse(self: object, *args: Any, **kwargs: Any) -> NoReturn:
    raise TypeError("a snapshot cannot be changed; copy it first, with dict() or list()")


class FrozenDict(dict[str, T]):
    __slots__ = ()
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)

    def __copy__(self) -> dict[str, T]:
        return dict(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> dict[str, T]:
        return deepcopy(dict(self), memo)

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


class FrozenList(list[T]):
    __slots__ = ()
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (list(self),)

    def __copy__(self) -> list[T]:
        return list(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> list[T]:
        return deepcopy(list(self), memo)

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self))


class SortedParams(FrozenDict[Any]):
    """Parameters that were asked for in another order, which is the one that Optuna would keep."""

    __slots__ = ()

    def values(self) -> Any:
        _warn_of_order()
        return super().values()


@cache
def _warn_of_order() -> None:
    logging.getLogger("atune").warning(
        "a finished trial's params.values() are sorted by name, and not in the order of the "
        "suggest calls as in Optuna. To pass them on, write f(**trial.params)"
    )


class Numbers(tuple[float, ...]):
    """A tuple that also equals a list, which is what Optuna gives."""

    __slots__ = ()
    __hash__ = tuple.__hash__

    def __eq__(self, other: object) -> bool:
        return tuple.__eq__(self, tuple(other) if isinstance(other, list) else other)

    def __ne__(self, other: object) -> bool:
        return tuple.__ne__(self, tuple(other) if isinstance(other, list) else other)


EMPTY: FrozenDict[Any] = FrozenDict()


def by_key(mapping: Any) -> FrozenDict[Any]:
    return FrozenDict({key: mapping[key] for key in sorted(mapping)}) if mapping else EMPTY
