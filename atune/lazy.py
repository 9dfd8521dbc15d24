"""Public names that are imported on first use, so that a program loads only what it needs."""

import importlib
import sys
from collections.abc import Callable


def lazy_names(
    package: str, **instead: str
) -> tuple[Callable[[str], object], Callable[[], list[str]], list[str]]:
    """A package's `__getattr__`, `__dir__` and `__all__`, from the imports in its stub file.

    `instead` gives our name for each of Optuna's that users are likely to try.
    """
    with open(f"{sys.modules[package].__file__}i", encoding="utf-8") as stub:
        imports = [line.split() for line in stub if line.startswith("from .")]
    modules = {name: module for _, module, _, name, *_ in imports}

    def find(name: str) -> object:
        if name not in modules:
            hint = f": use {package}.{instead[name]}" if name in instead else ""
            raise AttributeError(f"module {package!r} has no attribute {name!r}{hint}")
        if modules[name] == ".":
            return importlib.import_module(f".{name}", package)
        value = getattr(importlib.import_module(modules[name], package), name)
        setattr(sys.modules[package], name, value)
        return value

    return find, lambda: sorted(modules), sorted(modules)
