"""Which of a Transformers callback's values a checkpoint keeps, for a resume and for a fork.

Less is kept than under Lightning. A flag or a phase may stand for a change that `Effects` has not
seen. So a callback with no record to lose is left as it was built, and makes that change again.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from atune.integrations.tallies import Place, Tallies
from atune.integrations.tally_holders import storages
from atune.integrations.tally_rules import Cause, Tally
from atune.integrations.tally_values import CLOCKS, is_data, leaves, shape_of
from atune.integrations.transformers_effects import Entry, Setting
from atune.integrations.transformers_objects import Objects, is_shared


class Seen(NamedTuple):
    """What watching a callback has shown."""

    # None if a checkpoint cannot hold them.
    effects: dict[Entry, Setting] | None
    counts: set[Place]
    late_modules: set[Place]
    # By its latest `on_epoch_begin`.
    set_for_epoch: set[Place]


class Kept(NamedTuple):
    """Of one callback and its helpers. A resume names the tallies that are not saved."""

    tallies: dict[Place, tuple[Any, ...]]
    effects: dict[Entry, Setting]
    # A pickle of the values that are not data, by place.
    objects: bytes
    for_a_fork: set[Place]
    # The late ones among the objects. `Weights` answers for any others.
    modules: set[Place]


class Keeping:
    def __init__(self, tallies: Tallies, objects: Objects) -> None:
        self._tallies, self._objects = tallies, objects

    def kept(self, changed: Mapping[Place, Tally], seen: Seen) -> Kept:
        late = changed.keys() & seen.late_modules
        modules = {place for place in late if not self._objects.is_part(self._value(place))}
        objects, changed = self._with_objects(changed, modules)
        pickled = None
        if seen.effects is not None and self._can_keep(changed, objects, modules):
            pickled = self._objects.pickled(objects) if objects else b""
        if seen.effects is None or pickled is None:
            lost = {k: tuple(_lost(it)) for k, it in changed.items() if not _is_flag(it)}
            return Kept(lost, {}, b"", set(), set())
        records = {place for place, it in objects.items() if not self._objects.is_part(it)}
        # Anything else may have been set up at the count of 0, or be the time at which it was 0.
        if all(
            place in seen.counts
            or (it.cause == Cause.START_HOOKS and type(self._value(place)) not in CLOCKS)
            for place, it in changed.items()
        ):
            records = seen.counts
        chosen = dict(self._chosen(changed, records))
        tallies = {place: tuple(it) for place, it in chosen.items()}
        effects = seen.effects if any(it.is_saved for it in chosen.values()) else {}
        return Kept(tallies, effects, pickled, _for_a_fork(chosen, seen, records), modules)

    def _can_keep(
        self, changed: Mapping[Place, Tally], objects: Mapping[Place, Any], modules: set[Place]
    ) -> bool:
        # Its other values may tell it that it has an object, such as an open file.
        if not all(
            place in objects or it.cause == Cause.START_HOOKS or is_data(self._value(place))
            for place, it in changed.items()
        ):
            return False
        # A copy of a module's `state_dict` would no longer be that module's own tensors.
        own = {*storages(it for k in modules for it in self._value(k).state_dict().values())}
        values = (it for place in changed for it in leaves(self._value(place)))
        if own and not own.isdisjoint(storages(values)):
            return False
        return not any(is_shared(self._value(place), self._owner(place)) for place in modules)

    def _with_objects(
        self, changed: Mapping[Place, Tally], modules: set[Place]
    ) -> tuple[dict[Place, Any], dict[Place, Tally]]:
        """The values that need a pickle, and the tallies without those of their insides."""
        moved = (k for k, it in changed.items() if k in modules or not (it.is_saved or it.is_setup))
        objects = {k: it for k in moved if self._objects.can_hold(it := self._value(k))}
        paths = {(*path, name) for path, name in objects}
        outer = {k: it for k, it in changed.items() if not any(k[0][: len(p)] == p for p in paths)}
        objects = {place: it for place, it in objects.items() if place in outer}
        for place in objects:
            cause = outer[place].cause | Cause.TRAINING.value
            outer[place] = outer[place]._replace(cause=cause, is_saved=True)
        return objects, outer

    def _chosen(
        self, changed: Mapping[Place, Tally], records: set[Place]
    ) -> Iterator[tuple[Place, Tally]]:
        has_record = any(
            it.is_saved and (place in records or it.cause & Cause.VALIDATION or shape_of(it.value))
            for place, it in changed.items()
            if not _is_flag(it)
        )
        for place, it in changed.items():
            if not _is_flag(it):
                yield place, it if has_record or self._is_new(place, it) else _lost(it)
            elif has_record and it.cause != Cause.START_HOOKS:
                # Also the first batch's, or the callback would begin its record again.
                flag = self._value(place)
                yield place, it._replace(cause=Cause.TRAINING.value, is_saved=True, value=flag)

    def _is_new(self, place: Place, tally: Tally) -> bool:
        """Such as an epoch's starting time, without which `on_epoch_end` would raise."""
        kind = type(self._owner(place))
        if place not in self._tallies.built and not hasattr(kind, place[1]):
            return True
        return _is_clock(tally) and getattr(kind, place[1], None) is None

    def _owner(self, place: Place) -> Any:
        return self._tallies.holders[place[0]].owner

    def _value(self, place: Place) -> Any:
        return self._tallies.holders[place[0]].values[place[1]]


def _for_a_fork(chosen: Mapping[Place, Tally], seen: Seen, records: set[Place]) -> set[Place]:
    """Only counts that stand alone, since they would not match a list of the fork's own."""
    # What was set just once may be a parameter, of which the fork must set its own.
    is_schedule = all(times > 1 for *_, times in (seen.effects or {}).values())
    if records and records == seen.counts and is_schedule:
        return records & chosen.keys()
    # It may have to end its parent's epoch. It makes any effects in its own way.
    clocks = {place for place in seen.set_for_epoch & chosen.keys() if _is_clock(chosen[place])}
    return set() if seen.effects else clocks


def _lost(tally: Tally) -> Tally:
    return tally._replace(is_saved=False, value=None)


def _is_flag(tally: Tally) -> bool:
    return type(tally.reached) is bool


def _is_clock(tally: Tally) -> bool:
    """As far as one can tell: a count starts at 0, and a stage is a name or an integer."""
    return tally.begun is None and type(tally.value) in CLOCKS
