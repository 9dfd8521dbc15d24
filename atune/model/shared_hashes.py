"""Lets a set or a dict of Optuna's states and directions find ours.

A set compares hashes before it asks for equality. Ours hash as their text, which sets of strings
rely on, and Optuna's as numbers. So once atune's are handed out, Optuna's take their hashes.
"""

import gc
import logging
import sys
from collections import Counter, OrderedDict, defaultdict
from functools import cache
from typing import Any

from atune.model.states import TrialState

_REFILLABLE = (set, dict, defaultdict, OrderedDict, Counter)
_unshared = {"optuna.trial._state": "TrialState", "optuna.study._study_direction": "StudyDirection"}


@cache
def share_hashes() -> None:
    """Now, or as Optuna is imported. This never imports it."""
    _share_with_loaded()
    if _unshared:
        sys.meta_path.insert(0, _Importing)


class _Importing:
    """Finds no module. Optuna imports many more of its own after those two."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if _unshared and name.startswith("optuna."):
            _share_with_loaded()


def _share_with_loaded() -> None:
    for module, name in [*_unshared.items()]:
        theirs = getattr(sys.modules.get(module), name, None)
        if theirs and _unshared.pop(module, None):
            _share(theirs)


def _share(theirs: Any) -> None:
    # Those that hold one already have filed it under its old hash.
    holders: list[Any] = [
        each
        for each in gc.get_referrers(*theirs)
        if isinstance(each, set | frozenset | dict) and theirs in map(type, [*each])
    ]
    if any(type(each) not in _REFILLABLE for each in holders):
        logging.getLogger("atune").warning(
            "a frozen set or dict holds Optuna's %s, so no set or dict of these will find "
            "atune's. Make it a tuple or a plain set",
            theirs.__name__,
        )
        return
    contents = [dict.fromkeys(each) if isinstance(each, set) else each for each in holders]
    items = [[*each.items()] for each in contents]
    texts = {each.name: TrialState._spelt_as(each) or each.name.lower() for each in theirs}
    theirs.__hash__ = lambda member: hash(texts[member._name_])
    for holder, pairs in zip(holders, items, strict=True):
        holder.clear()
        holder.update(dict(pairs))
