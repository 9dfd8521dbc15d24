"""Making whatever holds one object hold another, which is a copy of it from another process."""

import gc
import inspect
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from types import CellType, FunctionType, MemberDescriptorType
from typing import Any

from atune.runners.variable_changes import is_closed_config, members
from atune.runners.variables import digest_of, is_mutable, library_names

# The search for holders takes time for each object that it looks for.
_MOST_SOUGHT = 100
_MOST_PARTS = 1000
_DEEPEST_TUPLE = 3


def replace(pairs: Sequence[tuple[Any, Any]], spared: Container[int]) -> None:
    """Each pair is the old object and the new. Their parts are paired by key.

    One whose id is `spared` gives way only to its equal.
    """
    found = [*islice(_with_parts(pairs, spared), len(pairs) + _MOST_PARTS)]
    of_libraries = library_names(id(old) for old, _ in found)
    news = {id(old): new for old, new in found if id(old) not in of_libraries}
    olds = [old for old, _ in found if id(old) in news]
    del found
    for old in olds:
        _share_attributes(old, news[id(old)])
    del olds[len(pairs) + _MOST_SOUGHT :]
    for _ in range(_DEEPEST_TUPLE):
        if olds:
            olds, news = _repoint(olds, news)


def _share_attributes(old: Any, new: Any) -> None:
    """This serves holders that cannot be changed."""
    if _owns_memory(old):
        return
    with suppress(AttributeError, TypeError):
        if vars(old) is old:  # A pickle parts the attributes of such a dict from its items.
            new.update(vars(new))
            object.__setattr__(new, "__dict__", new)
        object.__setattr__(old, "__dict__", vars(new))


def _owns_memory(value: Any) -> bool:
    """As a booster does. Its end would free the handle that it had from the other."""
    return hasattr(type(value), "__del__")


def _with_parts(
    pairs: Sequence[tuple[Any, Any]], spared: Container[int]
) -> Iterator[tuple[Any, Any]]:
    queue, seen = [*pairs], set[int]()
    for old, new in queue:
        # Two variables may share a part, and want it replaced in opposite ways.
        is_pair = old is not new and type(old) is type(new) and seen.isdisjoint((id(old), id(new)))
        if not (is_pair and (is_mutable(old) or isinstance(old, tuple))):
            continue
        seen.add(id(old))
        # Any other that differs, such as a dtype or a logger, is another thing and no later state.
        may_differ = id(old) not in spared and _holds_settings(old)
        if may_differ or digest_of(old) == digest_of(new):
            if is_mutable(old):
                yield old, new
            if not _owns_memory(old):
                ours, others = (dict(islice(_parts(it), _MOST_PARTS)) for it in (old, new))
                queue += ((it, others[key]) for key, it in ours.items() if key in others)


def _holds_settings(value: Any) -> bool:
    is_plain = isinstance(value, list | tuple | set)
    return is_plain or members(value) is not None or is_closed_config(value)


def _parts(value: Any) -> Iterator[tuple[tuple[str, Any], Any]]:
    """Each item and attribute, after the way in which it is held and its key."""
    kind = type(value)
    if issubclass(kind, dict):
        yield from ((("item", key), it) for key, it in dict.items(value))
    elif issubclass(kind, list | tuple):
        yield from ((("item", index), it) for index, it in enumerate(value))
    with suppress(AttributeError):
        attributes = object.__getattribute__(value, "__dict__")
        yield from ((("attribute", name), it) for name, it in attributes.items())
    for name in (name for base in kind.__mro__ for name in vars(base).get("__slots__", ())):
        with suppress(AttributeError):
            if isinstance(slot := inspect.getattr_static(kind, name), MemberDescriptorType):
                yield ("attribute", name), slot.__get__(value)


def _repoint(olds: list[Any], news: Mapping[int, Any]) -> tuple[list[Any], dict[int, Any]]:
    """A tuple cannot change. So those among the holders are returned, with their successors."""
    gc.unfreeze()  # Or what a fork server has loaded would not be searched.
    holders = [it for it in gc.get_referrers(*olds) if it is not olds]
    tuples = [it for it in holders if _is_plain_tuple(type(it))]
    # Python caches a class's attributes, so nothing may write straight into their dict.
    bodies = [it for it in holders if type(it) is dict and "__module__" in it]
    classes = (
        [it for it in gc.get_referrers(*bodies) if issubclass(type(it), type)] if bodies else []
    )
    for holder in classes + holders:
        with suppress(Exception):  # It may be read-only.
            _repoint_in(holder, news)
    made = {id(it): tuple.__new__(type(it), [news.get(id(x), x) for x in it]) for it in tuples}
    return tuples, made


def _is_plain_tuple(kind: type) -> bool:
    return kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_make"))


def _repoint_in(holder: Any, news: Mapping[int, Any]) -> None:
    kind = type(holder)
    if kind is CellType:
        holder.cell_contents = news[id(holder.cell_contents)]
    elif issubclass(kind, type):
        for name, it in [*vars(holder).items()]:
            if id(it) in news:
                type.__setattr__(holder, name, news[id(it)])
    elif kind is FunctionType:
        holder.__defaults__ = news[id(holder.__defaults__)]
    elif kind is partial:
        function, given = (news.get(id(it), it) for it in (holder.func, holder.args))
        holder.__setstate__((function, given, holder.keywords, vars(holder)))
    else:
        for (way, key), it in [each for each in _parts(holder) if id(each[1]) in news]:
            (kind.__setitem__ if way == "item" else object.__setattr__)(holder, key, news[id(it)])
        if kind is dict and any(id(key) in news for key in holder):
            items = [(news.get(id(key), key), it) for key, it in holder.items()]
            holder.clear()
            holder.update(items)
