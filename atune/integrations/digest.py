"""A digest of data, estimators and scorers that is the same in every process."""

import dis
import hashlib
import inspect
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import find_spec, resolve_name
from itertools import accumulate, islice
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np
from joblib.hashing import NumpyHasher
from scipy import sparse

from atune.model.errors import UsageError
from atune.runners.fingerprints import DECORATED, is_installed, is_library, loaded_names

# These cannot be pickled, and hold no setting.
_OF_THREADS = (type(threading.Lock()), type(threading.RLock()), threading.local)
# The first rows of a column, which show whether it has paths.
_PROBES = 16


def digest(value: Any, what: str) -> str:
    try:
        return str(_Hasher().hash(value))[:16]
    except Exception as error:
        raise UsageError(
            f"the search's {what} cannot be pickled ({error}), so a journal could not tell it "
            "from another. Change that, or leave storage out"
        ) from error


def files_in(value: Any) -> Iterator[bytes]:
    """A digest of each file that an estimator's parameter or a table's column names."""
    for path in dict.fromkeys(_paths_in(value)):
        with open(path, "rb") as file:
            yield hashlib.file_digest(file, "sha256").digest()


def _paths_in(value: Any) -> Iterator[Any]:
    if isinstance(value, str | os.PathLike):
        yield from [value] if os.path.isfile(value) and os.access(value, os.R_OK) else ()
    elif hasattr(type(value), "get_params"):
        yield from _paths_in(value.get_params(deep=False))
    elif isinstance(value, dict) or _pandas_axes(value) == 2:
        for _, member in value.items():
            yield from _paths_in(member)
    elif _may_have_text(value):
        rows = np.asarray(value) if isinstance(value, np.matrix) else value
        # To ask the disk about each of a million texts would take long.
        is_read = len(rows) < _PROBES or any(any(_paths_in(it)) for it in islice(rows, _PROBES))
        for row in rows if is_read else ():
            yield from _paths_in(row)


def _may_have_text(rows: Any) -> bool:
    if isinstance(rows, np.ndarray) or _pandas_axes(rows):
        return bool(rows.ndim) and rows.dtype.kind in "OUT"
    return isinstance(rows, list | tuple)


def _pandas_axes(value: Any) -> int:
    return getattr(value, "ndim", 0) if hasattr(type(value), "iloc") else 0


class _Hasher(NumpyHasher):  # type: ignore[misc]
    """joblib's own knows code only by name, and counts what a table or a matrix has cached."""

    def __init__(self) -> None:
        super().__init__("sha256", coerce_mmap=True)
        self._seen: dict[Any, int] = {}

    def save(self, value: Any) -> None:
        super().save(self._content(value))

    def _content(self, value: Any) -> Any:
        pandas = sys.modules.get("pandas")
        if pandas and isinstance(value, pandas.DataFrame):
            return [column for _, column in value.items()]
        if pandas and isinstance(value, pandas.Series):
            return [value.name, repr(value.dtype), value.index.to_numpy(), value.to_numpy()]
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            return _tensor(value, torch)
        if sparse.issparse(value):
            rows = value.tocsr().sorted_indices()
            return [rows.shape, rows.data, rows.indices, rows.indptr]
        if isinstance(value, ModuleType):
            return value.__name__
        if unwrap := DECORATED.get(type(value)):
            return unwrap(value)
        if isinstance(value, CodeType):
            return [value.co_code, value.co_consts, value.co_names]
        if isinstance(value, MappingProxyType):
            return dict(value)
        if isinstance(value, _OF_THREADS):
            return None
        if isinstance(value, frozenset):  # Its order differs between processes.
            return set(value)
        if isinstance(value, type | FunctionType) and not _is_installed(value):
            if value in self._seen:  # Code may refer to itself.
                return self._seen[value]
            self._seen[value] = len(self._seen)
            return [value.__qualname__, _class(value) if isinstance(value, type) else _code(value)]
        if isinstance(value, FunctionType):  # Pickle would look it up, and may find a wrapper.
            return [value.__module__, value.__qualname__]
        if isinstance(value, type) and hasattr(value, "fit"):  # An upgrade may change its scores.
            library = sys.modules.get(value.__module__.partition(".")[0])
            return [value.__module__, value.__qualname__, str(getattr(library, "__version__", ""))]
        return value


