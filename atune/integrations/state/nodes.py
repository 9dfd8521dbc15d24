"""One object as a table of values, which can be read and written in place."""

import inspect
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing.managers import DictProxy
from types import CellType, CodeType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from atune.integrations.torch_state import is_plain, torch
from atune.runners.fingerprints import is_library

# An attribute's name, a dict's key in a tuple of one, or `WHOLE`.
Key = str | tuple[Any, ...]
WHOLE: Key = ()
# Of a dict's keys. It is written after them.
ORDER: Key = "__order__"
# Of an attribute's name and value.
Filter = Callable[[str, Any], bool]
# A longer container may be a whole data set, so it is one value.
MOST_MEMBERS = 256
_LEAST_ID = 2**32
_CONTAINERS = (OrderedDict, dict, list, deque, set)


class Absent:
    """Stands for a value that an object does not have. A class, so that a pickle keeps it."""


class Node:
    """Nothing inside it is read, as for a file or an object that the framework saves."""

    def __init__(self, target: Any) -> None:
        self.target = target

    def values(self) -> dict[Key, Any]:
        return {}

    def parts(self) -> Iterator[tuple[Key, Any]]:
        """The objects that it holds."""
        return iter(self.values().items())

    def can_put(self, key: Key) -> bool:
        return type(self).put is not Node.put

    def put(self, key: Key, value: Any) -> None:
        raise NotImplementedError


class Attributes(Node):
    def __init__(self, target: Any, is_kept: Filter | None = None) -> None:
        super().__init__(target)
        self._is_kept = is_kept
        self._slots = _slots_of(type(target))

    def values(self) -> dict[Key, Any]:
        found = {"__class__": type(self.target), **getattr(self.target, "__dict__", {})}
        for name, slot in self._slots.items():
            with suppress(AttributeError):
                found[name] = slot.__get__(self.target)
        is_kept = self._is_kept
        return {name: it for name, it in found.items() if not is_kept or is_kept(name, it)}

    def put(self, key: Any, value: Any) -> None:
        """Past the class's own `__setattr__`, whose work is in the other values."""
        if key != "__class__" and key not in self._slots:
            _put(vars(self.target), key, value)
        elif value is not Absent:
            object.__setattr__(self.target, key, value)
        elif hasattr(self.target, key):
            object.__delattr__(self.target, key)


class Container(Attributes):
    """A list, deque, set or dict. A dict has a value for each key that every run shares.

    One that `is_whole` is a single value, and its members have no paths.
    """

    def __init__(self, target: Any, is_whole: bool) -> None:
        super().__init__(target)
        self._kind: Any = next(it for it in _CONTAINERS if isinstance(target, it))
        self._has_keys = isinstance(target, dict) and not is_whole
        # Or a start hook may have filled it.
        self._most_parts = -1 if is_whole else max(len(target), MOST_MEMBERS)

    def values(self) -> dict[Key, Any]:
        is_builtin = type(self.target) in (self._kind, defaultdict, Counter)
        own, members = {} if is_builtin else super().values(), self._members()
        if not self._has_keys:
            return own | {WHOLE: members}
        named = {key: it for key, it in members if _is_name(key)}
        others = [(key, it) for key, it in members if not _is_name(key)]
        return own | {(key,): it for key, it in named.items()} | {ORDER: [*named], WHOLE: others}

    def parts(self) -> Iterator[tuple[Key, Any]]:
        is_short = len(self.target) <= self._most_parts
        for key, value in self.values().items():
            if key == ORDER:
                continue
            if isinstance(key, str) or (key and is_short):
                yield key, value
            elif is_short:
                yield from (((place,), it) for place, it in enumerate(value))

    def put(self, key: Any, value: Any) -> None:
        if key == ORDER:
            for name in (it for it in value if it in self.target):
                self._kind.__setitem__(self.target, name, self._kind.pop(self.target, name))
        elif isinstance(key, str):
            super().put(key, value)
        elif key and value is Absent:
            self._kind.pop(self.target, key[0], None)
        elif key:
            self._kind.__setitem__(self.target, key[0], value)
        else:
            named = [it for it in self._members() if _is_name(it[0])] if self._has_keys else []
            self._kind.clear(self.target)
            (getattr(self._kind, "extend", None) or self._kind.update)(self.target, named + value)

    def _members(self) -> list[Any]:
        """At once, since a thread may be adding to it. A set's order differs between processes."""
        if isinstance(self.target, dict):
            return [*self._kind.items(self.target)]
        members = [*self._kind.__iter__(self.target)]
        return sorted(members, key=repr) if self._kind is set else members


