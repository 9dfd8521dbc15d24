"""Pickles and outlines of values, in which each object that a run begins with is only its path."""

import io
import marshal
import mmap
import pickle
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from datetime import date, datetime, timedelta
from enum import Enum
from hashlib import sha256
from importlib import import_module
from pathlib import PurePath
from types import CellType, CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from atune.integrations.state.nodes import MOST_MEMBERS, Absent, Cells, is_array
from atune.integrations.torch_state import checksum, is_plain, packed, torch, unpacked

Path = tuple[str, ...]

SCALARS = (bool, int, float, str, type(None))
_NUMPYS = (np.integer, np.floating)
_IMMUTABLE = (*SCALARS, complex, bytes, range, Enum, PurePath, date, timedelta, np.generic)
# What a quick look reads of one array or list in the data, or in a global.
_MOST_BYTES = 2**22
# A larger tensor or buffer that does not own its memory may be a mapped file.
_MOST_BORROWED = 2**30
# Of a list, at one time. A pickler remembers each object that it has read.
_MOST_AT_ONCE = 2**10
_MOST_OF_A_BASE = 2**16
# An object such as an array takes as long to read as this many bytes.
_BYTES_OF_AN_OBJECT = 2**10
# How many times longer a byte takes to pickle than to sum.
_PICKLING = 4
# The members by which a list's size is estimated.
_PROBES = 8


class Digest(NamedTuple):
    """The outline of anything but a scalar or a short list of them."""

    # None if pickle refuses it.
    text: str | None
    # Of a list.
    length: int = 0
    # The objects that it refers to.
    paths: frozenset[Path] = frozenset()
    # Whether only a sample was read.
    is_partial: bool = False


def is_immutable(value: Any) -> bool:
    """By its type, since a proxy's `__class__` may raise."""
    return issubclass(type(value), _IMMUTABLE)


