"""The objects in which a training keeps values that no checkpoint has."""

import random
import sys
from argparse import Namespace
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from enum import Enum
from functools import cache, partial
from itertools import islice
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from atune.integrations.tally_values import MAPPINGS, MOST_LEVELS, MOST_MEMBERS, leaves
from atune.integrations.torch_state import is_plain, saved_buffers, torch
from atune.runners.fingerprints import is_library

# A callback's name or "" for the module, and then the names that lead from there.
Path = tuple[str, ...]

# The methods that get and set an object's whole state.
_USUAL_METHODS = ("state_dict", "load_state_dict")
_METHODS = {
    random.Random: ("getstate", "setstate"),
    np.random.RandomState: ("get_state", "set_state"),
    torch.Generator: ("get_state", "set_state"),
}
_METRICS = ("Metric", "MetricCollection", "MetricTracker")
# What these cache may be as large as the data.
_DATA = (torch.utils.data.Dataset, torch.utils.data.DataLoader)


class Roots(NamedTuple):
    """Where a framework's training keeps them."""

    module: Any
    # Those of its parts whose attributes are kept, by name.
    parts: Mapping[str, Any]
    # The user's that save no state.
    callbacks: Sequence[Any]
    # What the framework or atune saves in another way, or each run makes again.
    others: Sequence[Any]
    # The attributes that the framework gives to every module.
    names: Set[str]
    # A library whose classes count as the user's own.
    package: str = ""
    data_kinds: tuple[type, ...] = ()


class Holder(NamedTuple):
    owner: Any
    values: dict[str, Any]
    put: Callable[[str, Any], None]
    # Such as a meter or a replay buffer. Its values make sense only together.
    is_helper: bool = True


def holders(roots: Roots) -> dict[Path, Holder]:
    """The module's parts, the callbacks, and the helpers of both."""
    module = roots.module
    owners = {("", *filter(None, name.split("."))): it for name, it in roots.parts.items()}
    counts: Counter[str] = Counter()
    for each in roots.callbacks:
        counts[kind := type(each).__name__] += 1
        owners[(kind + "'" * (counts[kind] - 1),)] = each
    seen = {id(it) for it in (*owners.values(), *roots.others)}
    found = {path: _attributes(it, roots)._replace(is_helper=False) for path, it in owners.items()}
    waiting = deque(found.items())
    while waiting:
        path, holder = waiting.popleft()
        for names, member in members(holder.values):
            if id(member) not in seen and (helper := _helper(member, roots)):
                seen.add(id(member))
                found[*path, *names] = helper
                if len(path) < MOST_LEVELS:
                    waiting.append(((*path, *names), helper))
    buffers = (it for part in module.modules() for it in saved_buffers(part).values())
    weights = {*storages(module.parameters()), *storages(buffers)}
    return {path: _without_views(it, weights) for path, it in found.items()}


def metric_kinds(*names: str) -> tuple[Any, ...]:
    """Those classes of torchmetrics, or all that hold state. None unless it is in use."""
    if (library := sys.modules.get("torchmetrics")) is None:
        return ()
    return tuple(getattr(library, it) for it in names or _METRICS)


def early_state(get: Callable[[], Any]) -> Any:
    """None if it has none yet. Its author did not expect to be asked before a checkpoint."""
    try:
        return get()
    except Exception:
        return None


def members(values: Any, levels: int = 2) -> Iterator[tuple[Path, Any]]:
    """With the members of short lists and dicts, such as a meter for each loss."""
    for key, member in list(values.items() if type(values) in MAPPINGS else enumerate(values)):
        if type(member) not in (list, tuple, *MAPPINGS):
            yield (str(key),), member
        elif levels and len(member) <= MOST_MEMBERS:
            yield from (((str(key), *names), it) for names, it in members(member, levels - 1))


def _helper(value: Any, roots: Roots) -> Holder | None:
    """A library's object is one only if it offers its state."""
    kind = type(value)
    if issubclass(kind, (*_DATA, *roots.data_kinds, Enum, type)) or package_of(kind) == "atune":
        return None
    if issubclass(kind, metric_kinds()):
        return _attributes(value, roots)
    if kind is np.random.Generator:
        bits = value.bit_generator
        return Holder(value, {"state": bits.state}, partial(setattr, bits))
    get, put = (getattr(kind, name, None) for name in _METHODS.get(kind, _USUAL_METHODS))
    if get and put:
        return Holder(
            value, {"state": early_state(partial(get, value))}, lambda _, state: put(value, state)
        )
    if issubclass(kind, dict):  # Such as `hparams`.
        named = {key: it for key, it in dict.items(value) if isinstance(key, str)}
        return Holder(value, named, value.__setitem__) if len(named) <= MOST_MEMBERS else None
    is_known = _is_own(kind, roots.package) or kind in (SimpleNamespace, Namespace)
    return _attributes(value, roots) if is_known and kind.__dictoffset__ else None


def _attributes(owner: Any, roots: Roots) -> Holder:
    values = dict(vars(owner))
    if not isinstance(owner, torch.nn.Module):
        return Holder(owner, values, vars(owner).__setitem__)
    passed_over = roots.names
    if isinstance(owner, metric_kinds("Metric")):  # Its state is saved as such.
        passed_over = passed_over | _metrics_names() | owner.metric_state.keys()
    elif not _is_own(type(owner), roots.package):
        passed_over = passed_over | {name for name in values if name.startswith("_")}
    values = {name: it for name, it in values.items() if name not in passed_over}
    saved = saved_buffers(owner)
    buffers = {name: it for name, it in owner._buffers.items() if name not in saved}

    def put(name: str, value: Any) -> None:
        (owner._buffers if name in buffers else vars(owner))[name] = value

    # No checkpoint can hold these, but a resume should know if they have changed.
    parts = {} if isinstance(owner, metric_kinds()) else dict(owner._modules.items())
    code = [type(owner), *owner._forward_pre_hooks.values(), *owner._forward_hooks.values()]
    return Holder(owner, values | buffers | parts | {"forward hooks": code}, put)


def _without_views(holder: Holder, weights: set[int]) -> Holder:
    """A copy in the place of a list of the weights would no longer reach them."""

    def are_views(value: Any) -> bool:
        viewed = {*storages(islice(leaves(value), 2 * MOST_MEMBERS))}
        return bool(viewed) and viewed <= weights

    return holder._replace(values={k: it for k, it in holder.values.items() if not are_views(it)})


def storages(values: Iterable[Any]) -> Iterator[int]:
    return (it.untyped_storage().data_ptr() for it in values if is_plain(it) and it.numel())


def _is_own(kind: type, package: str) -> bool:
    return package_of(kind) == package or not is_library(kind.__module__)


@cache
def _metrics_names() -> set[str]:
    (simplest,) = metric_kinds("SumMetric")
    return {name for name in vars(simplest()) if name.startswith("_")}


def package_of(kind: type) -> str:
    return kind.__module__.partition(".")[0]
