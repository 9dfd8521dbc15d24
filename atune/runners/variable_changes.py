"""What a script has changed in a variable of a module that it imported.

Each rule takes the `worker`'s value, this process's `own`, and that of one more `fresh` import in
the worker's environment. What those two imports agree on, and the worker does not, is the script's
doing. The rest is the import's own: the time, a count of GPUs, an unseeded split.
"""

from argparse import Namespace
from collections.abc import Callable, Container, Iterator, Sized
from copy import copy
from dataclasses import is_dataclass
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
    else:
        held[path[0]] = new


def is_drawn(trio: Trio) -> bool:
    """Whether each import gives it other data, which goes with that import's other variables."""
    return not all(
        is_setting(own) or _are_same_names(own, fresh)
        for _, (worker, own, fresh) in _differences(trio)
        if not (_are_same(own, fresh) or _are_same(worker, fresh))
    )


def is_setting(value: Any) -> bool:
    """A single value, such as a number or a time, or a config that has no `members`."""
    kind: Any = type(value)
    if is_dataclass(kind) and not kind.__dictoffset__:
        return True
    if isinstance(value, Sized) and not is_text(value):  # A data frame has keys too.
        return hasattr(kind, "keys") and not (hasattr(kind, "shape") or isinstance(value, dict))
    return kind.__hash__ not in (None, object.__hash__)


def is_text(value: Any) -> bool:
    return isinstance(value, str | PurePath)


def _are_same_names(one: Any, other: Any) -> bool:
    """In any order, and but for one, as among tags that include the time."""
    if not (isinstance(one, list | tuple) and isinstance(other, list | tuple)):
        return False
    return all(isinstance(it, str) for it in (*one, *other)) and len({*one} - {*other}) <= 1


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
    return trios if drawn.isdisjoint(other for *_, other in digests) else None


def _are_same(one: Any, other: Any) -> bool:
    return digest_of(one) == digest_of(other)
