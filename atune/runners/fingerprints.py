"""A digest of an objective's code, so that a later run and an audit can see it change."""

import inspect
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import sha256
from tokenize import TokenError
from types import CodeType, FunctionType
from typing import Any

from atune.model.plain import storable


def fingerprint(objective: Any) -> dict[str, str]:
    """Its name, and a digest of it and of the functions and classes of its file that it uses."""
    definition = _definition(objective)
    fields = {"objective": storable(getattr(definition, "__qualname__", "objective"), 200)}
    texts = [_text(function) for function in _functions_used(definition)]
    return fields | ({"code": digest(texts)} if texts else {})


def digest(texts: Iterable[str]) -> str:
    return sha256("\0".join(texts).encode(errors="replace")).hexdigest()[:16]


def source_file(objective: Any) -> str | None:
    """None for one that was typed, as in a notebook."""
    module = sys.modules.get(getattr(_definition(objective), "__module__", ""))
    return getattr(module, "__file__", None)


def _definition(objective: Any) -> Any:
    function = getattr(objective, "func", objective)  # Look inside a functools.partial.
    return function if inspect.isroutine(function) else type(function)


def _functions_used(definition: Any) -> list[FunctionType]:
    module, seen, queue = getattr(definition, "__module__", None), set(), [definition]
    functions = []
    for each in queue:
        if id(each) in seen:
            continue
        seen.add(id(each))
        if type(each) is FunctionType and not hasattr(each, "__wrapped__"):
            functions.append(each)
        queue += (it for it in _referred_to(each) if _is_code(it) and it.__module__ == module)
    return functions


def _is_code(value: object) -> bool:
    """By its type alone, since asking a user's data or a proxy anything may have effects."""
    return issubclass(type(value), FunctionType | type)


def _referred_to(code: Any) -> Iterator[Any]:
    if inspect.ismethod(code):
        yield from (code.__func__, type(code.__self__))
    elif isinstance(code, type):
        for member in vars(code).values():
            yield member.__func__ if type(member) in (staticmethod, classmethod) else member
        yield from code.__bases__
    elif hasattr(code, "__wrapped__"):
        yield code.__wrapped__
    elif type(code) is FunctionType:
        yield from map(code.__globals__.get, _names(code.__code__))
        for cell in code.__closure__ or ():
            with suppress(ValueError):  # The variable has no value yet.
                yield cell.cell_contents


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _text(function: FunctionType) -> str:
    """A lambda's source is its whole line, `n_trials` included, and a `%%time` cell keeps none."""
    if function.__name__ != "<lambda>":
        with suppress(OSError, SyntaxError, TokenError):  # Its file may have been edited since.
            return inspect.getsource(function)
    return _compiled(function.__code__)


def _compiled(part: Any) -> str:
    if isinstance(part, CodeType):
        return repr((part.co_code, part.co_names, [*map(_compiled, part.co_consts)]))
    # A set's order differs between processes.
    return repr(sorted(map(repr, part)) if isinstance(part, frozenset) else part)
