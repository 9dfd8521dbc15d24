"""The variables of the user's own modules, in a form that another process can compare and load."""

import copyreg
import enum
import hashlib
import io
import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import FunctionType, ModuleType, NoneType, SimpleNamespace
from typing import Any, NamedTuple

import cloudpickle

from atune.host.provenance import module_file
from atune.runners.fingerprints import is_library

# More than this is data, which each process loads for itself.
_MOST_BYTES, _MOST_SAMPLES = 2**20, 32
_OF_A_STUDY = ("atune.study", "atune.reading", "atune.runners.trial")
_IMMUTABLE = (NoneType, int, float, str, bytes, tuple, enum.Enum, type, FunctionType, ModuleType)


class Absent(enum.Enum):
    """The value of a variable, an attribute or a key that is not there."""

    ABSENT = 0


ABSENT = Absent.ABSENT


class Place(NamedTuple):
    """`kind` is the name of a class in the module, or empty for the module itself."""

    module: str
    kind: str
    name: str

    def __str__(self) -> str:
        return ".".join(filter(None, self))

    @property
    def is_private(self) -> bool:
        return self.name.startswith("_")

    def bind(self, value: Any) -> None:
        module = sys.modules[self.module]
        setattr(getattr(module, self.kind) if self.kind else module, self.name, value)


class Copy(NamedTuple):
    """`pickled` is empty for a value that is large or cannot be copied."""

    digest: bytes
    pickled: bytes
    # The same for all the names of one object.
    identity: int
    # No copy would do for a file, a study, or weights that an optimizer knows by identity.
    has_ties: bool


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
    for name, value in [*vars(sys.modules[module]).items()]:
        is_submodule = value is sys.modules.get(f"{module}.{name}", ABSENT)
        if not (name.startswith("__") or is_submodule or _is_defined(value, module, name)):
            yield Place(module, "", name), value
        elif issubclass(type(value), type) and _is_defined(value, module, name):
            for attribute, it in [*vars(value).items()]:
                is_descriptor = hasattr(type(it), "__get__") and type(it) is not FunctionType
                is_code = is_descriptor or _is_defined(it, module, f"{name}.{attribute}")
                if not (attribute.startswith("_") or is_code):
                    yield Place(module, name, attribute), it


def _is_defined(value: Any, module: str, name: str) -> bool:
    is_code = issubclass(type(value), type | FunctionType)
    return is_code and (value.__module__, value.__qualname__) == (module, name)


def copies(modules: list[str]) -> dict[Place, Copy]:
    found = [variable for module in modules for variable in variables(module)]
    made = {key: copy_of(value) for key, value in {id(it): it for _, it in found}.items()}
    return {place: made[id(value)] for place, value in found}


def copy_of(value: Any) -> Copy:
    digester, pickled = _Digester(value), b""
    if not (digester.is_large or digester.has_ties):
        with suppress(Exception):
            pickled = cloudpickle.dumps(value)
    pickled = pickled if len(pickled) <= _MOST_BYTES else b""
    return Copy(digester.hash.digest(), pickled, id(value), digester.has_ties)


def digest_of(value: Any) -> bytes:
    return _Digester(value).hash.digest()


def is_mutable(value: Any) -> bool:
    return not issubclass(type(value), _IMMUTABLE)


class _Digester(pickle.Pickler):
    """It reads the first megabyte of a value, and a sample of each large array."""

    def __init__(self, value: Any) -> None:
        super().__init__(SimpleNamespace(write=self._write), pickle.HIGHEST_PROTOCOL)
        self.hash, self._size = hashlib.sha256(), 0
        self.is_large = self.has_ties = False
        with suppress(Exception):
            self.dump(value)

    def _write(self, data: Any) -> None:
        self.hash.update(data := bytes(data))
        self._count(len(data))

    def _count(self, size: int) -> None:
        self._size += size
        if self._size > _MOST_BYTES:
            self.is_large = True
            raise OverflowError

    def reducer_override(self, value: Any) -> Any:
        kind, torch = type(value), sys.modules.get("torch")
        if value is _named:
            return NotImplemented
        # Code is known by its name, since a function's pickle may hold the globals that it reads.
        if issubclass(kind, type):
            return _named, (value.__module__, value.__qualname__)
        if kind is FunctionType:
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            line = value.__code__.co_firstlineno
            return _named, (value.__module__, value.__qualname__, line), [value.__defaults__, cells]
        if kind is ModuleType:
            return _named, (value.__name__,)
        is_tensor = torch and issubclass(kind, torch.Tensor)
        is_tied = issubclass(kind, io.IOBase) or kind.__module__.startswith(_OF_A_STUDY)
        if is_tied or (is_tensor and (value.requires_grad or not value.is_cpu)):
            self.has_ties = True
            return _named, (kind,)
        if hasattr(kind, "nbytes") and value.nbytes > _MOST_BYTES:
            self.is_large = True
            self.hash.update(repr(value).encode())  # It shows the first rows and the last.
            self._count(_MOST_BYTES // _MOST_SAMPLES)
            return _named, (kind,)
        if is_tensor:  # Its pickle holds its address.
            return _named, (str(value.dtype), value.tolist())
        try:
            reduce = copyreg.dispatch_table.get(kind)
            return reduce(value) if reduce else value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        except Exception:  # As of a lock. What lies beside it still counts.
            return _named, (kind,)


def _named(*parts: Any) -> None:
    """Stands in a digest's pickle, which is never loaded."""
