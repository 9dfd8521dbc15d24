"""What a checkpoint holds of a training's values at one moment."""

import os
from collections.abc import Collection
from itertools import islice
from pathlib import PurePath
from typing import Any, NamedTuple

from atune.integrations.state import clocks
from atune.integrations.state.index import Place
from atune.integrations.state.nodes import MOST_MEMBERS, WHOLE, Absent, Array, leaves
from atune.integrations.state.rules import History, is_unsaved
from atune.integrations.state.watch import Watch
from atune.integrations.torch_state import checksum

# A larger array that only the start hooks set, such as a teacher's, is compared and not saved.
_MOST_SET_UP = 2**20


class Snapshot(NamedTuple):
    histories: dict[Place, History]
    # One pickle of all that can be saved, so that what they share stays shared. Or the error.
    values: Any
    # The files that a value names.
    files: dict[Place, list[str]]
    clocks: dict[Place, int]
    since: clocks.Moment
    taken: clocks.Moment
    scores: list[float]


def take(watch: Watch, compared: Collection[Place]) -> Snapshot:
    """As of its last look."""
    histories = {place: watch.history(place) for place in watch.causes}
    values: dict[Place, Any] = {
        place: Absent
        for place, it in histories.items()
        if not is_unsaved(it.reached) and (it.has_moved or place not in compared)
    }
    holders = {path for path, _ in values}
    values |= {place: it for place, it in watch.index.values(holders) if place in values}
    values |= {place: _ThisProcess() for place, it in values.items() if _is_pid(place, it)}
    files = {place: found for place, it in values.items() if (found := _files_in(it))}
    readings = {place: it for place, it in watch.clocks.items() if not histories[place].has_moved}
    try:
        dumped = watch.index.names.dumped(values)
    except Exception as error:  # It lies outside a sample, or a thread has changed it since.
        dumped = repr(error)
    return Snapshot(histories, dumped, files, readings, watch.since, clocks.now(), watch.scores)


def only_compared(watch: Watch) -> set[Place]:
    """After the start hooks. A copy of the weights is saved, since a later run's would differ."""
    large = {
        (path, key): node.target
        for path, key in watch.causes
        if key == WHOLE
        and isinstance(node := watch.index.nodes[path], Array)
        and node.target.nbytes > _MOST_SET_UP
    }
    weights = {*map(checksum, watch.roots().weights if large else ())}
    return {place for place, it in large.items() if checksum(it) not in weights}


class _ThisProcess:
    """A collator notes its process's id, and seeds itself again in any other."""

    def __reduce__(self) -> Any:
        return os.getpid, ()


def _is_pid(place: Place, value: Any) -> bool:
    return type(value) is int and value == os.getpid() and "pid" in str(place[1])


def _files_in(value: Any) -> list[str]:
    """Among its first members, since each text costs a look at the disk."""
    found = islice(leaves(value), MOST_MEMBERS)
    paths = (str(it) for it in found if issubclass(type(it), str | PurePath))
    return [it for it in paths if os.path.isfile(it) or (os.sep in it[1:] and os.path.isdir(it))]
