"""Which of the values that a checkpoint has of one object a resumed trial or a fork takes."""

from collections.abc import Mapping
from enum import IntFlag, auto
from typing import Any, NamedTuple

from atune.integrations.tally_values import copied, key_outline, outline, shape_of


class Cause(IntFlag):
    """What has changed a value."""

    # The start hooks, the sanity check, and the first batch, which fills caches.
    SETUP = auto()
    TRAINING = auto()
    VALIDATION = auto()


class Tally(NamedTuple):
    """A value that has changed since its object was built."""

    cause: int
    # Its outlines at first, after the start hooks, and at the checkpoint.
    built: Any
    begun: Any
    reached: Any
    is_saved: bool = False
    value: Any = None
    # Whether it is the object that it was after the start hooks, and all its members are.
    is_original: bool = False
    has_original_members: bool = False


Changed = Mapping[str, Tally]


def resumed(tallies: Changed, built: Mapping[str, Any], is_helper: bool) -> dict[str, Tally]:
    """`built` has this run's outlines. What began otherwise may be shared with other trials."""
    unlike = {name for name, it in tallies.items() if it.built != built.get(name)}
    # An array may just be random or unfilled. A copy in its place harms no other trial.
    arrays = {name for name in unlike if hasattr(tallies[name].value, "shape")}
    if is_helper and unlike - arrays:
        return {}
    apart = {name: tallies[name]._replace(is_original=False) for name in arrays}
    return {name: it for name, it in tallies.items() if name not in unlike} | apart


def doubtful_flags(tallies: Changed, has_lost: bool) -> dict[str, Tally]:
    """Those that may say that something has been made, such as a hook, which this run has not."""
    flags = {name: it for name, it in tallies.items() if name.startswith("_") and it.value is True}
    return {name: it for name, it in flags.items() if has_lost or not it.cause & Cause.TRAINING}


def inherited(tallies: Changed, is_helper: bool, has_other_batches: bool) -> dict[str, Tally]:
    """What training has moved. A fork's scores, records and set-up are its own."""
    trained = {name: it for name, it in tallies.items() if it.cause & Cause.TRAINING}
    if is_helper:
        return dict(tallies) if trained else {}
    return {
        name: it
        for name, it in trained.items()
        if it.begun not in ([], {})
        # Such as a recurrent state, which has a row for each of a batch's.
        and not (has_other_batches and it.begun is None and shape_of(it.value))
    }


def carried(
    tallies: Changed, starts: Mapping[str, Any], own: Mapping[str, Any], is_helper: bool
) -> dict[str, Tally] | None:
    """To a fork with the values `own`. Each of `starts` has its parent's outline and its own.

    None if an array does not fit, since the others may be places in it, such as a queue's end.
    """
    taken = {}
    for name, it in tallies.items():
        (old, new), held = starts[name], own.get(name)
        value = _carried(copied(it.value), old, new, held, is_helper)
        if value is not held:
            taken[name] = it._replace(value=value)
        is_left_behind = value is held and old not in (new, it.reached) and shape_of(held)
        if is_left_behind and (is_helper or shape_of(held) != shape_of(it.value)):
            return None
    return taken


def _carried(now: Any, old: Any, new: Any, own: Any, keeps_records: bool) -> Any:
    """What has come to `now` from the outline `old`, had it begun at `new`."""
    reached = outline(now)
    if old in ([], {}) and not keeps_records:
        return own
    if all(isinstance(each, dict) for each in (now, old, new, own)):
        for key, it in own.items():
            starts = old.get(key_outline(key)), new.get(key_outline(key))
            if key in now:
                now[key] = _carried(now[key], *starts, it, keeps_records)
            elif starts[0] is None:
                now[key] = it
        return now
    if new in (old, reached):
        return now
    if all(type(each) is list and len(each) == len(now) for each in (now, old, new, own)):
        return [_carried(*each, keeps_records) for each in zip(now, old, new, own, strict=True)]
    are_numbers = type(reached) is float and type(old) in (int, float) and type(new) in (int, float)
    if old == reached or not are_numbers:
        return own
    # A ramp that was scaled would overshoot its end.
    return now * (new / old) if old and 0 <= reached / old < 1 else now