def _tensor(tensor: Any, torch: Any) -> Any:
    """Its pickle has the address of its data."""
    is_special = tensor.is_meta or tensor.is_quantized or tensor.is_nested
    if is_special or torch.nn.parameter.is_lazy(tensor):
        return tensor
    parts = [tensor.detach().cpu()]
    if tensor.layout != torch.strided:
        cells = parts[0].to_sparse_coo().coalesce()
        parts = [cells.indices(), cells.values()]
    flat = (it.flatten().clone(memory_format=torch.contiguous_format) for it in parts)
    data = [it.view(torch.uint8).numpy() for it in flat if it.numel()]
    return [str(tensor.dtype), [*tensor.shape], tensor.requires_grad, data]


def _is_installed(value: type | FunctionType) -> bool:
    """Whether a library has it under its name. The user's own code may change between runs."""
    return "<" not in value.__qualname__ and is_library(value.__module__)


def _class(kind: type) -> list[Any]:
    """Its methods and its attributes, less what Python and libraries keep in it for themselves."""
    own = {
        name: it
        for name, it in vars(kind).items()
        if isinstance(it, (FunctionType, *DECORATED))
        or not (name.startswith("__") or name == "_abc_impl")
    }
    return [kind.__bases__, own]


def _code(function: FunctionType) -> list[Any]:
    """Its instructions, and the values that they read."""
    code = function.__code__
    named = {name: function.__globals__.get(name) for name in loaded_names(code, "LOAD_GLOBAL")}
    attributes = loaded_names(code, "LOAD_ATTR", "LOAD_METHOD")
    named = {name: _read_from(it, attributes) for name, it in named.items()}
    closed = inspect.getclosurevars(function).nonlocals
    sources = [*_imported(code, function.__globals__.get("__package__"), set())]
    return [code, function.__defaults__, function.__kwdefaults__, closed, named, sources]


def _imported(code: CodeType, package: str | None, seen: set[str]) -> Iterator[bytes]:
    """The sources of the user's modules that it may import as it runs, and of what they import."""
    steps = [it for it in dis.get_instructions(code) if it.opname != "EXTENDED_ARG"]
    for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            with suppress(ImportError, ValueError):
                module = resolve_name("." * level.argval + step.argval, package)
                packages = accumulate(module.split("."), "{}.{}".format)
                for name in (*packages, *(f"{module}.{it}" for it in names.argval or ())):
                    yield from _sources(name, seen)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _imported(inner, package, seen)


def _sources(module: str, seen: set[str]) -> Iterator[bytes]:
    """Nothing for a library's. Python's own way to find a submodule would import its package."""
    if module in seen:
        return
    seen.add(module)
    top, *parts = module.split(".")
    spec = None if top in (*sys.stdlib_module_names, "atune", "__main__") else find_spec(top)
    for part in parts:
        spec = spec and PathFinder.find_spec(part, [*(spec.submodule_search_locations or ())])
    if spec and spec.has_location and spec.origin and not is_installed(top, spec.origin):
        yield (source := Path(spec.origin).read_bytes())
        package = module if spec.submodule_search_locations else module.rpartition(".")[0]
        with suppress(SyntaxError, ValueError):  # It may be an extension module.
            yield from _imported(compile(source, spec.origin, "exec"), package, seen)


def _read_from(value: Any, attributes: set[str]) -> Any:
    """Those attributes of a module of the user's, and of such modules in it."""
    if not isinstance(value, ModuleType) or is_library(value.__name__):
        return value
    return {key: _read_from(vars(value).get(key), attributes - {key}) for key in attributes}
