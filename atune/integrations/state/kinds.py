"""Which of an object's values are a training's own, and how they are read."""

import ast
import copyreg
import inspect
import io
import queue
import threading
import weakref
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Set
from dataclasses import is_dataclass
from functools import cache, partial
from itertools import islice
from multiprocessing import managers, sharedctypes
from types import CellType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from atune.integrations.state import nodes
from atune.integrations.state.nodes import Key, Node, is_array
from atune.integrations.state.pickles import SCALARS, storage_of
from atune.integrations.torch_state import torch
from atune.runners.fingerprints import is_library

MODULES_TABLES = {"_modules", "_parameters", "_buffers"}
_HOOK_TABLES = {name for name in vars(torch.nn.Module()) if "_hooks" in name}
# `Switches` owns the first, and each run chooses its own device.
_MODULES_OWN = {"training", "_device"}
_LOADERS_PARTS = {"dataset", "sampler", "batch_sampler", "collate_fn"}
# Of Lightning's trainer and of a tokenizer. Callbacks are known to set these.
_SETTINGS = {
    *("gradient_clip_val", "gradient_clip_algorithm", "check_val_every_n_epoch"),
    *("padding_side", "truncation_side", "model_max_length"),
}
# What serves a training without being part of it.
_CLOSED = (io.IOBase, np.memmap, torch.utils.hooks.RemovableHandle)
_PROXIES = (weakref.ProxyType, weakref.CallableProxyType)
# In a class, a global or the data, their members come and go with the garbage collector.
_REGISTRIES = (weakref.WeakValueDictionary, weakref.WeakSet)
_WEAK = (weakref.WeakKeyDictionary, *_REGISTRIES)
_MANAGED = (managers.DictProxy, managers.ListProxy, sharedctypes.SynchronizedArray)
_NODES: dict[type, Callable[[Any], Node]] = {
    **dict.fromkeys((*_WEAK, *_MANAGED), nodes.Members),
    **dict.fromkeys((sharedctypes.Synchronized, managers.ValueProxy), nodes.SharedNumber),
    FunctionType: nodes.Function,
    CellType: nodes.Variable,
}
_CLOSED_PACKAGES = {"accelerate", "evaluate", "tqdm"}
# Nested data with more values than this is one value.
_MOST_LEAVES = 1000


