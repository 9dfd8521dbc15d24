"""The objects that a training begins with, each under a path by which another run finds its own."""

import ast
import inspect
import io
import threading
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Set
from dataclasses import is_dataclass
from enum import IntEnum
from functools import cache, partial
from itertools import islice
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from atune.integrations.state import nodes
from atune.integrations.state.nodes import WHOLE, Key, Node, is_array
from atune.integrations.state.pickles import IMMUTABLE, SCALARS, Names, Path, storage_of
from atune.integrations.torch_state import torch
from atune.runners.fingerprints import is_library

# An object's path, and a key in it.
Place = tuple[Path, Key]

_DATA = torch.utils.data
_DATA_KINDS = (_DATA.Dataset, _DATA.Sampler, _DATA.DataLoader)
_LOADERS_PARTS = {"dataset", "sampler", "batch_sampler", "collate_fn"}
_MOST_LEAVES = 1000
_MODULES_TABLES = {"_modules", "_parameters", "_buffers"}
# Of Lightning's trainer and of a tokenizer. Callbacks are known to set these.
_SETTINGS = {
    *("gradient_clip_val", "gradient_clip_algorithm", "check_val_every_n_epoch"),
    *("padding_side", "truncation_side", "model_max_length"),
}
_HOOK_TABLES = {name for name in vars(torch.nn.Module()) if "_hooks" in name}
# The switch has its own owner, `Switches`. Each run chooses its own device.
_MODULES_OWN = {"training", "_device"}
# They are in the paths, but users do not write them.
_UNSPOKEN = {*_MODULES_TABLES, "__class__", "__bases__", "__reduce__", "'"}
# What holds or feeds a training without being part of it.
_CLOSED = (io.IOBase, np.memmap, torch.utils.hooks.RemovableHandle)
_CLOSED_PACKAGES = {"accelerate", "evaluate", "tqdm"}


class Role(IntEnum):
    OWN = 0
    # Of a module that the framework does not save. It may begin at random.
    WEIGHT = 1
    DATA = 2
    # It is reached through a global, a closure or a class, so trials may share it.
    OUTER = 3


class Roots(NamedTuple):
    """Where a framework's training keeps its objects."""

    own: Mapping[str, Any]
    data: Mapping[str, Any]
    # What the framework or atune saves in another way, or each run makes again.
    closed: Mapping[str, Any]
    # The tensors that the framework saves.
    weights: Collection[Any]
    # The tensors that its optimizers hold.
    learning: Collection[Any]
    # Its packages. What their classes hold is their own affair, even in a subclass.
    packages: Collection[str]


