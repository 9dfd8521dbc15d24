"""Making whatever holds one object hold another, which is a copy of it from another process."""

import gc
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from types import CellType, FunctionType
from typing import Any

from atune.runners.variable_changes import members
from atune.runners.variables import digest_of, is_mutable

# The search for holders takes time for each object that it looks for.
_MOST_PARTS = 100


def replace(pairs: Sequence[tuple[Any, Any]], spared: Container[int]) -> None:
    """Each pair is the old object and the new. Their parts are paired by key.

    One whose id is `spared` gives way only to its equal.
    """
    found = [*islice(_with_parts(pairs, spared), len(pairs) + _MOST_PARTS)]
    for old, new in found:
        with suppress(AttributeError, TypeError):  # This serves holders that cannot be changed.
            object.__setattr__(old, "__dict__", vars(new))
    _repoint([old for old, _ in found], {id(old): new for old, new in found})


def _with_parts(
    pairs: Sequence[tuple[Any, Any]], spared: Container[int]
) -> Iterator[tuple[Any, Any]]:
    queue, seen = [*pairs], set()
    for old, new in queue:
        if old is not new and id(old) not in seen and type(old) is type(new) and is_mutable(old):
            seen.add(id(old))
            if id(old) in spared and digest_of(old) != digest_of(new):
                continue
            yield old, new
            parts, others = members(old) or {}, members(new) or {}
            queue += ((it, others[k]) for k, it in islice(parts.items(), 1000) if k in others)


def _repoint(olds: list[Any], news: Mapping[int, Any]) -> None:
    if not olds:
        return
    gc.unfreeze()  # Or what a fork server has loaded would not be searched.
    tuples = []
    for holder in gc.get_referrers(*olds):
        if type(holder) is tuple:
            tuples.append(holder)
        elif holder is not olds:
            with suppress(Exception):  # It may be read-only.
                _repoint_in(holder, news)
    # A tuple cannot change, but a function's defaults and a partial's arguments can be replaced.
    for holder in gc.get_referrers(*tuples) if tuples else ():
        if type(holder) is FunctionType and holder.__defaults__:
            holder.__defaults__ = tuple(news.get(id(it), it) for it in holder.__defaults__)
        elif type(holder) is partial:
            given = tuple(news.get(id(it), it) for it in holder.args)
            holder.__setstate__((holder.func, given, holder.keywords, vars(holder)))  # type: ignore[attr-defined]


def _repoint_in(holder: Any, news: Mapping[int, Any]) -> None:
    if type(holder) is CellType:
        holder.cell_contents = news[id(holder.cell_contents)]
        return
    held = holder if isinstance(holder, list | dict) else vars(holder)
    for key, it in [*(enumerate(held) if isinstance(held, list) else held.items())]:
        if id(it) in news:
            held[key] = news[id(it)]
