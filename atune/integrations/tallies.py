"""What a training counts outside its weights, such as a step or its best loss so far.

Few modules and callbacks save these themselves, since few were written to be paused. So this
watches which of their values change, and when.
"""

import os
from collections.abc import Callable, Mapping
from itertools import islice
from typing import Any

from atune.integrations.tally_holders import Holder, Path, Roots, holders, metric_kinds
from atune.integrations.tally_outlines import checksum, is_long_and_flat, outline
from atune.integrations.tally_rules import Cause, Tally
from atune.integrations.tally_values import are_same, copied, is_array, is_data, leaves, paths_in

# More than any model has tensors, and fewer than a data set has values.
_MOST_LEAVES = 100_000

# A holder's path, and a name in it.
Place = tuple[Path, str]
# The objects at some places, each with its members.
Objects = dict[Place, tuple[Any, list[Any]]]


class Tallies:
    """Make it before a checkpoint is loaded, and call `begin` after the start hooks."""

    def __init__(self, roots: Callable[[], Roots]) -> None:
        self._roots = roots
        self.look()
        self.built, self.begun = self.outlines, dict(self.outlines)
        self._causes: dict[Place, int] = {}
        values = _values(self.holders).items()
        self._checksums = {place: checksum(it) for place, it in values if is_long_and_flat(it)}
        self._is_new = self._awaits_batch = True
        self._scores: set[float] = set()

    def look(self) -> None:
        """Take the values as they are, with no cause for what has changed."""
        self.holders = holders(self._roots())
        self.outlines = {place: outline(it) for place, it in _values(self.holders).items()}

    def note(self, cause: Cause) -> None:
        """It is behind every change since the last note, unless a value has become a score."""
        for place in self._changes():
            is_score = type(it := self.outlines[place]) is float and it in self._scores
            self._add(place, Cause.VALIDATION if is_score else cause)

    def note_validation(self, scores: set[float]) -> None:
        self.note(Cause.VALIDATION)
        self._scores = scores

    def note_start_hooks(self) -> set[Place]:
        """They give a value its start. The sanity check does not: a fork's has other weights."""
        for place in (changes := self._changes()):
            self._add(place, Cause.START_HOOKS)
            self.begun[place] = self.outlines[place]
        return set(changes)

    def begin(self) -> None:
        self.set_by_on_train_start = self.note_start_hooks()
        self._first_holders, self._firsts = self.holders, _values(self.holders)
        self._first_leaves = {place: _some_leaves(it) for place, it in self._firsts.items()}

    def note_batch(self) -> None:
        """A later run's first batch may also be the one at which a phase begins."""
        if self._awaits_batch:
            self._awaits_batch = False
            for place in self._changes():
                is_first = self._is_new or self._causes.get(place, 0) & Cause.FIRST_USE
                self._add(place, Cause.FIRST_USE if is_first else Cause.TRAINING)

    def saved(self) -> dict[str, Any]:
        """As of the last note."""
        values = _values(self.holders)
        tallies = {
            place: self._tally(place, values[place], cause)
            for place, cause in self._causes.items()
            if place in values
        } | self._unsampled(values)
        metrics = {path: (it.metric_state, it._update_count) for path, it in self.metrics("Metric")}
        return {
            # Tuples, so that a checkpoint names no class of ours.
            "changed": {place: tuple(it) for place, it in tallies.items()},
            "replaced": self.replaced(),
            "trackers": {path: len(it) for path, it in self.metrics("MetricTracker")},
            # Copies, since a collection's members share their state until it has grouped them.
            "metrics": copied(metrics),
        }

    def take_over(self, saved: Mapping[str, Any], is_fork: bool) -> dict[Path, dict[str, Tally]]:
        """The history of a checkpoint's values. It returns them, for each holder."""
        self._is_new = False
        changed: dict[Path, dict[str, Tally]] = {}
        for (path, name), fields in saved["changed"].items():
            tally = Tally(*fields)
            if tally.cause != Cause.UNKNOWN:
                self._add((path, name), tally.cause)
            elif is_fork or tally.built != self._checksums.get((path, name)):
                continue  # If it began otherwise, it may be shared with other trials.
            else:
                tally = tally._replace(built=self.built[path, name])
            changed.setdefault(path, {})[name] = tally
            if not is_fork:
                self.begun[path, name] = tally.begun
        return changed

    def undo_all_but(self, saved: Mapping[str, Any]) -> None:
        """Put back what has been replaced since the start hooks, if the checkpoint lacks it."""
        for path, name in (self._causes.keys() & self._firsts.keys()) - saved["changed"].keys():
            if path in self.holders and is_data(first := self._firsts[path, name]):
                self.holders[path].put(name, first)
        self.look()

    def replaced(self) -> set[Path]:
        """The helpers that are other objects than after the start hooks."""
        firsts = {path: it.owner for path, it in self._first_holders.items() if it.is_helper}
        return {
            path for path, it in self.holders.items() if it.owner is not firsts.get(path, it.owner)
        }

    def replacements(self) -> Objects:
        """The values that are other objects than after the start hooks."""
        return {
            place: (it, [*leaves(it)])
            for place, it in _values(self.holders).items()
            if it is not self._firsts.get(place)
        }

    def kept(self, objects: Objects) -> dict[Place, bool]:
        """The places that still have those objects, and whether these have the same members."""
        return {
            place: are_same(leaves(it), objects[place][1])
            for place, it in _values(self.holders).items()
            if place in objects and it is objects[place][0]
        }

    def metrics(self, name: str) -> list[tuple[Path, Any]]:
        """Of that class of torchmetrics."""
        kind = metric_kinds(name)
        return [(path, it.owner) for path, it in self.holders.items() if isinstance(it.owner, kind)]

    def _unsampled(self, values: Mapping[Place, Any]) -> dict[Place, Tally]:
        """The long containers that have changed, though their outlines have not."""
        return {
            place: self._tally(place, values[place], Cause.UNKNOWN)._replace(built=first)
            for place, first in self._checksums.items()
            if place not in self._causes
            and is_long_and_flat(values.get(place))
            and checksum(values[place]) != first
        }

    def _tally(self, place: Place, value: Any, cause: int) -> Tally:
        is_callbacks = bool(place[0][0])
        tally = Tally(cause, self.built.get(place), self.begun.get(place), self.outlines[place])
        tally = tally._replace(is_original=value is self._firsts.get(place))
        # Each run makes a callback's own set-up, such as the time at which it began. But a
        # start hook's array may be a copy of the weights, which have moved on by then.
        may_be_a_copy = cause == Cause.START_HOOKS and any(map(_has_cells, _some_leaves(value)))
        if (is_callbacks and tally.is_setup and not may_be_a_copy) or not is_data(value):
            return tally
        return tally._replace(
            is_saved=True,
            paths=tuple((str(it), os.path.exists(it)) for it in paths_in(value)),
            value=copied(value),
            has_original_members=are_same(_some_leaves(value), self._first_leaves.get(place, ())),
        )

    def _add(self, place: Place, cause: int) -> None:
        self._causes[place] = self._causes.get(place, 0) | int(cause)

    def _changes(self) -> list[Place]:
        before = self.outlines
        self.look()
        return [place for place, it in self.outlines.items() if it != before.get(place, ...)]


def _some_leaves(value: Any) -> list[Any]:
    return [*islice(leaves(value), _MOST_LEAVES)]


def _has_cells(value: Any) -> bool:
    return is_array(value) and value.ndim > 0


def _values(found: Mapping[Path, Holder]) -> dict[Place, Any]:
    return {(path, name): it for path, each in found.items() for name, it in each.values.items()}
