"""The objects that a training begins with, each under a path by which another run finds its own."""

import threading
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from enum import IntEnum
from functools import partial
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from atune.integrations.state import nodes
from atune.integrations.state.kinds import MODULES_TABLES, Kinds, settings_of
from atune.integrations.state.nodes import WHOLE, Key, Node
from atune.integrations.state.pickles import Names, Path, is_immutable, storage_of
from atune.integrations.torch_state import torch

# An object's path, and a key in it.
Place = tuple[Path, Key]

_DATA = torch.utils.data
_DATA_KINDS = (_DATA.Dataset, _DATA.Sampler, _DATA.DataLoader)
# They are in the paths, but users do not write them.
_UNSPOKEN = {*MODULES_TABLES, "__class__", "__bases__", "__reduce__", "__dict__", "'"}


class Role(IntEnum):
    OWN = 0
    # Of a module that the framework does not save. It may begin at random.
    WEIGHT = 1
    DATA = 2
    # It is reached through a global, a closure or a class, so trials may share it.
    OUTER = 3


# What has these roles may be as large as the data.
SAMPLED = (Role.DATA, Role.OUTER)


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
        """With the objects that are new. If it `is_late`, they are passed over from now on."""
        weights = {*map(storage_of, roots.weights), *map(id, roots.weights)} - {0}
        self._kinds = Kinds(roots.packages, weights, self.names.can_pickle)
        for name, it in roots.closed.items():
            if not is_immutable(it):
                self._close((name,), it)
        waiting: dict[Role, deque[tuple[Path, Any, Key]]] = {role: deque() for role in Role}
        for role, named in ((Role.OWN, roots.own), (Role.DATA, roots.data)):
            waiting[role] += [((name,), it, WHOLE) for name, it in named.items()]
        seen = {*self._late}
        # What the training holds itself gets its path first, since that is the same in every run.
        while roles := [role for role, queue in waiting.items() if queue]:
            path, target, key = waiting[role := roles[0]].popleft()
            if is_immutable(target) or id(target) in seen:
                continue
            if (parts := _immutable_parts(target)) is None:
                seen.add(id(target))
                if is_late and id(target) not in self.names.paths:
                    self._late[id(target)] = target
                    continue
                path = self.names.paths.get(id(target)) or self._add_new(path, target, key, role)
                role, parts = self.roles[path], _parts(self.nodes[path])
            waiting[role] += [((*path, *_segments(key)), it, key) for key, it in parts]

    def values(self, only: Collection[Path] | None = None) -> Iterator[tuple[Place, Any]]:
        for path, node in self.nodes.items():
            for key, value in _values(node).items() if only is None or path in only else ():
                if not (self._ignored and self.is_ignored((path, key))):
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
            self._add(path, settings_of(target), Role.OWN)
            self.closed.add(path)

    def _add_new(self, path: Path, target: Any, key: Key, role: Role) -> Path:
        while path in self.nodes:  # A start hook has put it in the place of another.
            path = (*path, "'")
        if issubclass(type(target), _DATA_KINDS):
            role = Role.DATA
        elif is_code(target):
            role = Role.OUTER
        elif role is Role.OWN and type(target) is torch.nn.Parameter:
            role = Role.WEIGHT
        node = Node(target)
        if not self.is_ignored((path, WHOLE)):
            with suppress(Exception):  # A proxy or a mock may answer anything with an error.
                node = self._kinds.node(target, key, role in SAMPLED, is_root=len(path) == 1)
        self._add(path, node, role)
        return path

    def _add(self, path: Path, node: Node, role: Role) -> None:
        self.nodes[path], self.roles[path] = node, role
        self.names.add(path, node.target)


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


def _segments(key: Key) -> Path:
    return (key,) if isinstance(key, str) else (*map(str, key),)


def is_code(value: Any) -> bool:
    return issubclass(type(value), FunctionType | CellType | type | ModuleType)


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


def _parts(node: Node) -> list[tuple[Key, Any]]:
    with suppress(Exception):
        return [*node.parts()]
    return []


def _values(node: Node) -> dict[Key, Any]:
    try:
        return node.values()
    except Exception:  # A library's object may have come to hold what it cannot pickle.
        return {WHOLE: threading.Lock()}  # Nor can one pickle this.
