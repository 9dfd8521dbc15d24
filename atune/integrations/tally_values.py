"""The values that training may change outside a model's weights: their kinds and their copies."""

import os
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator
from copy import copy
from datetime import datetime, timedelta
from enum import Enum
from itertools import chain, islice, zip_longest
from pathlib import PurePath
from typing import Any

import numpy as np

from atune.integrations.torch_state import is_plain, torch

MAPPINGS = (dict, OrderedDict, Counter, defaultdict)
_CONTAINERS = (list, tuple, deque, set, frozenset, *MAPPINGS)
SCALARS = (bool, int, float, complex, str, bytes, type(None))
# A copy is as good as these, and their text tells them apart.
NAMED = (Enum, PurePath, datetime, timedelta)
CLOCKS = (float, datetime)
# A module may hold a whole data set, so a longer container is not taken member by member.
MOST_MEMBERS = 256
# A container may hold itself.
MOST_LEVELS = 8


def is_data(value: Any) -> bool:
    """Whether a checkpoint can hold it, and a copy is as good as the original."""
    return all(map(_is_datum, leaves(value)))


def copied(value: Any) -> Any:
    """Of its data. A tensor leaves its graph behind, and a view the rest of its storage."""
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(copied, value))
    if not isinstance(value, list | deque | set | dict | np.ndarray):
        return value
    twin = copy(value)  # First, since a thread may be adding to it.
    if isinstance(twin, dict):
        for key, it in list(twin.items()):
            twin[key] = copied(it)
    elif isinstance(twin, list | deque):
        members = [*map(copied, twin)]
        twin.clear()
        twin.extend(members)
    return twin


def refill(held: Any, value: Any, keeps_members: bool = False) -> bool:
    """Make `held` equal to `value` in place, if it is of a kind that allows this."""
    if type(held) is not type(value):
        return False
    if keeps_members and is_container(type(held)):
        olds, news = ([*filter(is_array, leaves(each))] for each in (held, value))
        if olds and len(olds) == len(news) and all(map(refill, olds, news)):
            return True
    if isinstance(held, list | deque | set | dict):
        held.clear()
        (held.extend if isinstance(held, list | deque) else held.update)(value)
    elif not is_array(held) or (held.shape, held.dtype) != (value.shape, value.dtype):
        return False
    elif isinstance(held, np.ndarray) and held.flags.writeable:
        held[...] = value
    elif isinstance(held, torch.Tensor) and held.is_contiguous():
        held.data.copy_(value)
    else:
        return False
    return True


def shape_of(value: Any) -> tuple[int, ...]:
    """Empty for a single value."""
    if is_container(type(value)):
        return (len(value),)
    return tuple(value.shape) if is_array(value) else ()


def paths_in(value: Any) -> list[str | PurePath]:
    """Among its first members, since each text costs a look at the disk."""
    return [
        it
        for it in islice(leaves(value), MOST_MEMBERS)
        if isinstance(it, PurePath)
        or (isinstance(it, str) and (os.path.isabs(it) or os.path.isfile(it)))
    ]


def are_same(these: Iterable[Any], those: Iterable[Any]) -> bool:
    return all(this is that for this, that in zip_longest(these, those, fillvalue=object()))


def is_container(kind: type) -> bool:
    is_record = issubclass(kind, tuple) and hasattr(kind, "_fields")
    return kind in _CONTAINERS or (is_record and _is_named(kind))


def _is_named(kind: type) -> bool:
    """Whether another process can find it."""
    return getattr(sys.modules.get(kind.__module__), kind.__qualname__, None) is kind


def is_array(value: Any) -> bool:
    if type(value) is np.ndarray:
        return not value.dtype.hasobject
    return type(value) is torch.Tensor and is_plain(value)


def is_frame(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, (pandas.DataFrame, pandas.Series))


def _is_datum(value: Any) -> bool:
    kind = type(value)
    can_pickle = issubclass(kind, (*NAMED, np.generic)) and _is_named(kind)
    return kind in SCALARS or can_pickle or is_array(value)


def leaves(value: Any, levels: int = MOST_LEVELS) -> Iterator[Any]:
    if not (levels and is_container(type(value))):
        yield value
        return
    if type(value) is defaultdict and value.default_factory not in (*_CONTAINERS, *SCALARS, None):
        yield value.default_factory
    for member in list(chain(value, value.values()) if type(value) in MAPPINGS else value):
        yield from leaves(member, levels - 1)
