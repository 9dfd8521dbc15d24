"""Noticing when an isolated trial imports the user's modules, to give them the worker's variables.

A pickle names a module, and holds a copy of `cfg` after `from config import cfg`. Left so, the
module would lack what the script has set, and the parameters that the objective writes into `cfg`.
"""

import logging
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib.machinery import ModuleSpec, SourceFileLoader
from itertools import islice
from typing import Any

from atune.runners.fresh_imports import FreshImports
from atune.runners.large_arrays import Source
from atune.runners.settling import APART, Sent, Settling
from atune.runners.variable_changes import members
from atune.runners.variables import ABSENT, Copy, Place, is_mutable, parts_if_same, variables

_BLANKS = (bool, dict, list, set)


class Handover:
    """An import hook. It waits for the outermost import, as the script did before its changes."""

    def __init__(self, copies: Mapping[Place, Copy], fresh: FreshImports, large: Source) -> None:
        self._copies, self._fresh, self.sent = copies, fresh, Sent({}, {})
        # None once a module has drawn data or lacks a set-up, which the worker's arrays go with.
        self._large: Source | None = large
        self._awaited = {place.module for place in copies}
        # In the order in which their imports began.
        self._imported: list[str] = []
        self._depth, self._count, self._is_in_trial = 0, 0, False
        # By id. A later import may give one of them another name, after a trial has changed it.
        self._settled: dict[int, Any] = {}
        # By id, the objective's copies that no module sees, with the members that they came with.
        self._apart: dict[int, tuple[Place, Any, list[Any]]] = {}
        if self._awaited:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in self._awaited:
            return None
        specs = (it.find_spec(name, path, target) for it in sys.meta_path if it is not self)
        if (spec := next(filter(None, specs), None)) and isinstance(spec.loader, SourceFileLoader):
            loader = spec.loader

            def run(module: Any) -> None:
                del loader.exec_module
                self._awaited.discard(name)
                self._imported.append(name)
                with self._importing():
                    loader.exec_module(module)

            vars(loader)["exec_module"] = run
        return spec

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Around the loading of the objective, which also sets `sent`."""
        with self._importing():
            yield
        self._is_in_trial = True

    @contextmanager
    def _importing(self) -> Iterator[None]:
        self._depth += 1
        try:
            yield
            # A value may be of a class whose module is imported only as it is loaded.
            while self._depth == 1 and (modules := self._imported[self._count :]):
                self._count += len(modules)
                self._settle({name for name in modules if name in sys.modules})
        finally:
            self._depth -= 1

    def warn_of_unseen_writes(self) -> None:
        for place, held, before in self._apart.values():
            if [*map(id, before)] != [*map(id, _values_in(held))]:
                logging.getLogger("atune").warning(APART, place)

    def _settle(self, modules: set[str]) -> None:
        found = {place: value for module in modules for place, value in variables(module)}
        live = {
            place: found.get(place, ABSENT) for place in self._copies if place.module in modules
        }
        blank = [place for place, value in live.items() if self._is_blank(place, value)]
        if None in [parts_if_same(live.pop(place), self._copies[place]) for place in blank]:
            self._large = None
        live = {place: value for place, value in live.items() if self._is_open(place, value)}
        imported = [name for name in self._imported if name in sys.modules]
        settling = Settling(live, self._copies, self.sent)
        import_afresh = partial(self._fresh.variables, imported)
        if not settling.run(import_afresh, self._large, self._is_in_trial):
            self._large = None
        self._apart |= {id(it): (place, it, _values_in(it)) for place, it in settling.apart.items()}
        now = (value for module in modules for _, value in variables(module))
        self._settled |= {id(value): value for value in now if is_mutable(value)}

    def _is_blank(self, place: Place, value: Any) -> bool:
        """A private variable that starts empty is a cache, or says whether a set-up was done."""
        is_empty = value is None or value is ABSENT or (type(value) in _BLANKS and not value)
        return place.name.startswith("_") and is_empty and place not in self.sent.shared

    def _is_open(self, place: Place, value: Any) -> bool:
        return not (id(value) in self._settled or self._copies[place].is_of_a_library(value))


def _values_in(holder: Any) -> list[Any]:
    """Of a large table, the first will do."""
    return [*islice((members(holder) or {}).values(), 1000)]
