"""The variables of the user's own modules, in a form that another process can compare and load."""

import copyreg
import enum
import hashlib
import inspect
import io
import mmap
import pickle
import sys
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from pathlib import PurePath
from types import FunctionType, ModuleType, NoneType, SimpleNamespace
from typing import Any, NamedTuple

import cloudpickle

from atune.host.provenance import members_of, module_file
from atune.runners.fingerprints import is_library

# More than this is data, which each process loads for itself unless the script has changed it.
_MOST_BYTES, _MOST_SAMPLES = 2**20, 32
# Reading more than this of one variable would delay the first trial too long.
_MOST_ARRAY_BYTES = 2**30
_OF_A_STUDY = ("atune.study", "atune.reading", "atune.runners.trial")
_CODE = (type, FunctionType, ModuleType)
_IMMUTABLE = (NoneType, int, float, str, bytes, tuple, PurePath, enum.Enum, *_CODE)


class Absent(enum.Enum):
    """The value of a variable, an attribute or a key that is not there."""

    ABSENT = 0


ABSENT = Absent.ABSENT


class Place(NamedTuple):
    """`classes` lead from the module to the one whose attribute it is, if it is no global."""

    module: str
    classes: tuple[str, ...]
    name: str

    def __str__(self) -> str:
        return ".".join((self.module, *self.classes, self.name))

    def get(self) -> Any:
        return vars(self._owner()).get(self.name, ABSENT)

    def bind(self, value: Any) -> None:
        setattr(self._owner(), self.name, value)

    def _owner(self) -> Any:
        return reduce(getattr, self.classes, sys.modules[self.module])


class Copy(NamedTuple):
    """`pickled` is empty for a value that is large or cannot be copied."""

    digest: bytes
    pickled: bytes
    # The same for all the names of one object.
    identity: int
    has_ties: bool
    has_script_code: bool
    # Whether any change to it would change the digest.
    is_read_whole: bool
    # Where libraries keep this very object, as after `from random import randint`.
    library_names: Sequence[tuple[str, str]] = ()

    def is_of_a_library(self, value: Any) -> bool:
        """Whether this process has `value` in the same place, so that it stands for the object."""
        held = (
            members_of(sys.modules.get(it)).get(name, ABSENT) for it, name in self.library_names
        )
        return value is not ABSENT and any(it is value for it in held)


def own_modules() -> list[str]:
    """Those that another process would import. It does not run the script again."""
    script = sys.modules["__main__"]
    return [
        name
        for name, module in [*sys.modules.items()]
        if (module_file(module) or "").endswith(".py") and module is not script
        if name.partition(".")[0] != "atune" and not is_library(name)
    ]


def variables(module: str) -> Iterator[tuple[Place, Any]]:
    """Its globals and its classes' public attributes, less the code that it defines there."""
    return _variables_in(sys.modules[module], module, ())


def _variables_in(owner: Any, module: str, classes: tuple[str, ...]) -> Iterator[tuple[Place, Any]]:
    for name, value in [*vars(owner).items()]:
        kind = type(value)
        if _is_defined(value, module, ".".join((*classes, name))):
            if issubclass(kind, type):
                yield from _variables_in(value, module, (*classes, name))
        elif classes:
            if not name.startswith("_") and (kind is FunctionType or not hasattr(kind, "__get__")):
                yield Place(module, classes, name), value
        elif not name.startswith("__") and value is not sys.modules.get(f"{module}.{name}", ABSENT):
            yield Place(module, classes, name), value


def _is_defined(value: Any, module: str, name: str) -> bool:
    is_code = issubclass(type(value), type | FunctionType)
    return is_code and (value.__module__, value.__qualname__) == (module, name)


def copies(modules: list[str]) -> dict[Place, Copy]:
    found = [variable for module in modules for variable in variables(module)]
    values = {id(value): value for _, value in found}
    names = library_names(key for key, value in values.items() if is_mutable(value))
    made = {k: copy_of(it)._replace(library_names=names.get(k, ())) for k, it in values.items()}
    return {place: made[id(value)] for place, value in found}


def library_names(ids: Iterable[int]) -> dict[int, list[tuple[str, str]]]:
    """For each of those objects that libraries have as a global, the modules and the names."""
    sought, names = set(ids), dict[int, list[tuple[str, str]]]()
    for library in filter(is_library, [*sys.modules]) if sought else ():
        for name, value in [*members_of(sys.modules.get(library)).items()]:
            if id(value) in sought:
                names.setdefault(id(value), []).append((library, name))
    return names


def copy_of(value: Any) -> Copy:
    digester, file, is_whole = _Digester(value), io.BytesIO(), False

    def write(data: Any) -> None:
        """A function's globals may be a whole data set, of which no copy is to be made."""
        if not file.closed and file.tell() + memoryview(data).nbytes <= _MOST_BYTES:
            file.write(data)
        else:
            file.close()

    if not (digester.is_large or digester.has_ties):
        with suppress(Exception):
            cloudpickle.dump(value, SimpleNamespace(write=write))
            is_whole = True
    pickled = file.getvalue() if is_whole and not file.closed else b""
    traits = digester.has_ties, digester.has_script_code and is_whole, digester.is_read_whole
    return Copy(digester.hash.digest(), pickled, id(value), *traits)


