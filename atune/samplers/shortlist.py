"""The results that a sampler learns from: all in a short study, and a bounded part in a long one.

That part is the latest results, the best of the earlier ones, and an even sample of the rest.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from atune.journal.columns import Columns, Floats
from atune.journal.view import StudyView, study_of
from atune.samplers.cube import Cube
from atune.samplers.ranking import Results, Rows, best_rows, thinned

_LATEST, _SAMPLED = 512, 512
# The earlier results are gone through once in so many trials.
_BLOCK = 256
_CHOICES_KEPT = 64
_ROWS_AT_ONCE = 2**15

Usable = Callable[[Floats], NDArray[np.bool_]]


class _Chosen(dict[object, Rows]):
    """The rows that were chosen among the earlier results."""


def shortlist(view: StudyView, cube: Cube, usable: Usable, best: int) -> tuple[Floats, Results]:
    """Points that are `usable`, in the order of finishing. The `best` best are among them."""
    columns = view.columns
    if (earlier := (len(columns) - _LATEST) // _BLOCK * _BLOCK) > _SAMPLED:
        caches = study_of(view).caches
        chosen = caches.get(_Chosen) or caches.put(_Chosen())
        key = cube, usable, best, earlier, len(view.set_aside), view.has_constraints
        if key not in chosen:
            if len(chosen) == _CHOICES_KEPT:
                del chosen[next(iter(chosen))]
            chosen[key] = _choose(columns.take(np.arange(earlier)), cube, usable, best)
        columns = columns.take(np.concatenate([chosen[key], np.arange(earlier, len(columns))]))
    points, results = cube.valued(columns), Results.of(columns)
    return (
        (points, results) if (kept := usable(points)).all() else (points[kept], results.take(kept))
    )


def _choose(columns: Columns, cube: Cube, usable: Usable, best: int) -> Rows:
    # In parts, as a million points at once would take more memory than the whole study.
    parts = np.array_split(np.arange(len(columns)), 1 + len(columns) // _ROWS_AT_ONCE)
    rows = np.concatenate([part[usable(cube.valued(columns.take(part)))] for part in parts])
    if len(rows) <= best + _SAMPLED:
        return rows
    leaders = rows[best_rows(Results.of(columns).take(rows), best)]
    return np.union1d(leaders, thinned(rows, _SAMPLED))
