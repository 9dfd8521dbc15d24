"""Giving modules that an isolated trial has imported the variables that the worker's have.

The script's changes are made in place. Where the objective has a copy of a module's object, one of
the two gives way: the copy if they are equal, since it may behave otherwise, and else the module's.
"""

import io
import logging
import math
import pickle
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import copy
from typing import Any, NamedTuple

from atune.runners import aliases
from atune.runners.fresh_imports import Answer
from atune.runners.large_arrays import Source
from atune.runners.messages import Proxy
from atune.runners.variable_changes import (
    Path,
    Trio,
    change,
    changes,
    is_closed_config,
    is_drawn,
    is_text,
    members,
    own_settings,
)
from atune.runners.variables import ABSENT, Copy, Place, copy_of, parts_if_same

_NOTHING = copy_of(ABSENT)
_LOST = (
    "isolated trials lack all of this process's changes to the module %s, because %s cannot be "
    "sent to them. Make the changes inside the objective"
)
APART = (
    "an isolated trial's objective has its own copy of %s, which that module's code does not see. "
    "Use it as an attribute of the module, or seed or sort what each import makes differently"
)
_UNKNOWN = "isolated trials lack what the script has set in %s: an import to compare failed with %s"

log = logging.getLogger("atune")


class Sent(NamedTuple):
    """Variables that travel in the objective's pickle, so as to share its objects."""

    # Those to which the objective refers.
    shared: Mapping[Place, Any]
    # Those that hold the script's code, which must have the objective's globals.
    of_the_script: Mapping[Place, Any]


class Settling:
    """For the variables `live` of some modules, of which the worker has `copies`."""

    def __init__(self, live: Mapping[Place, Any], copies: Mapping[Place, Copy], sent: Sent) -> None:
        self._live, self._copies, self._sent = live, copies, sent
        # A large array is read once, however many modules have imported it.
        keys = {place: (id(value), copies[place].digest) for place, value in live.items()}
        one_of = {key: place for place, key in keys.items()}
        parts = {key: parts_if_same(live[it], copies[it]) for key, it in one_of.items()}
        made = {key: copy_of(live[it]) for key, it in one_of.items() if parts[key] is None}
        # The variables that differ, as they are here and after a fresh import.
        self._own = {place: made[key] for place, key in keys.items() if key in made}
        self._fresh: Mapping[Place, Copy] = self._own
        # A changed variable may hold one of these here, where the script has chosen another preset.
        self._spared = set[int]().union(*filter(None, parts.values()))
        # What the script has assigned, by `Copy.identity`, since several names may share it.
        self._assigned: dict[int, Any] = {}
        self._warned: set[int] = set()
        # Large objects of which the objective keeps a copy. That matters only if it changes one.
        self.apart: dict[Place, Any] = {}

    def run(
        self, import_afresh: Callable[[], Answer], large: Source | None, is_in_trial: bool
    ) -> bool:
        """Whether the modules have drawn no data of their own."""
        fresh, error = import_afresh() if self._own else ({}, "")
        if not error:
            self._fresh = {place: fresh.get(place, _NOTHING) for place in self._own}
        trios = (self._trio(place) for place in self._own if not self._is_repeatable(place))
        is_undrawn = not error and all(trio and not is_drawn(trio) for trio in trios)
        shared = [place for place in self._live if place in self._sent.shared and self._fits(place)]
        aliases.replace([self._share(place, is_in_trial) for place in shared], self._spared)
        if error:
            log.warning(_UNKNOWN, ", ".join(sorted({place.module for place in self._own})), error)
        else:
            # A config now names the worker's folder, and so must the paths that were made from it.
            has_texts = not all(self._is_repeatable(it) for it in shared if it in self._own)
            rest = [place for place in self._own if place not in shared]
            self._copy(rest, has_texts, large if is_undrawn else None)
        return is_undrawn

    def _fits(self, place: Place) -> bool:
        """Whether the objective's copy and the module's object can become one."""
        live, held, worker = self._live[place], self._sent.shared[place], self._copies[place]
        if worker.has_ties:
            fits = live is None or live is ABSENT
        elif place not in self._own:
            if not worker.pickled and members(held) is not None:
                self.apart[place] = held
            return bool(worker.pickled)
        else:
            trio = self._trio(place)
            fits = not is_drawn(trio) if trio else self._is_repeatable(place)
        if not (fits or isinstance(held, Proxy | io.IOBase)):
            self._warn(place, APART, place)
        return fits

    def _share(self, place: Place, is_in_trial: bool) -> tuple[Any, Any]:
        """The object that gives way, and the one that stays."""
        live, held = self._live[place], self._sent.shared[place]
        # A running trial may have changed its copy, or hold it in a local variable.
        if place not in self._own and not is_in_trial:
            return held, live
        if place in self._own and (trio := self._trio(place)):
            for path, part in own_settings(trio).items():
                change(held, path, part, ())
        place.bind(held)
        return live, held

    def _copy(self, places: list[Place], has_texts: bool, large: Source | None) -> None:
        found = {place: self._changes(place, has_texts) for place in places}
        if large and (wanted := tuple(place for place, it in found.items() if it is None)):
            with suppress(Exception):
                found |= {place: {(): array} for place, array in large.load(wanted).items()}
        # A module's other changes may go with such a value: its labels, or a flag that it is there.
        lost = {place.module: place for place, it in found.items() if it is None}
        for module, place in lost.items():
            self._warn(place, _LOST, module, place)
        # The smallest first: one may differ only because it holds another, as a partial does.
        for place in sorted(found, key=lambda it: len(self._copies[it].pickled) or math.inf):
            if (made := found[place]) and place.module not in lost:
                self._apply(place, made)

    def _apply(self, place: Place, made: Mapping[Path, Any]) -> None:
        worker, value = self._copies[place], place.get()
        if parts_if_same(value, worker) is not None:
            return
        if () in made:
            place.bind(new := self._assigned.setdefault(worker.identity, made[()]))
            aliases.replace([(value, new)], self._spared)
        elif id(value) in self._spared:
            place.bind(self._assigned.setdefault(worker.identity, copy(value)))
        for path in filter(None, made):
            change(place.get(), path, made[path], self._spared)

    def _changes(self, place: Place, has_texts: bool) -> dict[Path, Any] | None:
        """None if the script has made some, and the worker's value is not at hand."""
        if trio := self._trio(place):
            made = changes(trio, lambda it: is_closed_config(it) or (has_texts and is_text(it)))
            # As in `initialized[name] = True`, which stands for a set-up that is still to do here.
            are_flags = members(trio[1]) == {} and all(it is True for it in made.values())
            return {} if are_flags else made
        if not self._is_repeatable(place):
            return {}
        with suppress(Exception):
            return {(): self._in_the_worker(place)}
        return None

    def _is_repeatable(self, place: Place) -> bool:
        return self._own[place].digest == self._fresh[place].digest

    def _trio(self, place: Place) -> Trio | None:
        """All from pickles, since a copy may differ from its original in ways that do not count."""
        with suppress(Exception):  # One of them has no pickle, or one that does not load.
            own, fresh = (pickle.loads(it[place].pickled) for it in (self._own, self._fresh))
            return self._in_the_worker(place), own, fresh
        return None

    def _in_the_worker(self, place: Place) -> Any:
        if place in self._sent.of_the_script:
            return self._sent.of_the_script[place]
        return pickle.loads(self._copies[place].pickled)

    def _warn(self, place: Place, *message: Any) -> None:
        if (identity := self._copies[place].identity) not in self._warned:
            self._warned.add(identity)
            log.warning(*message)