class Index:
    """An object that comes later is only a part of the value that holds it."""

    def __init__(self, ignored: Collection[str]) -> None:
        self.nodes: dict[Path, Node] = {}
        self.roles: dict[Path, Role] = {}
        self.closed: set[Path] = set()
        self.names, self._ignored = Names(), {*ignored}
        self._late: dict[int, Any] = {}

    def extend(self, roots: Roots, is_late: bool = False) -> None:
        """With the objects that are new. Those that `is_late` are passed over from now on."""
        self._packages = {*roots.packages, "atune"}
        self._weights = {*map(storage_of, roots.weights), *map(id, roots.weights)} - {0}
        for name, it in roots.closed.items():
            if not isinstance(it, IMMUTABLE):
                self._close((name,), it)
        waiting: dict[Role, deque[tuple[Path, Any, Key]]] = {role: deque() for role in Role}
        for role, named in ((Role.OWN, roots.own), (Role.DATA, roots.data)):
            waiting[role] += [((name,), it, WHOLE) for name, it in named.items()]
        seen = {*self._late}
        # What the training holds itself gets its path first, since that is the same in every run.
        while roles := [role for role in Role if waiting[role]]:
            path, target, key = waiting[role := roles[0]].popleft()
            if isinstance(target, IMMUTABLE) or id(target) in seen:
                continue
            if (parts := _immutable_parts(target)) is None:
                seen.add(id(target))
                if is_late and id(target) not in self.names.paths:
                    self._late[id(target)] = target
                    continue
                path = self.names.paths.get(id(target)) or self._add_new(path, target, key, role)
                role, parts = self.roles[path], self.nodes[path].parts()
            waiting[role] += [((*path, *_segments(key)), it, key) for key, it in parts]

    def values(self, only: Collection[Path] | None = None) -> Iterator[tuple[Place, Any]]:
        for path, node in self.nodes.items():
            for key, value in _values(node).items() if only is None or path in only else ():
                if not self.is_ignored((path, key)):
                    yield (path, key), value

    def is_ignored(self, place: Place) -> bool:
        if not self._ignored:
            return False
        name = name_of(place) + "."
        return any(name.startswith(f"{each}.") for each in self._ignored)

    def _close(self, path: Path, target: Any) -> None:
        """Only its settings are read. It may have been made before the framework got it."""
        path = self.names.paths.get(id(target), path)
        if path not in self.closed:
            for inner, node in self.nodes.items():
                if inner[: len(path)] == path and not isinstance(node, nodes.Array):
                    self.nodes[inner] = Node(node.target)
                    self.closed.add(inner)
            self._add(path, nodes.Attributes(target, partial(_is_setting, target)), Role.OWN)
            self.closed.add(path)

    def _add_new(self, path: Path, target: Any, key: Key, role: Role) -> Path:
        while path in self.nodes:  # A start hook has put it in the place of another.
            path = (*path, "'")
        if isinstance(target, _DATA_KINDS):
            role = Role.DATA
        elif _is_code(target):
            role = Role.OUTER
        elif role is Role.OWN and isinstance(target, torch.nn.Parameter):
            role = Role.WEIGHT
        is_ignored = self.is_ignored((path, WHOLE))
        self._add(
            path,
            Node(target) if is_ignored else self._node(target, key, role, len(path) == 1),
            role,
        )
        return path

    def _add(self, path: Path, node: Node, role: Role) -> None:
        self.nodes[path], self.roles[path] = node, role
        self.names.add(path, node.target)

    def _node(self, it: Any, key: Key, role: Role, is_root: bool) -> Node:
        kind: Any = type(it)
        if isinstance(it, torch.Tensor) and self._weights & {id(it), storage_of(it)}:
            return nodes.Array(it, has_cells=False)
        if is_array(it):
            return nodes.Array(it)
        if kind in (FunctionType, CellType):
            return nodes.Function(it) if kind is FunctionType else nodes.Variable(it)
        if isinstance(it, type | ModuleType):
            module = it.__module__ if isinstance(it, type) else it.__name__
            return Node(it) if is_library(module) or _is_ours(module) else nodes.Namespace(it)
        packages = {*map(package_of, kind.__mro__)}
        if isinstance(it, _CLOSED) or packages & _CLOSED_PACKAGES or _is_ours(kind.__module__):
            return Node(it)
        if isinstance(it, dict | list | deque | set):
            if key in _HOOK_TABLES:
                return nodes.Hooks(it)
            return nodes.Container(it, key not in _MODULES_TABLES and self._is_whole(it, role))
        if isinstance(it, _DATA.DataLoader):
            return nodes.Attributes(it, lambda name, _: name in _LOADERS_PARTS)
        if isinstance(it, torch.nn.Module):
            return nodes.Attributes(it, _all_but(_modules_names(kind)))
        bases = [base for base in kind.__mro__ if package_of(base) in self._packages]
        if _is_trainers(bases):
            is_theirs = kind is bases[0] and not is_root
            return Node(it) if is_theirs else nodes.Attributes(it, _all_but(_names_set(*bases)))
        if not is_library(kind.__module__) or isinstance(it, torch.optim.Optimizer):
            return nodes.Attributes(it)
        return self._library_node(it)

    def _is_whole(self, container: Any, role: Role) -> bool:
        """If pickle refuses a long one, only its members can show a change."""
        if role is Role.OWN:
            return len(container) > nodes.MOST_MEMBERS and self.names.can_pickle(container)
        far_members = islice(nodes.leaves(container), _MOST_LEAVES, None)
        return len(container) > nodes.MOST_MEMBERS or any(True for _ in far_members)

    def _library_node(self, it: Any) -> Node:
        """One that pickle refuses is taken for a connection to the outside, as a logger is."""
        if not self.names.can_pickle(it):
            return nodes.Position(it) if isinstance(it, Iterator) else Node(it)
        if isinstance(it.__reduce_ex__(4), str):  # A global, which is pickled as its name.
            return Node(it)
        is_usual = hasattr(it, "__dict__") and not hasattr(type(it), "__setstate__")
        return nodes.Attributes(it) if is_usual else nodes.Reduced(it)


