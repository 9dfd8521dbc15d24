"""What a script has changed in a variable of a module that it imported.

Each rule takes the `worker`'s value, this process's `own`, and that of one more `fresh` import in
the worker's environment. What those two imports agree on, and the worker does not, is the script's
doing. The rest is the import's own: the time, a count of GPUs, an unseeded split.
"""

from argparse import Namespace
from collections.abc import Container, Iterator, Sized
from copy import copy
from types import SimpleNamespace
from typing import Any

from atune.runners.fingerprints import is_library
from atune.runners.variables import ABSENT, digest_of

_DEEPEST = 6

Path = tuple[Any, ...]


def members(value: Any) -> dict[Any, Any] | None:
    """Of a dict, a namespace or an object of the user's class, to read and to write."""
    kind = type(value)
    if issubclass(kind, dict):
        return value  # type: ignore[no-any-return]
    is_users = not (is_library(kind.__module__) or issubclass(kind, type))
    if (is_users or kind in (Namespace, SimpleNamespace)) and kind.__dictoffset__:
        return None if isinstance(value, list | set | tuple) else vars(value)
    return None


def changes(worker: Any, own: Any, fresh: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Where in the value, and what belongs there."""
    if _are_same(worker, own):
        return
    if len(path) < _DEEPEST and (trios := _by_member(worker, own, fresh)) is not None:
        for key, trio in trios.items():
            yield from changes(*trio, (*path, key))
    elif _are_same(own, fresh):
        yield path, worker


def change(value: Any, path: Path, new: Any, spared: Container[int] = ()) -> None:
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


def is_drawn(worker: Any, own: Any, fresh: Any, depth: int = 0) -> bool:
    """Whether each import gives it other data, which goes with that import's other variables."""
    if _are_same(own, fresh) or _are_same(worker, fresh):
        return False
    if members(own) is None:
        return _is_data(own) and not _are_same_names(own, fresh)
    trios = _by_member(worker, own, fresh) if depth < _DEEPEST else None
    return not trios or any(is_drawn(*trio, depth + 1) for trio in trios.values())


def own_parts(worker: Any, own: Any, fresh: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """What this process should keep of its own: a count of its GPUs, or an order of columns."""
    if _are_same(own, fresh):
        return
    if len(path) < _DEEPEST and (trios := _by_member(worker, own, fresh)) is not None:
        for key, trio in trios.items():
            yield from own_parts(*trio, (*path, key))
    elif _are_same(worker, fresh) or _is_data(own):
        yield path, own


def _is_data(value: Any) -> bool:
    """A library's config has keys, and so has a data frame."""
    kind = type(value)
    is_config = hasattr(kind, "keys") and not hasattr(kind, "shape")
    return isinstance(value, Sized) and not (isinstance(value, str) or is_config)


def _are_same_names(one: Any, other: Any) -> bool:
    """In any order, and but for one, as among tags that include the time."""
    if not (isinstance(one, list | tuple) and isinstance(other, list | tuple)):
        return False
    return all(isinstance(it, str) for it in (*one, *other)) and len({*one} - {*other}) <= 1


def _by_member(worker: Any, own: Any, fresh: Any) -> dict[Any, tuple[Any, Any, Any]] | None:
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