def parts_if_same(value: Any, copy: Copy) -> set[int] | None:
    """The ids of all that it holds, unless it differs from the copy."""
    digester = _Digester(value)
    return digester.parts if digester.hash.digest() == copy.digest else None


def digest_of(value: Any) -> bytes:
    return _Digester(value).hash.digest()


def is_mutable(value: Any) -> bool:
    return not issubclass(type(value), _IMMUTABLE)


def memory_of(array: Any) -> int:
    """The same for all the views of one array."""
    return int(array.untyped_storage().data_ptr()) if _is_tensor(array) else id(_base_of(array))


def _base_of(array: Any) -> Any:
    numpy = sys.modules.get("numpy")
    if numpy and issubclass(type(array), numpy.ndarray):
        while (base := getattr(array, "base", None)) is not None:
            array = base
    return array


def _size_of(value: Any) -> int:
    """Of an array, and 0 for all else."""
    return int(value.nbytes) if inspect.isdatadescriptor(getattr(type(value), "nbytes", 0)) else 0


def _is_tied(value: Any) -> bool:
    """No copy would do for a file, a study, or weights that an optimizer knows by identity."""
    kind = type(value)
    if _is_tensor(value):
        return bool(value.requires_grad or not value.is_cpu)
    return issubclass(kind, io.IOBase) or kind.__module__.startswith(_OF_A_STUDY)


def _is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return bool(torch and issubclass(type(value), torch.Tensor))


class _Digester(pickle.Pickler):
    """It reads a value's large arrays up to a limit, and the first megabyte of all else."""

    def __init__(self, value: Any) -> None:
        super().__init__(SimpleNamespace(write=self._write), pickle.HIGHEST_PROTOCOL)
        self.hash, self._size, self._array_bytes = hashlib.sha256(), 0, 0
        self.is_large = self.has_ties = self.has_script_code = False
        self.is_read_whole, self.parts = True, set[int]()
        try:
            self.dump(value)
        except Exception:
            self.is_read_whole = False
            self.parts.clear()  # Not all that was seen has reached the hash.

    def _write(self, data: Any) -> None:
        self.hash.update(data := bytes(data))
        self._count(len(data))

    def _count(self, size: int) -> None:
        self._size += size
        if self._size > _MOST_BYTES:
            self.is_large = True
            raise OverflowError

    def persistent_id(self, value: Any) -> str | None:
        """The order of a set differs between processes."""
        self.parts.add(id(value))
        if type(value) in (list, dict):  # A pickle gives no length, and its end may go unread.
            self.hash.update(len(value).to_bytes(8))
        if type(value) not in (set, frozenset):
            return None
        if len(value) > _MOST_BYTES // 8:
            self.is_large, self.is_read_whole = True, False
            return f"{len(value)} members"
        return " ".join(sorted(map(repr, value)))

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if value is _named:
            return NotImplemented
        # Code is known by its name, since a function's pickle may hold the globals that it reads.
        if issubclass(kind, type | FunctionType):
            self.has_script_code |= value.__module__ == "__main__"
        if issubclass(kind, type):
            return _named, (value.__module__, value.__qualname__)
        if kind is FunctionType:
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            line = value.__code__.co_firstlineno
            return _named, (value.__module__, value.__qualname__, line), [value.__defaults__, cells]
        if kind is ModuleType:
            return _named, (value.__name__,)
        if _is_tied(value):
            self.has_ties, self.is_read_whole = True, False
            return _named, (kind,)
        if (size := _size_of(value)) > _MOST_BYTES:
            self.is_large = True
            self._read_array(value, size)
            return _named, (kind,)
        if _is_tensor(value):  # Its pickle holds its address.
            return _named, (str(value.dtype), value.tolist())
        try:
            reducer = copyreg.dispatch_table.get(kind)
            return reducer(value) if reducer else value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        except Exception:  # As of a lock. What lies beside it still counts.
            return _named, (kind,)

    def _read_array(self, array: Any, size: int) -> None:
        base = _base_of(array)
        # A map of a file takes less memory than its size, and so do windows that overlap.
        is_in_memory = not (isinstance(base, mmap.mmap) or 0 < _size_of(base) < size)
        if is_in_memory and self._array_bytes + size <= _MOST_ARRAY_BYTES:
            self._array_bytes += size
            with suppress(Exception):
                self.hash.update(_digest_of_array(array))
                return
        self.hash.update(repr(array).encode())  # It shows the first rows and the last.
        self.is_read_whole = False
        self._count(_MOST_BYTES // _MOST_SAMPLES)


def _digest_of_array(array: Any) -> bytes:
    """Checksums tell a change that nobody has disguised, in a fraction of a hash's time."""
    sums = bytearray()

    def write(data: Any) -> None:
        sums.extend(zlib.crc32(pickle.PickleBuffer(data).raw()).to_bytes(4))

    pickler = pickle.Pickler(SimpleNamespace(write=write), pickle.HIGHEST_PROTOCOL)
    pickler.fast = True  # It need not remember each string of a column.
    pickler.dump(array.numpy() if _is_tensor(array) else array)
    return bytes(sums)


def _named(*parts: Any) -> None:
    """Stands in a digest's pickle, which is never loaded."""