def name_of(place: Place) -> str:
    """As a message shows it, and as `ignore` takes it."""
    return ".".join(it for it in (*place[0], *_segments(place[1])) if it not in _UNSPOKEN)


def by_class(objects: Iterable[Any]) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for each in objects:
        name = type(each).__name__
        while name in named:
            name += "'"
        named[name] = each
    return named


def package_of(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def _segments(key: Key) -> Path:
    return (key,) if isinstance(key, str) else (*map(str, key),)


def _is_code(value: Any) -> bool:
    return isinstance(value, FunctionType | CellType | type | ModuleType)


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] == "atune"


def _immutable_parts(value: Any) -> Iterable[tuple[Key, Any]] | None:
    """None if it has an identity of its own."""
    kind = type(value)
    if issubclass(kind, tuple | frozenset):
        is_short = issubclass(kind, tuple) and len(value) <= nodes.MOST_MEMBERS
        return [((at,), it) for at, it in enumerate(value)] if is_short else ()
    if kind is MethodType:
        return [("self", value.__self__), ("method", value.__func__)]
    if kind is partial:
        return [("func", value.func), ("args", (*value.args, *value.keywords.values()))]
    if kind in (staticmethod, classmethod):
        return [(WHOLE, value.__func__)]
    return [(WHOLE, value.fget)] if kind is property else None


def _is_trainers(bases: Iterable[type]) -> bool:
    return any(base.__name__.endswith(("Trainer", "Callback", "Logger")) for base in bases)


def _values(node: Node) -> dict[Key, Any]:
    try:
        return node.values()
    except Exception:  # A library's object may have come to hold what it cannot pickle.
        return {WHOLE: threading.Lock()}  # Nor can one pickle this.


def _is_setting(closed: Any, name: str, value: Any) -> bool:
    """Or what the user keeps on an optimizer or on a trainer's `state`, beside their own."""
    if is_dataclass(closed) and type(closed).__name__ == "TrainerState":
        return name not in {*closed.__dataclass_fields__, "__class__"}
    is_users = isinstance(closed, torch.optim.Optimizer) and not is_library(type(closed).__module__)
    return type(value) in SCALARS and (is_users or name in _SETTINGS)


def _all_but(names: Set[str]) -> nodes.Filter:
    return lambda name, _: name not in names


@cache
def _modules_names(kind: type) -> Set[str]:
    """With what Lightning gives to every module."""
    bases = [it for it in kind.__mro__ if it.__name__ == "LightningModule"]
    return _MODULES_OWN | {name for it in bases for name in vars(it())} - {*vars(torch.nn.Module())}


@cache
def _names_set(*bases: type) -> Set[str]:
    """The attributes that those classes of a framework assign."""
    parts = (it for base in bases for it in ast.walk(ast.parse(inspect.getsource(base))))
    return {it.attr for it in parts if type(it) is ast.Attribute and type(it.ctx) is ast.Store}
