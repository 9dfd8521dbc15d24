"""What a script has changed in a variable of a module that it imported.

Each rule takes the `worker`'s value, this process's `own`, and that of one more `fresh` import in
the worker's environment. What those two imports agree on, and the worker does not, is the script's
doing. The rest is the import's own: the time, a count of GPUs, an unseeded split.
"""

from argparse import Namespace
from collections.abc import Callable, Container, Iterator, Sized
from copy import copy
from dataclasses import is_dataclass
from operator import ne
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any

from atune.runners.fingerprints import is_library
from atune.runners.variables import ABSENT, digest_of

_DEEPEST = 6

Path = tuple[Any, ...]
Trio = tuple[Any, Any, Any]


def members(value: Any) -> dict[Any, Any] | None:
    """Of a dict, a namespace or an object of the user's class, to read and to write."""
    kind = type(value)
    if issubclass(kind, dict):
        return value  # type: ignore[no-any-return]
    is_users = not (is_library(kind.__module__) or issubclass(kind, type))
    if (is_users or kind in (Namespace, SimpleNamespace)) and kind.__dictoffset__:
        return None if isinstance(value, list | set | tuple) else vars(value)
    return None


def sections(value: Any) -> set[int]:
    """The ids of a value, and of the lists and the objects with members among its members."""
    queue, found = [value], {id(value)}
    for each in queue:
        for part in each if type(each) is list else (members(each) or {}).values():
            if id(part) not in found and (type(part) is list or members(part) is not None):
                found.add(id(part))
                queue.append(part)
    return found


def changes(trio: Trio, also: Callable[[Any], bool]) -> dict[Path, Any]:
    """Where in the value, and what belongs there. `also` takes parts that each import computes."""
    return {
        path: worker
        for path, (worker, own, fresh) in _differences(trio)
        if _are_same(own, fresh) or (also(own) and not _are_same(worker, fresh))
    }


def change(value: Any, path: Path, new: Any, spared: Container[int]) -> None:
    """In place, so that all who hold the value see it. A part whose id is `spared` is copied."""
    held = members(value)
    assert held is not None
    if path[1:]:
        if id(held[path[0]]) in spared:
            held[path[0]] = copy(held[path[0]])
        change(held[path[0]], path[1:], new, spared)
    elif new is ABSENT:
        held.pop(path[0], None)
    elif not _are_same(held.get(path[0], ABSENT), new):  # Another change may have made it so.
        held[path[0]] = new


def is_drawn(trio: Trio) -> bool:
    """Whether each import gives it other data, which goes with that import's other variables."""
    return not all(
        _are_same(own, fresh) or _is_setting(own) or (path and _differ_in_a_name(own, fresh))
        for path, (_, own, fresh) in _differences(trio)
    )


def own_settings(trio: Trio) -> dict[Path, Any]:
    """The members that only this process has otherwise, such as a count of its GPUs."""
    return {
        path: own
        for path, (worker, own, fresh) in _differences(trio)
        if path and _are_same(worker, fresh)
    }


def _is_setting(value: Any) -> bool:
    """A single value, such as a number or a time, or a closed config."""
    kind: Any = type(value)
    is_single = kind.__hash__ not in (None, object.__hash__) and not isinstance(value, Sized)
    return is_single or is_text(value) or is_closed_config(value)


def is_closed_config(value: Any) -> bool:
    """One without `members`, such as OmegaConf's, is taken whole. A data frame has keys too."""
    kind = type(value)
    has_keys = hasattr(kind, "keys") and not hasattr(kind, "shape")
    return (has_keys or is_dataclass(kind)) and members(value) is None


def is_text(value: Any) -> bool:
    return isinstance(value, str | PurePath)


def _differ_in_a_name(one: Any, other: Any) -> bool:
    """As tags do that include the time."""
    if not (isinstance(one, list | tuple) and type(other) is type(one) and len(one) == len(other)):
        return False
    return all(map(is_text, (*one, *other))) and sum(map(ne, one, other)) == 1


def _differences(trio: Trio, path: Path = ()) -> Iterator[tuple[Path, Trio]]:
    """The smallest parts in which the worker's value is not this process's."""
    if _are_same(*trio[:2]):
        return
    if len(path) < _DEEPEST and (trios := _by_member(*trio)) is not None:
        for key, each in trios.items():
            yield from _differences(each, (*path, key))
    else:
        yield path, trio


def _by_member(worker: Any, own: Any, fresh: Any) -> dict[Any, Trio] | None:
    """None too if they are dealt out at random, as rows are to folds, and may agree by chance."""
    theirs, ours, others = members(worker), members(own), members(fresh)
    if theirs is None or ours is None or others is None:
        return None
    if type(worker) is not type(own) or ours.keys() != others.keys():
        return None
    trios = {
        key: (theirs.get(key, ABSENT), ours.get(key, ABSENT), others.get(key, ABSENT))
        for key in {**theirs, **ours}
    }
    digests = [[*map(digest_of, trio)] for trio in trios.values()]
    drawn = {mine for given, mine, other in digests if other not in (given, mine)}
    moved = {mine: other for _, mine, other in digests if mine != other}
    is_dealt = drawn & {other for *_, other in digests} or moved.keys() & moved.values()
    return None if is_dealt else trios


def _are_same(one: Any, other: Any) -> bool:
    return digest_of(one) == digest_of(other)
