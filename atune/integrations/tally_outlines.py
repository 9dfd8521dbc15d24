"""Outlines of a training's values, which tell whether one has changed without keeping a copy."""

from collections import Counter, defaultdict
from hashlib import sha256
from itertools import islice
from types import FunctionType, MethodType
from typing import Any
from zlib import crc32

import numpy as np

from atune.integrations.tally_values import (
    MAPPINGS,
    MOST_LEVELS,
    MOST_MEMBERS,
    NAMED,
    SCALARS,
    is_array,
    is_container,
    is_frame,
)
from atune.integrations.torch_state import torch

_SETS = (set, frozenset)
# Their order may differ between processes.
_UNORDERED = (dict, defaultdict, Counter, *_SETS)
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
# A prime, so that an array's own rows seldom line up with those that are summed.
_WIDTH = 1021


def outline(value: Any, levels: int = MOST_LEVELS) -> Any:
    """Equal for equal values, in any process. A number is itself, and an array is a checksum.

    Of a long container it reads only an even sample.
    """
    if issubclass(type(value), np.generic) or (is_array(value) and value.ndim == 0):
        value = value.item()
    if (kind := type(value)) in SCALARS:
        return value if value == value else "nan"
    if is_array(value):
        return _array_checksum(value)
    if not (levels and is_container(kind)):
        if issubclass(kind, NAMED):
            return str(value)
        if is_frame(value):
            return f"frame {value.shape}"
        return (value if kind in (FunctionType, MethodType) else kind).__qualname__
    if kind in _SETS:
        return len(value) if _is_long(value) else sorted(map(key_outline, value))
    if _is_long(value):
        members = value.items() if kind in MAPPINGS else value
        sample = [*islice(members, 0, None, len(value) // MOST_MEMBERS + 1)]
        return sha256(repr((len(value), outline(sample, levels))).encode()).hexdigest()
    if kind in MAPPINGS:
        return {key_outline(key): outline(it, levels - 1) for key, it in list(value.items())}
    return [outline(it, levels - 1) for it in list(value)]


def key_outline(key: Any) -> str:
    return repr(outline(key))


def is_long_and_flat(value: Any) -> bool:
    """Whether it can change and keep its outline, and has no member that could itself change."""
    if not (is_container(type(value)) and _is_long(value)):
        return False
    kinds = {*map(type, value), *(map(type, value.values()) if type(value) in MAPPINGS else ())}
    return all(kind in SCALARS or issubclass(kind, np.generic) for kind in kinds)


def checksum(container: Any) -> int:
    """Of all the members of a flat one, which takes too long for every look."""
    members = [*container]  # At once, since a thread may be adding to it.
    if type(container) in MAPPINGS:
        members = [*zip(members, [*container.values()], strict=False)]
    sums = np.fromiter(map(crc32, map(str.encode, map(ascii, members))), np.uint32)
    if type(container) in _UNORDERED:
        sums.sort()
    return crc32(sums.data)


def _is_long(container: Any) -> bool:
    return len(container) > MOST_MEMBERS


def _array_checksum(array: Any) -> str:
    """Of its bits, summed by rows and by columns. That is quick, and they stay on their device."""
    words: Any
    if isinstance(array, np.ndarray):
        words = array.ravel("K").view(np.uint8)
        if len(words) % 8 == 0:
            words = words.view(np.uint64)
    else:
        flat = array.detach().resolve_conj().resolve_neg().contiguous().view(-1)
        flat = torch.view_as_real(flat).view(-1) if flat.is_complex() else flat
        words = flat.view(_INTEGERS[flat.element_size()])
        # numpy sums columns several times quicker. `numpy()` would forbid a later `resize_`.
        words = np.from_dlpack(words) if words.is_cpu else words
    parts, total = [words], 0
    if whole := len(words) // _WIDTH * _WIDTH:
        grid = words[:whole].reshape(-1, _WIDTH)
        parts = [words[whole:], *(grid.sum(axis, dtype=words.dtype) for axis in (0, 1))]
    for part in parts:
        total = crc32((part if type(part) is np.ndarray else part.cpu().numpy()).tobytes(), total)
    return f"{tuple(array.shape)} {total}"
