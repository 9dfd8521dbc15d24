"""Giving the user's modules, as an isolated trial imports them, the variables of the worker's.

A pickle names a module, and holds a copy of `cfg` after `from config import cfg`. Left so, the
module would lack what the script has set, and the parameters that the objective writes into `cfg`.
"""

import logging
import os
import pickle
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, SourceFileLoader
from typing import Any, NamedTuple

from atune.runners.fresh_imports import Surroundings, fresh_variables
from atune.runners.variable_changes import change, changes, is_data, is_drawn, repoint
from atune.runners.variables import ABSENT, Copy, Place, copy_of, digest_of, is_mutable, variables

_LOST = (
    "isolated trials lack this process's changes to %s, which is large or cannot be pickled. "
    "Make them inside the objective"
)


class _Difference(NamedTuple):
    """A variable in the worker, in this process, and after a fresh import beside the worker."""

    worker: Copy
    own: Copy
    fresh: Copy

    @property
    def is_repeatable(self) -> bool:
        return self.own.digest == self.fresh.digest

    def values(self) -> list[Any] | None:
        return [pickle.loads(it.pickled) for it in self] if all(it.pickled for it in self) else None


class Handover:
    """An import hook. It waits for the outermost import, as the script did before its changes."""

    def __init__(self, copies: Mapping[Place, Copy], worker: Surroundings) -> None:
        self._copies, self._worker = copies, worker
        self._awaited = {place.module for place in copies}
        self._imported: list[str] = []
        self._depth = self._settled = 0
        # The objective's copies of variables, which take their places.
        self.shared: dict[Place, Any] = {}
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
                with self.importing():
                    loader.exec_module(module)
                    self._awaited.discard(name)
                    self._imported.append(name)

            vars(loader)["exec_module"] = run
        return spec

    @contextmanager
    def importing(self) -> Iterator[None]:
        self._depth += 1
        try:
            yield
            # A value may be of a class whose module is imported only as it is loaded.
            while self._depth == 1 and (modules := self._imported[self._settled :]):
                self._settled += len(modules)
                self._settle({name for name in modules if name in sys.modules})
        finally:
            self._depth -= 1

    def _settle(self, modules: set[str]) -> None:
        found = {place: value for module in modules for place, value in variables(module)}
        live = {k: found.get(k, ABSENT) for k in self._copies if k.module in modules}
        own = {k: copy_of(it) for k, it in live.items() if digest_of(it) != self._copies[k].digest}
        fresh = fresh_variables(self._imported, self._worker) if own else {}
        differences = {
            place: _Difference(self._copies[place], it, fresh.get(place) or copy_of(ABSENT))
            for place, it in own.items()
        }
        shared = {k for k in live if k in self.shared and self._share(k, differences.get(k))}
        left = {k: it for k, it in differences.items() if k not in shared}
        lost = [k for k, it in left.items() if it.is_repeatable and not it.worker.pickled]
        for place in lost:
            if not place.is_private:
                logging.getLogger("atune").warning(_LOST, place)
        for place, difference in left.items():
            if difference.worker.pickled:
                is_partial = any(it.module == place.module for it in lost)
                self._copy(place, live[place], difference, is_partial)
        if successors := {id(live[k]): self.shared[k] for k in shared if is_mutable(live[k])}:
            for value in [it for name in modules for it in vars(sys.modules[name]).values()]:
                repoint(value, successors)

    def _share(self, place: Place, difference: _Difference | None) -> bool:
        """Bind the objective's copy, if it goes with the variables that this process has made."""
        if difference is None:
            fits = not self._copies[place].has_ties
        elif values := difference.values():
            worker, own, fresh = values
            # The other way round: what this process's own environment has changed, as its GPUs do.
            ours = dict(changes(own, worker, fresh))
            if fits := () not in ours and not is_drawn(worker, own, fresh):
                for path, new in ours.items():
                    change(self.shared[place], path, new)
        else:
            fits = difference.is_repeatable
        if fits:
            place.bind(self.shared[place])
        return fits

    def _copy(self, place: Place, live: Any, difference: _Difference, is_partial: bool) -> None:
        if values := difference.values():
            found = dict(changes(*values))
        else:
            found = (
                {(): pickle.loads(difference.worker.pickled)} if difference.is_repeatable else {}
            )
        for path, new in found.items():
            # These go with what was left behind: its labels, or a note that it has been loaded.
            if is_partial and (place.is_private or is_data(new)):
                continue
            if path:
                change(live, path, new)
            elif not (place.is_private and isinstance(new, bool)):  # A set-up has been done.
                place.bind(self._assigned.setdefault(difference.worker.identity, new))
