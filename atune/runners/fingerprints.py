"""A digest of an objective's code, so that a later run and an audit can see it change."""

import ast
import dis
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property, lru_cache, partial
from hashlib import sha256
from pathlib import Path
from tokenize import TokenError
from types import CodeType, FunctionType, MethodType
from typing import Any

from atune.model.plain import storable
from atune.runners.assignments import assignments

# A longer or deeper list or dict is data, and no table of models.
_MOST_MEMBERS, _DEEPEST = 100, 2
# What each of these wraps. Values are told by their type, since asking them may have effects.
DECORATED: dict[type, Callable[[Any], Iterable[Any]]] = {
    staticmethod: lambda it: [it.__func__],
    classmethod: lambda it: [it.__func__],
    property: lambda it: [it.fget, it.fset],
    cached_property: lambda it: [it.func],
    type(cache(len)): lambda it: [it.__wrapped__],
}
_WRAPPED: dict[type, Callable[[Any], Iterable[Any]]] = {
    **DECORATED,
    MethodType: lambda it: [it.__func__, type(it.__self__)],
    partial: lambda it: [it.func, *it.args, *it.keywords.values()],
    dict: lambda it: [*it.values()] if len(it) <= _MOST_MEMBERS else [],
    **dict.fromkeys((list, tuple), lambda it: it if len(it) <= _MOST_MEMBERS else []),
}


def fingerprint(objective: Any) -> dict[str, str]:
    """Its name, and a digest of it and of what it uses of its file: functions, classes, globals."""
    definition = _definition(objective)
    fields = {"objective": storable(getattr(definition, "__qualname__", "objective"), 200)}
    used = [*_code_used(objective)]
    texts = [text for text in (*map(_text, used), *_globals_read(used)) if text]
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


def loaded_names(code: CodeType, *operations: str) -> set[str]:
    """The names that it loads so, in its comprehensions and inner functions too."""
    inner = (loaded_names(it, *operations) for it in code.co_consts if isinstance(it, CodeType))
    loads = (each for each in dis.get_instructions(code) if each.opname in operations)
    return {each.argval for each in loads}.union(*inner)


@cache
def is_library(module: str) -> bool:
    """Whether it is Python's own, or lies in a folder into which packages are installed."""
    top = module.partition(".")[0]
    path = getattr(sys.modules.get(module), "__file__", None)
    if top == "__main__" or top in sys.stdlib_module_names or path is None:
        return top != "__main__"
    return is_installed(top, path)


def is_installed(top: str, path: str) -> bool:
    """Whether that file of the top-level package `top` is a library's."""
    return any(
        folder.name in ("site-packages", "dist-packages")
        or (folder.name == top and any(folder.parent.glob("*.dist-info")))
        for folder in Path(path).parents
    )


def _code_used(objective: Any) -> Iterator[Any]:
    definition = _definition(objective)
    module = getattr(definition, "__module__", None)
    queue, seen = [(definition, 0), (objective, 0)], set()
    for each, depth in queue:
        if id(each) in seen:
            continue
        seen.add(id(each))
        if unwrap := _WRAPPED.get(type(each)):
            queue += ((it, depth + 1) for it in unwrap(each) if depth < _DEEPEST)
        elif issubclass(type(each), FunctionType | type) and each.__module__ == module:
            queue += ((it, 0) for it in _referred_to(each))
            yield each


def _globals_read(used: list[Any]) -> list[str]:
    """How they are assigned. The study's own arguments are recorded apart."""
    functions = [
        it for it in used if isinstance(it, FunctionType) and "__wrapped__" not in vars(it)
    ]
    namespace = functions[0].__globals__ if functions else {}
    read = {name for it in functions for name in loaded_names(it.__code__, "LOAD_GLOBAL")}
    kinds = {name: type(namespace[name]).__module__ for name in read & namespace.keys()}
    return assignments(
        {k for k, it in kinds.items() if not it.startswith("atune.study")}, namespace
    )


def _referred_to(code: Any) -> Iterator[Any]:
    if isinstance(code, type):
        yield from (*vars(code).values(), *code.__bases__)
    elif "__wrapped__" in vars(code):
        yield code.__wrapped__
    else:
        yield from map(code.__globals__.get, sorted(loaded_names(code.__code__, "LOAD_GLOBAL")))
        for cell in code.__closure__ or ():
            with suppress(ValueError):  # The variable has no value yet.
                yield cell.cell_contents


def _text(code: Any) -> str:
    if "__wrapped__" in vars(code):
        return ""
    # A lambda's source is its whole line, `n_trials` included, and a `%%time` cell keeps none.
    module: Any = sys.modules.get(code.__module__)
    if code.__name__ != "<lambda>" and getattr(module, "__file__", None):
        with suppress(OSError, TypeError, SyntaxError, TokenError):  # Its file may have changed.
            if isinstance(code, type):
                return _classes_in(inspect.getsource(module)).get(code.__name__, "")
            return inspect.getsource(code)
    if isinstance(code, type):
        return _settings(it for name, it in vars(code).items() if not name.startswith("_"))
    defaults = *(code.__defaults__ or ()), *(code.__kwdefaults__ or {}).values()
    return _compiled(code.__code__) + _settings(defaults)


@lru_cache(maxsize=1)
def _classes_in(source: str) -> dict[str, str]:
    """`inspect` would parse the whole file for each one."""
    lines, nodes = source.split("\n"), ast.walk(ast.parse(source))
    classes = (node for node in nodes if isinstance(node, ast.ClassDef))
    return {node.name: "\n".join(lines[node.lineno - 1 : node.end_lineno]) for node in classes}


def _settings(values: Iterable[Any]) -> str:
    return " ".join(repr(it) for it in values if type(it) in (bool, int, float, str))


def _compiled(part: Any) -> str:
    if isinstance(part, CodeType):
        return repr((part.co_code, part.co_names, [*map(_compiled, part.co_consts)]))
    # A set's order differs between processes.
    return repr(sorted(map(repr, part)) if isinstance(part, frozenset) else part)