class Hooks(Node):
    """One of a module's tables of hooks. Each process numbers them otherwise."""

    def __init__(self, target: Any) -> None:
        super().__init__(target)
        self._keys: dict[int, str] = {}

    def parts(self) -> Iterator[tuple[Key, Any]]:
        for number in self.target:
            self._keys.setdefault(number, f"hook {len(self._keys)}")
        return super().parts()

    def values(self) -> dict[Key, Any]:
        if not self.target:  # Each layer has a dozen, which are mostly empty.
            return {}
        return {(self._keys.get(number, number),): it for number, it in self.target.items()}

    def put(self, key: Any, value: Any) -> None:
        if key[0] in self._keys:
            raise ValueError("this run has given the hook's number to another")
        numbers = {name: number for number, name in self._keys.items()}
        _put(self.target, numbers.get(key[0], key[0]), value)


class Array(Node):
    """With `has_cells` false it is a weight, whose values the framework saves."""

    def __init__(self, target: Any, has_cells: bool = True) -> None:
        super().__init__(target)
        self._has_cells = has_cells

    def values(self) -> dict[Key, Any]:
        if isinstance(it := self.target, np.ndarray):
            return {WHOLE: Cells(it)}
        names = ("requires_grad",) * self._has_cells + ("_backward_hooks",)
        found: dict[Key, Any] = {name: getattr(it, name) for name in names if it.is_leaf}
        found.update(vars(it))
        return found | ({WHOLE: Cells(it)} if self._has_cells else {})

    def parts(self) -> Iterator[tuple[Key, Any]]:
        return ((key, it) for key, it in self.values().items() if key != WHOLE)

    def put(self, key: Any, value: Any) -> None:
        if value is Absent:
            vars(self.target).pop(key, None)
        elif key != WHOLE:
            setattr(self.target, key, value)
        elif isinstance(self.target, np.ndarray):
            self.target[...] = value
        elif (self.target.shape, self.target.dtype) != (value.shape, value.dtype):
            self.target.data = value.to(self.target.device)
        else:
            with torch.inference_mode():  # A validation may have made it.
                self.target.copy_(value)


class Cells:
    """An array's values, where the array itself would be pickled as a reference."""

    def __init__(self, array: Any) -> None:
        self.array = array


class SharedNumber(Node):
    """A `Value` of `multiprocessing`, by which a loader's workers count together."""

    def values(self) -> dict[Key, Any]:
        return {"value": self.target.value}

    def put(self, key: Key, value: Any) -> None:
        self.target.value = value


class Members(Node):
    """A container that keeps its members out of sight: a weak one, or a manager's."""

    def __init__(self, target: Any) -> None:
        super().__init__(target)
        self._first_keys = [*target.keys()] if type(target) is DictProxy else None

    def values(self) -> dict[Key, Any]:
        it = self.target
        if hasattr(it, "items"):
            return {WHOLE: [*it.items()]}
        return {WHOLE: sorted(it, key=repr) if hasattr(it, "add") else [*it[:]]}

    def put(self, key: Key, value: Any) -> None:
        if self._first_keys is not None:  # A loader's workers may be using what they have added.
            for name in {*self._first_keys} - {name for name, _ in value}:
                self.target.pop(name, None)
            self.target.update(value)
        elif hasattr(self.target, "update"):
            self.target.clear()
            self.target.update(value)
        else:
            self.target[:] = value


class Scripted(Attributes):
    """TorchScript keeps a module's plain attributes in its compiled part."""

    def __init__(self, target: Any, is_kept: Filter) -> None:
        super().__init__(target, is_kept)
        names = target._concrete_type.get_attributes().keys()
        saved = [*target._parameters.items(), *target._buffers.items()]
        self._compiled = sorted(names - {"training", *(name for name, _ in saved)})

    def values(self) -> dict[Key, Any]:
        return super().values() | {(name,): self.target._c.getattr(name) for name in self._compiled}

    def parts(self) -> Iterator[tuple[Key, Any]]:
        """A list or a dict that it gives out is a copy."""
        parts = super().parts()
        return ((k, it) for k, it in parts if isinstance(k, str) or not isinstance(it, list | dict))

    def put(self, key: Any, value: Any) -> None:
        if isinstance(key, str):
            super().put(key, value)
        else:
            self.target._c.setattr(key[0], value)