class Kinds(NamedTuple):
    # The framework's. What their classes assign is their own affair, even in a subclass.
    packages: Collection[str]
    # The ids and the storages of the tensors that it saves.
    weights: Set[int]
    can_pickle: Callable[[Any], bool]

    def node(self, it: Any, key: Key, is_sampled: bool, is_root: bool) -> Node:
        """For an object that another holds under `key`."""
        kind: Any = type(it)
        if kind in _PROXIES or kind in copyreg.dispatch_table:  # The latter are such as a regex.
            return Node(it)
        if isinstance(it, queue.Queue):
            return nodes.Attributes(it, lambda name, _: name == "queue")
        if kind in (io.StringIO, io.BytesIO):
            return nodes.Reduced(it) if self.can_pickle(it) else Node(it)
        if kind is threading.local:  # Each thread opens its own connections there.
            return nodes.Attributes(it, lambda _, value: self.can_pickle(value))
        if is_sampled and kind in _REGISTRIES:
            return Node(it)
        if kind in _NODES:
            return _NODES[kind](it)
        if isinstance(it, torch.Tensor) and self.weights & {id(it), storage_of(it)}:
            return nodes.Array(it, has_cells=False)
        if is_array(it):
            return nodes.Array(it)
        if isinstance(it, type | ModuleType):
            module = it.__module__ if isinstance(it, type) else it.__name__
            return Node(it) if is_library(module) or _is_ours(module) else nodes.Namespace(it)
        packages = {*map(package_of, kind.__mro__)}
        if isinstance(it, _CLOSED) or packages & _CLOSED_PACKAGES or _is_ours(kind.__module__):
            return Node(it)
        if isinstance(it, dict | list | deque | set):
            return self._container(it, key, is_sampled)
        if isinstance(it, torch.utils.data.DataLoader):
            return nodes.Attributes(it, lambda name, _: name in _LOADERS_PARTS)
        bases = [base for base in kind.__mro__ if package_of(base) in (*self.packages, "atune")]
        if isinstance(it, torch.nn.Module):
            given = [_given_by(base) for base in bases if base.__name__ == "LightningModule"]
            return _all_but(it, _MODULES_OWN.union(*given))
        if _is_trainers(bases):
            is_theirs = kind is bases[0] and not is_root
            return Node(it) if is_theirs else _all_but(it, _assigned_by(*bases))
        if not is_library(kind.__module__) or isinstance(it, torch.optim.Optimizer):
            return nodes.Attributes(it)
        return self._of_a_library(it)

    def _container(self, it: Any, key: Key, is_sampled: bool) -> Node:
        if key in _HOOK_TABLES:
            return nodes.Hooks(it)
        is_long = len(it) > nodes.MOST_MEMBERS
        if is_sampled:
            is_whole = is_long or any(True for _ in islice(nodes.leaves(it), _MOST_LEAVES, None))
        else:  # If pickle refuses a long one, only its members can show a change.
            is_whole = is_long and self.can_pickle(it)
        return nodes.Container(it, is_whole and key not in MODULES_TABLES)

    def _of_a_library(self, it: Any) -> Node:
        """One that pickle refuses is taken for a connection, as a logger is, unless it computes."""
        if not self.can_pickle(it):
            if isinstance(it, Iterator):
                return nodes.Position(it)
            held = nodes.leaves([*getattr(it, "__dict__", {}).values()])
            has_numbers = any(is_array(each) or isinstance(each, torch.nn.Module) for each in held)
            return nodes.Attributes(it) if has_numbers else Node(it)
        if isinstance(reduced := it.__reduce_ex__(4), str):  # A global, pickled by name.
            return Node(it)
        if package_of(type(it)) == "datasets" and hasattr(it, "_state_dict"):
            # A stream's place, which a resume finds again by reading up to it.
            return nodes.Attributes(it, lambda name, _: name != "_state_dict")
        state, is_usual = [*reduced, None][2], type(it).__dictoffset__ != 0
        if is_usual and hasattr(type(it), "__setstate__"):
            is_usual = type(state) is dict and bool(state) and state.keys() <= vars(it).keys()
        return nodes.Attributes(it) if is_usual else nodes.Reduced(it)


def settings_of(part: Any) -> Node:
    """Of one that the framework saves: only what users set on it, or keep beside its state."""
    return nodes.Attributes(part, partial(_is_setting, part))


def package_of(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def _is_setting(part: Any, name: str, value: Any) -> bool:
    if is_dataclass(part) and type(part).__name__ == "TrainerState":
        return name not in {*part.__dataclass_fields__, "__class__"}
    is_users = isinstance(part, torch.optim.Optimizer) and not is_library(type(part).__module__)
    return type(value) in SCALARS and (is_users or name in _SETTINGS)


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] == "atune"


def _is_trainers(bases: Iterable[type]) -> bool:
    return any(base.__name__.endswith(("Trainer", "Callback", "Logger")) for base in bases)


def _all_but(target: Any, names: Set[str]) -> Node:
    """A traced module caches its methods as they are called."""
    cached, is_scripted = torch.ScriptMethod, type(target) is torch.jit.RecursiveScriptModule
    kind = nodes.Scripted if is_scripted else nodes.Attributes
    return kind(target, lambda name, it: name not in names and type(it) is not cached)


@cache
def _given_by(base: type) -> Set[str]:
    """The attributes that Lightning gives to every module."""
    return {*vars(base())} - {*vars(torch.nn.Module())}


@cache
def _assigned_by(*bases: type) -> Set[str]:
    """The attributes that those classes of a framework assign."""
    parts = (it for base in bases for it in ast.walk(ast.parse(inspect.getsource(base))))
    return {it.attr for it in parts if type(it) is ast.Attribute and type(it.ctx) is ast.Store}
