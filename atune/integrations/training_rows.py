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
# Far above the rounding of data that another host has prepared.
_TOLERANCE = 1e-3
# By the id of a sampler or a stream, which may have no hash.
_FIRST_SAMPLES: dict[int, list[float]] = {}


def sample(loaders: Sequence[Any]) -> list[float]:
    """A number for each of some rows of each table."""
    subsets = torch.utils.data.SubsetRandomSampler
    tables = [it.indices for it in samplers_of(loaders) if isinstance(it, subsets)]
    tables = [*filter(_is_table, tables)]
    tables += [it for each in loaders for it in _tables(getattr(each, "dataset", None))]
    return _numbers(tables)


def sample_at_start(loaders: Sequence[Any]) -> list[float]:
    """Of the tables that reading may change: a stream's, and the places that a sampler holds."""
    sets = (getattr(each, "dataset", None) for each in loaders)
    streams = (it for it in sets if isinstance(it, torch.utils.data.IterableDataset))
    samples = [_at_first_sight(it, _sorted_places) for it in samplers_of(loaders)]
    samples += [_at_first_sight(it, _streamed) for it in streams]
    return [number for each in samples for number in each]


def difference(then: Sequence[float] | None, now: Sequence[float] | None) -> str | None:
    """The reason not to resume, if both runs have a sample and these differ."""
    if then is None or now is None:
        return None
    are_same = len(then) == len(now) and np.allclose(then, now, _TOLERANCE, _TOLERANCE)
    return None if are_same else _CHANGED


def _at_first_sight(owner: Any, tables_of: Callable[[Any], Iterable[Any]]) -> list[float]:
    """Trials may share it, and each leaves it as its last epoch had it."""
    if not hasattr(owner, "__weakref__"):
        return _numbers(tables_of(owner))
    if id(owner) not in _FIRST_SAMPLES:
        _FIRST_SAMPLES[id(owner)] = _numbers(tables_of(owner))
        weakref.finalize(owner, _FIRST_SAMPLES.pop, id(owner), None)
    return _FIRST_SAMPLES[id(owner)]


def _sorted_places(sampler: Any) -> list[Any]:
    held = map(_places, getattr(sampler, "__dict__", {}).values())
    return [np.sort(it) for it in held if it is not None]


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


def _some_rows(table: Any) -> Iterable[Any]:
    places = range(0, len(table), len(table) // _ROWS + 1)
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