class Names:
    def __init__(self) -> None:
        self.paths: dict[int, Path] = {}
        self.objects: dict[Path, Any] = {}
        # Their outlines, by id. Most of a model's values are references.
        self._references: dict[int, Digest] = {}
        self.storages: dict[int, Path] = {}
        # The ids of tensors that an optimizer holds, for which a copy would not do.
        self.learning: set[int] = set()

    def add(self, path: Path, target: Any) -> None:
        self.paths[id(target)], self.objects[path] = path, target
        self._references[id(target)] = Digest("", paths=frozenset([path]))

    def refresh(self, learning: Iterable[Any]) -> None:
        """A tensor keeps its identity when its storage is replaced."""
        self.learning = {*map(id, learning)}
        tensors = ((k, it) for k, it in self.objects.items() if type(it) in _TENSORS)
        self.storages = {storage_of(it): path for path, it in reversed([*tensors])}
        self.storages.pop(0, None)

    def can_pickle(self, value: Any) -> bool:
        return self._digest(value, is_sampled=True).text is not None

    def outline(self, value: Any, is_sampled: bool) -> Any:
        """Equal for equal values, in any process."""
        if reference := self._references.get(id(value)):
            return reference
        if issubclass(type(value), _NUMPYS) and value.dtype.kind != "m":
            value = value.item()
        if type(value) in SCALARS or type(value) is datetime:
            return value if value == value else "nan"
        is_short = type(value) is list and len(value) <= MOST_MEMBERS
        if is_short and all(type(it) in SCALARS for it in value):
            return [self.outline(it, False) for it in value]
        return self._digest(value, is_sampled)

    def dumped(self, value: Any) -> Any:
        (pickler := _Saver(self, file := io.BytesIO())).dump(value)
        return packed((file.getvalue(), pickler.storages))

    def loaded(self, dumped: Any) -> Any:
        data, storages = unpacked(dumped)
        # What torch loads cannot be resized.
        return _Loader(data, self.objects, [it.clone() for it in storages]).load()

    def _digest(self, value: Any, is_sampled: bool) -> Digest:
        length, sha = len(value) if type(value) is list else 0, sha256()
        kind = _Digester if length > MOST_MEMBERS else _ExactDigester
        digester = kind(self, sha.update, is_sampled)
        try:
            if is_sampled and length > 2 * _PROBES and (stride := self._stride(value, kind)) > 1:
                value, digester.is_partial = value[::stride], True
            for start in range(0, len(value) if length else 1, _MOST_AT_ONCE):
                digester.dump(value[start : start + _MOST_AT_ONCE] if length else value)
                digester.clear_memo()
        except Exception:  # An object's own `__reduce__` may raise anything.
            return Digest(None, length)
        return Digest(sha.hexdigest(), length, frozenset(digester.paths), digester.is_partial)

    def _stride(self, members: list[Any], kind: type["_Digester"]) -> int:
        """That of an even sample which takes about as long to read as `_MOST_BYTES`."""
        text = bytearray()
        probe = kind(self, text.extend, is_sampled=True)
        probe.dump(members[:: len(members) // _PROBES])
        cost = (_PICKLING * len(text) + probe.cost) * len(members) // _PROBES
        return cost // _MOST_BYTES + 1


_TENSORS = (torch.Tensor, torch.nn.Parameter)


def storage_of(tensor: Any) -> int:
    return int(tensor.untyped_storage().data_ptr()) if is_plain(tensor) else 0


class _Pickler(pickle.Pickler):
    """It also takes closures, weak references, and tensors that are part of a graph."""

    def __init__(self, names: Names, file: Any, **options: Any) -> None:
        super().__init__(file, protocol=5, **options)
        self.names = names

    def reducer_override(self, it: Any) -> Any:
        kind = type(it)
        if kind is FunctionType and "<" in it.__qualname__:
            module = it.__globals__.get("__name__")
            if getattr(sys.modules.get(module), "__dict__", None) is not it.__globals__:
                raise pickle.PicklingError(it)
            parts = it.__code__, module, it.__defaults__, it.__closure__, it.__kwdefaults__
            return _function, parts, vars(it) or None
        if kind is CellType:
            return _cell, (), (it.cell_contents,), None, None, _fill
        if kind is MethodType:
            return _method, (it.__func__, it.__self__)
        if kind is weakref.ref:
            return _weak, (it(),)
        if kind is Cells and type(it.array) is np.ndarray:
            return self.array(it.array.view(), is_cells=True)
        if kind is np.ndarray:
            return self.array(it, is_cells=False)
        if isinstance(it, torch.Tensor) or kind is Cells:
            if id(it) in self.names.learning:
                raise pickle.PicklingError(it)
            return self.tensor(it)
        if (bars := sys.modules.get("tqdm")) and isinstance(it, bars.std.tqdm):
            return _hidden_bar, ()
        return self.code(it) if kind is CodeType else NotImplemented

    def code(self, it: CodeType) -> Any:
        return _code, (sys.implementation.cache_tag, marshal.dumps(it))

    def array(self, it: Any, is_cells: bool) -> Any:
        raise NotImplementedError

    def tensor(self, it: Any) -> Any:
        raise NotImplementedError


class _Saver(_Pickler):
    def __init__(self, names: Names, file: Any) -> None:
        super().__init__(names, file)
        self.storages: list[Any] = []
        self._numbers: dict[int, int] = {}

    def persistent_id(self, it: Any) -> Any:
        if type(it) is int:  # A table may be keyed by the `id` of each weight.
            return [self.names.paths[it]] if it in self.names.paths else None
        return it.number if type(it) is _Stored else self.names.paths.get(id(it))

    def array(self, it: Any, is_cells: bool) -> Any:
        """A view stays one, unless that would add a large array which may be passing."""
        base: Any = None if is_cells or it.dtype.hasobject else it.base
        is_whole = type(base) is np.ndarray and base.flags.c_contiguous and base.size
        if is_whole and (id(base) in self.names.paths or base.nbytes <= _MOST_OF_A_BASE):
            offset = it.ctypes.data - base.ctypes.data
            return np.ndarray, (it.shape, it.dtype, base, offset, it.strides)
        return it.__reduce_ex__(5)

    def tensor(self, it: Any) -> Any:
        """Views stay views, but for a slice of something new, such as a batch."""
        if type(it) is Cells:
            return _same, (self._stored(it.array.detach()),)
        if not is_plain(it):
            return NotImplemented if it.is_leaf else (_same, (it.detach(),))
        data = it.detach()
        if path := self.names.storages.get(storage := storage_of(it)):
            base = self.names.objects[path]
        elif storage and data.nbytes == data.untyped_storage().nbytes():
            if storage not in self._numbers:
                self._numbers[storage] = self._stored(data, is_whole=True).number
            base = _Stored(self._numbers[storage])
        else:
            base = self._stored(data := data.clone())
        layout = data.dtype, data.storage_offset(), (*data.shape,), data.stride()
        return _view, (base, *layout, type(it), it.requires_grad and it.is_leaf)

    def _stored(self, tensor: Any, is_whole: bool = False) -> "_Stored":
        is_whole |= tensor.nbytes == tensor.untyped_storage().nbytes()
        self.storages.append(tensor if is_whole else tensor.clone())
        return _Stored(len(self.storages) - 1)


class _Loader(pickle.Unpickler):
    def __init__(self, data: bytes, objects: dict[Path, Any], storages: list[Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._objects, self._storages = objects, storages

    def persistent_load(self, key: Any) -> Any:
        if type(key) is list:
            return id(self._objects.get(key[0]))
        return self._storages[key] if type(key) is int else self._objects.get(key, Absent)


class _Stored(NamedTuple):
    number: int


class _Digester(_Pickler):
    """For long lists. Pickle does not call it for built-in types, so it is quick."""

    def __init__(self, names: Names, write: Callable[[Any], None], is_sampled: bool) -> None:
        def read(buffer: pickle.PickleBuffer) -> None:
            data = np.frombuffer(buffer.raw(), np.uint8)
            may_be_mapped = len(data) > _MOST_BORROWED and not data.flags.writeable
            if may_be_mapped or (is_sampled and len(data) > _MOST_BYTES):
                data, me.is_partial = data[:_MOST_BYTES], True
            write(checksum(data).to_bytes(4))

        me = weakref.proxy(self)  # A cycle would keep the model alive after its trial.
        super().__init__(names, SimpleNamespace(write=write), buffer_callback=read)
        self._is_sampled, self.cost, self.is_partial = is_sampled, 0, False
        self.paths: set[Path] = set()

    def reducer_override(self, it: Any) -> Any:
        self.cost += _BYTES_OF_AN_OBJECT
        if path := self._path(it):
            return _same, (path,)
        return super().reducer_override(it)

    def array(self, it: Any, is_cells: bool) -> Any:
        if it.nbytes > _MOST_BYTES and not it.flags.writeable and _is_mapped(it):
            return _same, (it.shape,)  # Even a sample may read each of the file's pages.
        sample = self._sample(it, _is_mapped)
        return _same, (it.shape, sample.tolist() if it.dtype.hasobject else _checksum(sample))

    def code(self, it: CodeType) -> Any:
        return _same, (it.co_qualname, it.co_code)

    def tensor(self, it: Any) -> Any:
        if type(it) is not Cells and (path := self.names.storages.get(storage_of(it))):
            self.paths.add(path)
            return _same, (path, it.storage_offset(), (*it.shape,))
        if not is_array(it := it.array if type(it) is Cells else it):
            return NotImplemented if it.is_leaf else (_same, (it.detach(),))
        sample = self._sample(it, _may_be_mapped)
        edits = 0 if sample is it or self._is_sampled or it.is_inference() else it._version
        return _same, ((*it.shape,), _checksum(sample), edits)

    def _path(self, it: Any) -> Path | None:
        if path := self.names.paths.get(it if type(it) is int else id(it)):
            self.paths.add(path)
        return path

    def _sample(self, array: Any, is_file: Callable[[Any], bool]) -> Any:
        self.cost += (size := array.nbytes)
        if size <= _MOST_BYTES or not (self._is_sampled or is_file(array)):
            return array
        self.is_partial = True
        return array[:: size // _MOST_BYTES + 1]


class _ExactDigester(_Digester):
    def persistent_id(self, it: Any) -> Any:
        if (path := self._path(it)) or type(it) not in (list, dict) or len(it) <= MOST_MEMBERS:
            return path
        inner = self.names._digest([*it.items()] if type(it) is dict else it, self._is_sampled)
        if inner.text is None:
            raise pickle.PicklingError
        self.paths |= inner.paths
        self.is_partial |= inner.is_partial
        return inner.text


def _checksum(array: Any) -> Any:
    """A large view is read in its base, since a copy of overlapping windows is far larger."""
    if array.nbytes > _MOST_BYTES and (view := _in_base(array)):
        base, place = view
        if base.nbytes <= 2 * array.nbytes:
            return checksum(base), place
    return checksum(array)


def _in_base(view: Any) -> tuple[Any, tuple[int, ...]] | None:
    """Its base, with its offset and strides there. None if it is in one piece itself."""
    if isinstance(view, np.ndarray):
        base = [it for it in _bases(view) if isinstance(it, np.ndarray)][-1]
        if view.flags.forc or not base.flags.forc or base.dtype.hasobject:
            return None
        return base, (view.ctypes.data - base.ctypes.data, *view.strides)
    if view.is_contiguous():
        return None
    base = view.new_empty(0).set_(view.untyped_storage())
    return base, (view.storage_offset(), *view.stride())


def _bases(array: Any) -> Iterator[Any]:
    while array is not None:
        yield array
        array = array.obj if isinstance(array, memoryview) else getattr(array, "base", None)


def _is_mapped(array: Any) -> bool:
    """From a file, which keeps its own edits and may be far larger than the memory."""
    return any(isinstance(it, mmap.mmap) for it in _bases(array))


def _may_be_mapped(tensor: Any) -> bool:
    return bool(tensor.nbytes > _MOST_BORROWED and not tensor.untyped_storage().resizable())


def _same(value: Any) -> Any:
    return value


def _view(base: Any, dtype: Any, *more: Any) -> Any:
    *layout, kind, learns = more
    if base is Absent:
        return Absent
    view = torch.empty(0, dtype=dtype, device=base.device).set_(base.untyped_storage(), *layout)
    return view.requires_grad_(learns) if kind is torch.Tensor else kind(view, learns)


def _code(python: str, data: bytes) -> Any:
    if python != sys.implementation.cache_tag:
        raise pickle.UnpicklingError(f"it has a function from {python}")
    return marshal.loads(data)


def _function(code: CodeType, module: str, defaults: Any, cells: Any, keywords: Any) -> Any:
    function = FunctionType(code, vars(sys.modules[module]), None, defaults, cells)
    function.__kwdefaults__ = keywords
    return function


def _method(function: Any, owner: Any) -> Any:
    return MethodType(function, owner) if callable(function) else Absent


def _weak(target: Any) -> Any:
    return weakref.ref({*()} if target is None else target)  # The set dies at once.


def _cell() -> CellType:
    return CellType()


def _fill(cell: CellType, contents: tuple[Any]) -> None:
    (cell.cell_contents,) = contents


def _hidden_bar() -> Any:
    return import_module("tqdm").tqdm(disable=True)
