"""Whether a training that carries on from a checkpoint is scored on the same rows as before.

If the data has been split anew, the model has trained on most of them.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from atune.integrations.torch_state import seeded, torch
from atune.model.errors import UsageError

# For each field of a row, such as its input or its label: one number from each row of a sample.
Sketch = dict[str, list[float]]

_ROWS = 32
_DEPTH = 4


def sketch(loaders: Iterable[Any]) -> Sketch:
    """It leaves out a field that differs from one reading to the next, as augmented ones may."""
    fields: Sketch = {}
    for place, loader in enumerate(loaders):
        first, second = _sample(loader), _sample(loader)
        fields |= {f"{place}{name}": it for name, it in first.items() if it == second.get(name)}
    return fields


def check(saved: Sketch, ours: Sketch, may_be_prepared_anew: bool) -> None:
    """Where the same rows may be prepared in another way, one field that is unchanged will do."""
    same = {name: _is_close(saved[name], ours[name]) for name in saved.keys() & ours.keys()}
    telling = [is_same for name, is_same in same.items() if len(set(saved[name])) > 1]
    if not (all(same.values()) or (may_be_prepared_anew and (any(telling) or not telling))):
        raise UsageError(
            "the validation data is not what it was at the checkpoint. If it was split anew, the "
            "model would be scored on rows that it has trained on. Give the split a fixed seed "
            "of its own, such as random_state=0"
        )


def _is_close(then: list[float], now: list[float]) -> bool:
    """Another host may round otherwise."""
    return len(then) == len(now) and np.allclose(then, now, 1e-6, 1e-3 * np.ptp(then))


def _sample(loader: Any) -> Sketch:
    fields = defaultdict(list)
    try:
        keys = _keys(loader)
        count = min(_ROWS, len(keys))
        reader = torch.utils.data.DataLoader(
            loader.dataset,
            sampler=[keys[index * len(keys) // count] for index in range(count)],
            collate_fn=_numbers_of_row,
            # A file that a data set opened in this process would be shared by all its workers.
            num_workers=min(loader.num_workers, 1),
            worker_init_fn=loader.worker_init_fn,
            multiprocessing_context=loader.multiprocessing_context,
        )
        with seeded(0):
            for row in reader:
                for name, number in row:
                    fields[name].append(number)
    except Exception:  # A stream, or whatever else gives no row by its number.
        return {}
    return fields


def _keys(loader: Any) -> Sequence[int]:
    """A split may be made by a sampler, which Lightning wraps for several ranks."""
    sampler = getattr(getattr(loader.sampler, "dataset", None), "_sampler", loader.sampler)
    chosen = getattr(sampler, "indices", sampler)
    is_listed = isinstance(chosen, Sequence | np.ndarray | torch.Tensor)
    return sorted(map(int, chosen)) if is_listed else range(len(loader.dataset))


def _numbers_of_row(batch: Any) -> list[tuple[str, float]]:
    return list(_numbers(batch, "", _DEPTH + 1))


def _numbers(value: Any, name: str, depth: int) -> Iterator[tuple[str, float]]:
    if isinstance(value, str):  # A path may begin otherwise on another host.
        yield name, zlib.crc32(value.rpartition("/")[2].encode(errors="replace"))
    elif (array := _as_array(value)) is not None:
        finite = np.nan_to_num(array.ravel(), posinf=0, neginf=0)
        yield name, float((finite * np.cos(np.arange(finite.size))).sum())
    elif depth:
        for key, member in _members(value):
            yield from _numbers(member, f"{name}.{key}", depth - 1)


def _as_array(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.detach().cpu().to_dense().real.double().numpy()
    is_numbers = isinstance(value, list) and all(isinstance(it, int | float) for it in value)
    if is_numbers or isinstance(value, int | float) or hasattr(value, "__array_interface__"):
        array = np.asarray(value)
        return array.astype(float) if array.dtype.kind in "biuf" else None
    return None


def _members(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, list | tuple):
        return enumerate(value)
    return (value if isinstance(value, Mapping) else getattr(value, "__dict__", {})).items()
