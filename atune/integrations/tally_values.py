"""The values that training may change outside a model's weights: comparing and copying them."""

import os
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator
from copy import copy
from enum import Enum
from hashlib import sha256
from itertools import chain, islice, zip_longest
from pathlib import PurePath
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from atune.integrations.torch_state import is_plain, torch

MAPPINGS = (dict, OrderedDict, Counter, defaultdict)
_CONTAINERS = (list, tuple, deque, set, frozenset, *MAPPINGS)
_SCALARS = (bool, int, float, complex, str, bytes, type(None))
# A module may hold a whole data set, so a larger value is compared by an even sample of this size.
MOST_MEMBERS, _MOST_NUMBERS = 256, 16384
# A container may hold itself.
MOST_LEVELS = 8
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def outline(value: Any, levels: int = MOST_LEVELS) -> Any:
    """Equal for equal values, in any process. A number is itself, and an array is a digest."""
    if issubclass(type(value), np.generic) or (_is_array(value) and value.ndim == 0):
        value = value.item()
    if (kind := type(value)) in _SCALARS:
        return value if value == value else "nan"
    if _is_array(value):
        return _digest(value)
    if not (levels and _is_container(kind)):
        if issubclass(kind, Enum | PurePath):
            return str(value)
        return (value if kind in (FunctionType, MethodType) else kind).__qualname__
    if kind in (set, frozenset):
        return sorted(map(key_outline, value)) if _is_small(value) else len(value)
    if not _is_small(value):
        members = value.items() if kind in MAPPINGS else value
        sample = [*islice(members, 0, None, len(value) // MOST_MEMBERS + 1)]
        return sha256(repr((len(value), outline(sample, levels))).encode()).hexdigest()
    if kind in MAPPINGS:
        return {key_outline(key): outline(it, levels - 1) for key, it in list(value.items())}
    return [outline(it, levels - 1) for it in list(value)]


def is_data(value: Any) -> bool:
    """Whether a checkpoint can hold it, and a copy is as good as the original."""
    return all(map(_is_datum, leaves(value)))


def copied(value: Any) -> Any:
    """Of data. A tensor leaves its graph behind, and a view the rest of its storage."""
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(copied, value))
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
    if keeps_members and _is_container(type(held)):
        olds, news = ([*filter(_is_array, leaves(each))] for each in (held, value))
        if olds and len(olds) == len(news) and all(map(refill, olds, news)):
            return True
    if isinstance(held, list | deque | set | dict):
        held.clear()
        (held.extend if isinstance(held, list | deque) else held.update)(value)
    elif not _is_array(held) or (held.shape, held.dtype) != (value.shape, value.dtype):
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
    if _is_container(type(value)):
        return (len(value),)
    return tuple(value.shape) if _is_array(value) else ()


def is_large(value: Any) -> bool:
    """Whether it has a megabyte or more."""
    return sum(it.nbytes if _is_array(it) else 8 for it in leaves(value)) >= 2**20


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


def key_outline(key: Any) -> str:
    return repr(outline(key))


def _is_container(kind: type) -> bool:
    is_record = issubclass(kind, tuple) and hasattr(kind, "_fields")
    return kind in _CONTAINERS or (is_record and _is_named(kind))


def _is_named(kind: type) -> bool:
    """Whether another process can find it."""
    return getattr(sys.modules.get(kind.__module__), kind.__qualname__, None) is kind


def _is_small(container: Any) -> bool:
    return len(container) <= MOST_MEMBERS


def _is_array(value: Any) -> bool:
    if type(value) is np.ndarray:
        return not value.dtype.hasobject
    return type(value) is torch.Tensor and is_plain(value)


def _is_datum(value: Any) -> bool:
    kind = type(value)
    can_pickle = issubclass(kind, Enum | PurePath | np.generic) and _is_named(kind)
    return kind in _SCALARS or can_pickle or _is_array(value)


def leaves(value: Any, levels: int = MOST_LEVELS) -> Iterator[Any]:
    if not (levels and _is_container(type(value))):
        yield value
        return
    if type(value) is defaultdict and value.default_factory not in (*_CONTAINERS, *_SCALARS, None):
        yield value.default_factory
    for member in list(chain(value, value.values()) if type(value) in MAPPINGS else value):
        yield from leaves(member, levels - 1)


def _digest(array: Any) -> str:
    """Of a sample, and of the sum of all its bits, which is quick to take."""
    if isinstance(array, np.ndarray):
        words = array.ravel("K").view(np.uint8)
        if len(words) % 8 == 0:
            words = words.view(np.uint64)
        total, sample = words.sum(), words[:: len(words) // _MOST_NUMBERS + 1]
    else:
        flat = array.detach().resolve_conj().resolve_neg().contiguous().view(-1)
        flat = torch.view_as_real(flat).view(-1) if flat.is_complex() else flat
        words = flat.view(_INTEGERS[flat.element_size()])
        total = words.sum(dtype=words.dtype).item()
        sample = words[:: len(words) // _MOST_NUMBERS + 1].cpu().numpy()
    return f"{tuple(array.shape)} {total} {sha256(sample.tobytes()).hexdigest()}"
