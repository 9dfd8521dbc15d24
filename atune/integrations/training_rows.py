"""Whether a training's data has the rows that its checkpoint was trained on.

If the data has been split anew, rows that the model knows may be among those that score it, even
where no validation shows that. Nothing is loaded: it reads the tables in which a data set keeps its
rows or their places.
"""

import math
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any
from zlib import crc32

import numpy as np

from atune.integrations.torch_state import is_plain, samplers_of, torch

_CHANGED = (
    "the training data has other rows than the checkpoint's, so the model may be scored on rows "
    "that it has trained on. Seed the split. If it is fixed, give the callback check_split=False"
)
# Another split changes nearly all of them.
_ROWS = 64
# A stream's shorter table is read whole, so that its files may come in any order.
_SHARDS = 1024
# Far above the rounding of data that another host has prepared.
_TOLERANCE = 1e-3
# By the id of a sampler or a stream: its samples at the last training's start and last checkpoint.
_LEFT: dict[int, tuple[list[float], list[float]]] = {}

# Of the samplers and streams at the start, and of the other tables at a checkpoint.
Samples = tuple[list[float] | None, list[float] | None]


class TrainingRows:
    """Make it after the start hooks. Loaders that `are_reloaded` have no start to compare."""

    def __init__(
        self, loaders: Callable[[], Sequence[Any]], is_checked: bool, are_reloaded: bool = False
    ) -> None:
        self._loaders, self._is_checked = loaders, is_checked
        readers = _readers(loaders()) if is_checked and not are_reloaded else None
        self._firsts = [(it, _before_any_trial(it)) for it in readers or ()]
        self._first = readers and [number for _, each in self._firsts for number in each]

    def saved(self) -> Samples:
        for reader, first in (it for it in self._firsts if hasattr(it[0], "__weakref__")):
            if id(reader) not in _LEFT:
                weakref.finalize(reader, _LEFT.pop, id(reader), None)
            _LEFT[id(reader)] = first, _sample_of(reader)
        return self._samples()

    def difference(self, saved: Samples) -> str | None:
        """The reason not to resume, if both runs have a sample and these differ."""
        return _CHANGED if any(map(_differ, saved, self._samples())) else None

    def _samples(self) -> Samples:
        return self._first, sample(self._loaders()) if self._is_checked else None


def sample(loaders: Sequence[Any]) -> list[float]:
    """A number for each of some rows of each table."""
    subsets = torch.utils.data.SubsetRandomSampler
    tables = [it.indices for it in samplers_of(loaders) if isinstance(it, subsets)]
    tables = [*filter(_is_table, tables)]
    tables += [it for each in loaders for it in _tables(getattr(each, "dataset", None))]
    return _numbers(tables)


def order(loaders: Sequence[Any]) -> list[float]:
    """Of the tables that the start of an epoch may shuffle in place."""
    held = (it for each in _readers(loaders) for it in getattr(each, "__dict__", {}).values())
    return _numbers(filter(_is_table, held))


def _differ(then: Sequence[float] | None, now: Sequence[float] | None) -> bool:
    if then is None or now is None:
        return False
    return len(then) != len(now) or not np.allclose(then, now, _TOLERANCE, _TOLERANCE)


def _readers(loaders: Sequence[Any]) -> list[Any]:
    """The samplers and the streams. Reading may change their tables."""
    sets = (getattr(each, "dataset", None) for each in loaders)
    streams = (it for it in sets if isinstance(it, torch.utils.data.IterableDataset))
    return [*samplers_of(loaders), *streams]


def _sample_of(reader: Any) -> list[float]:
    if isinstance(reader, torch.utils.data.IterableDataset):
        tables = (
            _some_rows(it, _SHARDS if len(it) < _SHARDS else _ROWS) for it in _streamed(reader)
        )
        return [number for rows in tables for number in sorted(map(_number, rows))]
    held = map(_places, getattr(reader, "__dict__", {}).values())
    return _numbers(np.sort(it) for it in held if it is not None)


def _before_any_trial(reader: Any) -> list[float]:
    """Trials may share it, and each leaves it as its last epoch had it."""
    first, left = _LEFT.get(id(reader), ([], None))
    return first if (now := _sample_of(reader)) == left else now


