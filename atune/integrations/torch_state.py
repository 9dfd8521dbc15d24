"""What a PyTorch training needs, beyond its weights, to carry on as a trial should."""

import atexit
import ctypes
import io
import random
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum
from functools import cache
from typing import Any, TypeVar
from zlib import crc32

import numpy as np

from atune.model.extras import import_extra

torch = import_extra("torch")

T = TypeVar("T")

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
# A prime, so that an array's own rows seldom line up with those that are summed.
_WIDTH = 1021


def from_all_ranks(value: T) -> list[T]:
    """Each rank's value, once all have come this far."""
    if not _has_ranks():
        return [value]
    _linger_at_exit()
    values = [value] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(values, value)
    return values


@cache
def _linger_at_exit() -> None:
    """Gloo's threads take the GIL to free a collective's tensors, after it has returned.

    That aborts a process which has begun to shut down, and nothing can join those threads.
    """
    atexit.register(time.sleep, 0.2)


def of_this_rank(values: Sequence[T]) -> T:
    """From what `from_all_ranks` gave, perhaps in a run with fewer ranks."""
    return values[torch.distributed.get_rank() % len(values) if _has_ranks() else 0]


def packed(value: Any) -> Any:
    """As one tensor, which a checkpoint can hold and still be loaded with `weights_only`."""
    torch.save(value, file := io.BytesIO(), pickle_protocol=5)  # The usual one is slow for numpy.
    return torch.frombuffer(bytearray(file.getbuffer()), dtype=torch.uint8)


def unpacked(tensor: Any) -> Any:
    return torch.load(io.BytesIO(tensor.cpu().numpy().data), weights_only=False)


def _has_ranks() -> bool:
    return bool(torch.distributed.is_available() and torch.distributed.is_initialized())


def samplers_of(owners: Iterable[Any]) -> Iterator[Any]:
    """Of data loaders. One sampler may wrap another."""
    for owner in owners:
        inner = getattr(owner, "batch_sampler", None)
        inner = getattr(owner, "sampler", None) if inner is None else inner
        if inner is not None:
            yield inner
            yield from samplers_of([inner])


def generators_of(loaders: Sequence[Any]) -> list[Any]:
    found = (getattr(owner, "generator", None) for owner in (*loaders, *samplers_of(loaders)))
    return [each for each in found if isinstance(each, torch.Generator)]


def random_state(generators: Iterable[Any]) -> dict[str, Any]:
    """In the types that `torch.load` takes by default."""
    kind, keys, *rest = np.random.get_state()
    return {
        "python": random.getstate(),
        "numpy": (kind, np.asarray(keys).tolist(), *rest),
        "cpu": [each.get_state() for each in (torch.default_generator, *generators)],
        "cuda": torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None,
    }


def set_random_state(state: Mapping[str, Any], generators: Iterable[Any]) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    for each, saved in zip((torch.default_generator, *generators), state["cpu"], strict=False):
        each.set_state(saved)
    if state["cuda"] is not None and torch.cuda.is_initialized():
        torch.cuda.set_rng_state(state["cuda"])


def new_python_state() -> Any:
    """For `random`: a stream of its own, which the global one seeds."""
    return random.Random(random.getrandbits(64)).getstate()


def is_plain(tensor: Any) -> bool:
    """Not lazy, sharded, sparse, nested, quantized, freed, or left over from `torch.func`."""
    is_dense = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    if not is_dense or torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        return False
    if tensor.is_meta or tensor.is_nested or tensor.is_quantized:
        return False
    return bool(tensor.untyped_storage().nbytes() or not tensor.numel())


def checksum(array: Any) -> int:
    """Of its bits, summed by rows and by columns. That is quick, and they stay on their device."""
    words: Any
    if array.nbytes < _WIDTH * 8:  # A data set may have a million such rows.
        return crc32(_bytes_of(array))
    if isinstance(array, np.ndarray):
        words = np.ascontiguousarray(array.ravel("K")).view(np.uint8)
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
    return total


def _bytes_of(array: Any) -> bytes:
    if isinstance(array, np.ndarray):
        return array.tobytes()
    if not (array.is_cpu and array.is_contiguous()) or array.is_conj() or array.is_neg():
        array = array.detach().cpu().resolve_conj().resolve_neg().contiguous()
    return ctypes.string_at(array.data_ptr(), array.nbytes)


def saved_buffers(part: Any) -> dict[str, Any]:
    """Those of a module's own that its state dict has."""
    return {k: it for k, it in part._buffers.items() if k not in part._non_persistent_buffers_set}


def initial_settings(optimizers: Sequence[Any], schedulers: Sequence[Any]) -> Any:
    """Of optimizers and rate schedulers that are new. A warm-up's rate of 0 would say nothing."""

    def settings(group: Mapping[str, Any]) -> dict[str, Any]:
        return {**group, "params": None, "lr": group.get("initial_lr", group.get("lr"))}

    groups = [list(map(settings, optimizer.param_groups)) for optimizer in optimizers]
    return plain([groups, [scheduler.state_dict() for scheduler in schedulers]])


def apply_settings(
    optimizers: Sequence[Any], schedulers: Sequence[Any], saved: Any, ours: Any
) -> None:
    """Loading a checkpoint has brought its trial's rate back, and a fork must have its own."""
    if saved == ours:
        return
    for optimizer, olds, news in zip(optimizers, saved[0], ours[0], strict=True):
        for group, old, new in _aligned(optimizer.param_groups, olds, news):
            group.update(_changed(group, old, new))
    if not schedulers:  # Weight averaging takes the scheduler away once it has begun.
        return
    for scheduler, old, new in zip(schedulers, saved[1], ours[1], strict=True):
        scheduler.load_state_dict(_changed(scheduler.state_dict(), old, new))


def _changed(now: Any, old: Any, new: Any) -> Any:
    """What has come from `old` to `now` in training, had it begun at `new`."""
    if old == new:
        return now
    if all(isinstance(each, dict) for each in (now, old, new)) and old.keys() == new.keys():
        return {key: _changed(it, old.get(key), new.get(key)) for key, it in now.items()}
    are_lists = all(isinstance(each, list | tuple) for each in (now, old, new))
    if are_lists and len(old) == len(new) <= len(now):
        return type(now)(_changed(*each) for each in _aligned(now, old, new))
    if isinstance(now, Counter):  # Such as milestones.
        return Counter(new)
    if isinstance(now, torch.Tensor) and now.ndim == 0 and old and new is not None:
        return now * (new / old)
    has_moved = isinstance(now, float) and old and new is not None and now != old
    return now * new / old if has_moved else new


def _aligned(now: Sequence[Any], old: Sequence[Any], new: Sequence[Any]) -> Iterator[Any]:
    """A group of weights that fine-tuning has added since the start changes as the first does."""
    pairs = list(zip(old, new, strict=True))
    pairs += pairs[:1] * (len(now) - len(pairs))
    return ((it, *pair) for it, pair in zip(now, pairs, strict=True))


def plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: plain(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, Enum):
        return plain(value.value)
    if isinstance(value, torch.Tensor | np.generic) and value.ndim == 0:
        return value.item()
    return value if isinstance(value, int | float | str) else None