class Reduced(Node):
    """A library's object that has its own way to give and take its state."""

    def values(self) -> dict[Key, Any]:
        reduced = [*self.target.__reduce_ex__(4), None]
        return {"__reduce__": reduced[1], WHOLE: reduced[2]}

    def parts(self) -> Iterator[tuple[Key, Any]]:
        """One of numpy's generators keeps its state in its argument."""
        arguments = enumerate(self.values()["__reduce__"])
        return (((at,), it) for at, it in arguments if hasattr(it, "__setstate__"))

    def can_put(self, key: Key) -> bool:
        return key == WHOLE and hasattr(self.target, "__setstate__")

    def put(self, key: Key, value: Any) -> None:
        self.target.__setstate__(value)


class Position(Node):
    """An iterator that pickle refuses. One can see that it has moved, but not move it."""

    def values(self) -> dict[Key, Any]:
        if not inspect.isgenerator(it := self.target):
            found = getattr(it, "__dict__", {})
            return {name: value for name, value in found.items() if type(value) in (int, float)}
        place = it.gi_suspended, it.gi_yieldfrom
        return dict([(WHOLE, place), *inspect.getgeneratorlocals(it).items()])


class Variable(Node):
    """Of a closure."""

    target: CellType

    def values(self) -> dict[Key, Any]:
        with suppress(ValueError):  # It is still empty.
            return {WHOLE: self.target.cell_contents}
        return {}

    def put(self, key: Key, value: Any) -> None:
        if value is Absent:
            del self.target.cell_contents
        else:
            self.target.cell_contents = value


class Function(Node):
    """Its values are the globals that it names, unless it is a library's."""

    def __init__(self, target: FunctionType) -> None:
        super().__init__(target)
        self._is_own = not is_library(target.__globals__.get("__name__", "__main__"))
        self._names = sorted({*_names_in(target.__code__)}) if self._is_own else []

    def values(self) -> dict[Key, Any]:
        scope = self.target.__globals__
        return {name: scope[name] for name in self._names if name in scope}

    def parts(self) -> Iterator[tuple[Key, Any]]:
        yield from zip(self.target.__code__.co_freevars, self.target.__closure__ or (), strict=True)
        if self._is_own:
            yield "defaults", (self.target.__defaults__, self.target.__kwdefaults__)
            yield "__dict__", vars(self.target)
        yield from super().parts()

    def put(self, key: Any, value: Any) -> None:
        _put(self.target.__globals__, key, value)


class Namespace(Node):
    """A class or a module of the user's."""

    def values(self) -> dict[Key, Any]:
        return {k: it for k, it in [*vars(self.target).items()] if not k.startswith(("__", "_abc"))}

    def parts(self) -> Iterator[tuple[Key, Any]]:
        if isinstance(self.target, ModuleType):  # Its code would lead through the whole project.
            parts = super().parts()
            return ((k, it) for k, it in parts if not (callable(it) or inspect.ismodule(it)))
        methods = [(k, it) for k, it in vars(self.target).items() if inspect.isfunction(it)]
        return iter([*super().parts(), *methods, ("__bases__", self.target.__bases__)])

    def put(self, key: Any, value: Any) -> None:
        if value is not Absent:
            setattr(self.target, key, value)
        elif key in vars(self.target):
            delattr(self.target, key)


def leaves(value: Any, levels: int = 4) -> Iterator[Any]:
    """Of nested built-in containers, with the keys of dicts."""
    if not (levels and type(value) in (list, tuple, dict)):
        yield value
        return
    for member in [*value.items()] if type(value) is dict else value:
        yield from leaves(member, levels - (type(value) is not dict))


def is_array(value: Any) -> bool:
    return type(value) is np.ndarray or is_plain(value)


def _slots_of(kind: type) -> dict[str, Any]:
    members = (member for base in kind.__mro__[:-1] for member in vars(base).items())
    return {name: it for name, it in members if type(it) is MemberDescriptorType}


def _is_name(key: Any) -> bool:
    """Not an object, nor what may be its `id`."""
    return type(key) is str or (type(key) is int and key < _LEAST_ID)


def _put(table: Any, key: Any, value: Any) -> None:
    if value is Absent:
        table.pop(key, None)
    else:
        table[key] = value


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)
