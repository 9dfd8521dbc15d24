"""Which of the values that a checkpoint has of one object a resumed trial or a fork takes."""

import os
from collections.abc import Container, Mapping
from enum import IntFlag, auto
from pathlib import PurePath
from typing import Any, NamedTuple

from atune.integrations.tally_outlines import key_outline, outline
from atune.integrations.tally_values import CLOCKS, copied, is_array, leaves, shape_of


class Cause(IntFlag):
    """What has changed a value."""

    START_HOOKS = auto()
    # The sanity check or the first batch, which fill caches.
    FIRST_USE = auto()
    TRAINING = auto()
    VALIDATION = auto()
    # A checkpoint has found changes that no outline showed. They may be scores, so a fork has none.
    UNKNOWN = auto()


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
    # Each path in it, and whether it led to something at the checkpoint.
    paths: tuple[tuple[str, bool], ...] = ()

    @property
    def is_setup(self) -> bool:
        """Whether only that has changed it which each run does again."""
        return not self.cause & (Cause.TRAINING | Cause.VALIDATION | Cause.UNKNOWN)

    @property
    def is_collected(self) -> bool:
        """Whether training has filled an empty container with arrays, such as sums of weights."""
        arrays = filter(is_array, leaves(self.value))
        return self.begun in ([], {}) and bool(shape_of(next(arrays, None)))

    def is_counted(self, counts: Container[int]) -> bool:
        """Whether it is a list with a single value for each step of a count, such as losses."""
        is_list = type(self.value) is list and len(self.value) in counts
        return is_list and not any(map(shape_of, self.value))


Changed = Mapping[str, Tally]


def resumed(tallies: Changed, built: Mapping[str, Any], is_helper: bool) -> Changed | None:
    """`built` has this run's outlines. What began otherwise may be shared with other trials.

    None for a helper of which that is true.
    """
    unlike = {name: it for name, it in tallies.items() if it.built != built.get(name)}
    # An array may just be random or unfilled. A copy in its place harms no other trial.
    arrays = {name: it for name, it in unlike.items() if hasattr(it.value, "shape")}
    clocks = {name for name, it in unlike.items() if type(it.value) in CLOCKS}
    if is_helper and unlike.keys() - arrays.keys() - clocks:
        return None
    apart = {name: it._replace(is_original=False) for name, it in arrays.items()}
    return {name: it for name, it in tallies.items() if name not in unlike} | apart


def is_doubtful(name: str, tally: Tally, lost_beside: int, lost_anywhere: int) -> bool:
    """Whether it may stand for something that this run has not made, such as a hook or a file.

    The last two are the causes of what is lost, in its own object and in any.
    """
    is_private = name.startswith("_")
    if any(existed and not os.path.exists(path) for path, existed in tally.paths):
        return True
    if is_private and tally.value is True:
        return not tally.cause & Cause.TRAINING or bool(lost_anywhere & Cause.TRAINING)
    if not tally.is_setup:
        return is_private and bool(lost_beside & Cause.TRAINING)
    if tally.cause & Cause.FIRST_USE:  # Such as the key of a cache.
        return bool(lost_beside)
    # This run's start hooks have set it too: a name, a folder or a clock is better new.
    return isinstance(tally.value, str | PurePath) or (is_private and not shape_of(tally.value))


def inherited(
    tallies: Changed, is_helper: bool, is_callback: bool, has_other_batches: bool
) -> Changed:
    """What training has moved. A fork's scores, records, files and set-up are its own."""
    trained = {name: it for name, it in tallies.items() if it.cause & Cause.TRAINING}
    if is_helper:
        if not trained or any(it.paths for it in trained.values()):
            return {}
        scored = {name: it for name, it in tallies.items() if it.cause & Cause.VALIDATION}
        return trained | {name: it for name, it in scored.items() if shape_of(it.value)}
    # Sums that began again would be divided by the parent's count.
    counts = {it.value for it in trained.values() if type(it.value) is int}
    keeps_sums = is_callback and bool(counts)
    return {
        name: it
        for name, it in trained.items()
        if (it.begun not in ([], {}) or (keeps_sums and it.is_collected) or it.is_counted(counts))
        and not it.paths
        # Such as a recurrent state, which has a row for each of a batch's.
        and not (has_other_batches and it.begun is None and shape_of(it.value))
    }


def carried(
    tallies: Changed, starts: Mapping[str, Any], own: Mapping[str, Any], is_helper: bool
) -> Changed | None:
    """To a fork with the values `own`. Each of `starts` has its parent's outline and its own.

    None if an array does not fit, since the others may be places in it, such as a queue's end.
    """
    taken = {}
    for name, it in tallies.items():
        (old, new), held = starts[name], own.get(name)
        keeps_records = is_helper or it.begun in ([], {})  # `inherited` has chosen it.
        value = _from_own_start(copied(it.value), old, new, held, keeps_records)
        if value is not held:
            taken[name] = it._replace(value=value)
            continue
        is_left_behind = old not in (new, it.reached) and shape_of(held)
        if is_left_behind and (is_helper or shape_of(held) != shape_of(it.value)):
            return None
    return taken


def _from_own_start(now: Any, old: Any, new: Any, own: Any, keeps_records: bool) -> Any:
    """What has come to `now` from the outline `old`, had it begun at `new`."""
    reached = outline(now)
    if old in ([], {}) and not keeps_records:
        return own
    if all(isinstance(each, dict) for each in (now, old, new, own)):
        for key, it in own.items():
            starts = old.get(key_outline(key)), new.get(key_outline(key))
            if key in now:
                now[key] = _from_own_start(now[key], *starts, it, keeps_records)
            elif starts[0] is None:
                now[key] = it
        return now
    if new in (old, reached):
        return now
    if all(type(each) is list and len(each) == len(now) for each in (now, old, new, own)):
        return [
            _from_own_start(*each, keeps_records) for each in zip(now, old, new, own, strict=True)
        ]
    are_numbers = type(reached) is float and type(old) in (int, float) and type(new) in (int, float)
    if old == reached or not are_numbers:
        return own
    # A ramp that was scaled would overshoot its end.
    return now * (new / old) if old and 0 <= reached / old < 1 else now