def _tables(data: Any, levels: int = 4) -> Iterator[Any]:
    if _is_table(data):
        yield data
        return
    try:
        length = None if isinstance(data, torch.utils.data.IterableDataset) else len(data)
    except (TypeError, NotImplementedError):
        length = None
    for it in _members(getattr(data, "__dict__", {}).values()) if length else ():
        if isinstance(it, torch.utils.data.Dataset) or _is_arrow(it):
            yield from _tables(it, levels - 1) if levels else ()
        elif _is_table(it) and len(it) == length:
            yield it


def _streamed(stream: Any, levels: int = 4) -> Iterator[Any]:
    for it in _members(getattr(stream, "__dict__", {}).values()):
        if isinstance(it, torch.utils.data.IterableDataset):
            yield from _streamed(it, levels - 1) if levels else ()
        else:
            yield from _tables(it) if isinstance(it, torch.utils.data.Dataset) else ()
            yield from [it] if _is_table(it) and not _are_settings(it) else ()


def _are_settings(table: Any) -> bool:
    """Such as a range or a mixture's weights, which a fork may have tuned."""
    if isinstance(table, tuple):
        return True
    members = table.tolist() if hasattr(table, "tolist") and len(table) < _ROWS else table
    is_short = isinstance(members, list) and len(members) < _ROWS
    return is_short and any(isinstance(it, float) for it in members)


def _places(table: Any) -> Any:
    """As an array, if it is a table of integers that all differ."""
    if isinstance(table, list) and not all(isinstance(it, int | np.integer) for it in table):
        return None
    if not (isinstance(table, list | np.ndarray) or is_plain(table)):
        return None
    array = np.asarray(table.tolist() if is_plain(table) else table)
    are_places = array.ndim == 1 and array.dtype.kind in "iu"
    return array if are_places and len(np.unique(array)) == len(array) else None


def _numbers(tables: Iterable[Any]) -> list[float]:
    return [_number(row) for table in tables for row in _some_rows(table)]


def _members(values: Iterable[Any]) -> Iterator[Any]:
    """Also of a few tables that are kept together, as a tokenizer's are."""
    for it in values:
        yield it
        if isinstance(it, Mapping | list | tuple) and len(it) < _ROWS:
            yield from it.values() if isinstance(it, Mapping) else it


def _is_table(it: Any) -> bool:
    if isinstance(it, np.ndarray) or is_plain(it):
        return bool(it.ndim)
    return hasattr(type(it), "iloc") or _is_arrow(it) or isinstance(it, list | tuple | range)


def _is_arrow(it: Any) -> bool:
    """One of Hugging Face's data sets."""
    return hasattr(type(it), "with_format") and hasattr(it, "_indices")


def _some_rows(table: Any, most: int = _ROWS) -> Iterable[Any]:
    places = range(0, len(table), len(table) // most + 1)
    if hasattr(table, "iloc"):  # A frame.
        return [*table.iloc[[*places]].to_numpy()]
    if _is_arrow(table):  # Without its transform.
        order = table._indices and table._indices.column(0)
        rows = (order[at].as_py() if order else at for at in places)
        return [table.data.fast_slice(at, 1).to_pylist() for at in rows]
    # A subclass's own method may draw random numbers.
    read = next((it for it in (list, tuple) if isinstance(table, it)), type(table)).__getitem__
    return (read(table, at) for at in places)


def _number(row: Any, levels: int = 4) -> float:
    if isinstance(row, str | PurePath):  # Each job may copy the data to another folder.
        return crc32(str(row).rpartition("/")[2].encode(errors="replace")) % 1000
    if is_plain(row):
        row = row.detach().flatten()[:_ROWS].cpu().to(torch.cfloat).real.numpy()
    if isinstance(row, np.ndarray | np.generic):
        row = row.ravel()[:_ROWS].tolist()
    if isinstance(row, int | float):
        return float(row) if math.isfinite(row) else 0
    if not (levels and isinstance(row, Mapping | list | tuple)):
        return 0
    members = [*row.values()] if isinstance(row, Mapping) else row
    return sum(at * _number(it, levels - 1) for at, it in enumerate(members[:_ROWS], 1))
