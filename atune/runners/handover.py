"""Giving the user's modules, as an isolated trial imports them, the variables of the worker's.

A pickle names a module, and holds a copy of `cfg` after `from config import cfg`. Left so, the
module would lack what the script has set, and the parameters that the objective writes into `cfg`.
"""

import io
import logging
import os
import pickle
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import copy as copied
from importlib.machinery import ModuleSpec, SourceFileLoader
from typing import Any, NamedTuple

from atune.runners import aliases
from atune.runners.fresh_imports import Surroundings, fresh_variables
from atune.runners.messages import Proxy
from atune.runners.variable_changes import change, changes, is_drawn, own_parts
from atune.runners.variables import (
    ABSENT,
    Copy,
    Place,
    copy_of,
    is_mutable,
    parts_if_same,
    variables,
)

_LOST = (
    "isolated trials lack all of this process's changes to the module %s, because %s is large or "
    "cannot be pickled. Make them inside the objective"
)
_APART = (
    "an isolated trial's objective has its own copy of %s, which that module's code does not see. "
    "Use it as an attribute of the module, or make it inside the objective"
)
_UNKNOWN = (
    "isolated trials lack what the script has set in %s, since an import to compare failed: %s"
)

log = logging.getLogger("atune")


class Sent(NamedTuple):
    """Variables that travel in the objective's pickle, so as to share its objects."""

    # Those to which the objective refers.
    shared: Mapping[Place, Any]
    # Those that hold the script's code, which must have the objective's globals.
    of_the_script: Mapping[Place, Any]


class _Difference(NamedTuple):
    """A variable in the worker, in this process, and after a fresh import beside the worker."""

    worker: Copy
    own: Copy
    fresh: Copy

    @property
    def is_repeatable(self) -> bool:
        return self.own.digest == self.fresh.digest


class Handover:
    """An import hook. It waits for the outermost import, as the script did before its changes."""

    def __init__(self, copies: Mapping[Place, Copy], worker: Surroundings) -> None:
        self._copies, self._worker, self.sent = copies, worker, Sent({}, {})
        self._awaited = {place.module for place in copies}
        # In the order in which their imports began.
        self._imported: list[str] = []
        self._depth = self._count = 0
        # By id. A later import may give one of them another name, after a trial has changed it.
        self._settled: dict[int, Any] = {}
        # What the script has assigned, by `Copy.identity`, since several names may share it.
        self._assigned: dict[int, Any] = {}
        os.set_inheritable(worker.answer_fd, False)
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
                with self.importing():
                    loader.exec_module(module)

            vars(loader)["exec_module"] = run
        return spec

    @contextmanager
    def importing(self) -> Iterator[None]:
        self._depth += 1
        try:
            yield
            # A value may be of a class whose module is imported only as it is loaded.
            while self._depth == 1 and (modules := self._imported[self._count :]):
                self._count += len(modules)
                self._settle({name for name in modules if name in sys.modules})
        finally:
            self._depth -= 1

    def _settle(self, modules: set[str]) -> None:
        found = {place: value for module in modules for place, value in variables(module)}
        live = {
            place: value
            for place, copy in self._copies.items()
            if place.module in modules
            and id(value := found.get(place, ABSENT)) not in self._settled
            if not copy.is_of_a_library(value)
        }
        parts = {place: parts_if_same(value, self._copies[place]) for place, value in live.items()}
        own = {place: copy_of(live[place]) for place, it in parts.items() if it is None}
        # A changed variable may hold one of these here, where the script has chosen another preset.
        spared = set[int]().union(*filter(None, parts.values()))
        imported = [name for name in self._imported if name in sys.modules]
        fresh, error = fresh_variables(imported, self._worker) if own else ({}, "")
        differences = {
            place: _Difference(self._copies[place], it, it if error else fresh.get(place, _NOTHING))
            for place, it in own.items()
        }
        shared = {k: it for k, it in live.items() if self._share(k, it, differences.get(k))}
        if error:
            log.warning(_UNKNOWN, ", ".join(sorted({place.module for place in own})), error)
        else:
            self._copy({k: it for k, it in differences.items() if k not in shared}, live, spared)
        now = [value for module in modules for _, value in variables(module)]
        aliases.replace([(it, self.sent.shared[place]) for place, it in shared.items()], spared)
        self._settled |= {id(value): value for value in now if is_mutable(value)}

    def _share(self, place: Place, live: Any, difference: _Difference | None) -> bool:
        """Bind the objective's copy, if it goes with the variables that this process has made."""
        if (copy := self.sent.shared.get(place, ABSENT)) is ABSENT or copy is live:
            return False
        if self._copies[place].has_ties:
            fits = live is None or live is ABSENT
        elif difference is None:
            fits = True
        elif (values := self._values(place, difference)) is None:
            fits = difference.is_repeatable
        elif fits := not is_drawn(*values):
            ours = dict(own_parts(*values))
            if () in ours:
                return False
            for path, part in ours.items():
                change(copy, path, part)
        if fits:
            place.bind(copy)
        elif not isinstance(copy, Proxy | io.IOBase):
            log.warning(_APART, place)
        return fits

    def _copy(
        self, differences: Mapping[Place, _Difference], live: Mapping[Place, Any], spared: set[int]
    ) -> None:
        found = {place: self._changes(place, it) for place, it in differences.items()}
        # A module's other changes may go with such a value: its labels, or a flag that it is there.
        lost = {place.module: place for place, it in found.items() if it is None}
        for module, place in lost.items():
            if any(not it.is_private for it in found if it.module == module and found[it] != {}):
                log.warning(_LOST, module, place)
        for place, made in found.items():
            if made and place.module not in lost:
                self._apply(place, live[place], made, spared)

    def _apply(self, place: Place, value: Any, made: Mapping[Any, Any], spared: set[int]) -> None:
        if () in made or id(value) in spared:
            value = made[()] if () in made else copied(value)
            if place.is_private and isinstance(value, bool):  # It says that a set-up has been done.
                return
            place.bind(value := self._assigned.setdefault(self._copies[place].identity, value))
        for path in filter(None, made):
            change(value, path, made[path], spared)

    def _changes(self, place: Place, difference: _Difference) -> dict[Any, Any] | None:
        """The script's, by path. None if there are some that cannot be sent."""
        if values := self._values(place, difference):
            return dict(changes(*values))
        if not difference.is_repeatable:
            return {}
        with suppress(Exception):
            return {(): self._in_the_worker(place)}
        return None

    def _values(self, place: Place, difference: _Difference) -> tuple[Any, Any, Any] | None:
        with suppress(Exception):  # One of them has no pickle, or one that does not load.
            own, fresh = (pickle.loads(it.pickled) for it in difference[1:])
            return self._in_the_worker(place), own, fresh
        return None

    def _in_the_worker(self, place: Place) -> Any:
        if place in self.sent.of_the_script:
            return self.sent.of_the_script[place]
        return pickle.loads(self._copies[place].pickled)


_NOTHING = copy_of(ABSENT)
