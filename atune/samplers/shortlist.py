"""The results that a sampler learns from: all in a short study, and a bounded part in a long one.

That part is the latest results, the best of the earlier ones, and an even sample of the rest.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from atune.journal.columns import Columns, Floats
from atune.journal.view import StudyView
from atune.samplers.cube import Cube
from atune.samplers.folding import study_of
from atune.samplers.ranking import Results, Rows, best_rows, thinned

_LATEST, _SAMPLED = 1024, 1024
# The earlier results are gone through once in so many trials.
_BLOCK = 256
_CHOICES_KEPT = 64

Usable = Callable[[Floats], NDArray[np.bool_]]


class Shortlist(NamedTuple):
    """In the order of finishing."""

    points: Floats
    results: Results
    # How many usable results each row stands for, itself included.
    counts: Floats


class _Chosen(dict[object, tuple[Rows, Floats]]):
    """Of the earlier results: the rows, and their counts."""


def shortlist(view: StudyView, cube: Cube, usable: Usable, best: int) -> Shortlist:
    """Of the results whose points are `usable`. At least the `best` best ones are in it."""
    columns, counts = view.columns, np.ones(0)
    if (earlier := (len(columns) - _LATEST) // _BLOCK * _BLOCK) > _SAMPLED:
        caches = study_of(view).caches
        chosen = caches.get(_Chosen) or caches.put(_Chosen())
        key = cube, usable, best, earlier, len(view.set_aside), view.has_constraints
        if key not in chosen:
            if len(chosen) == _CHOICES_KEPT:
                del chosen[next(iter(chosen))]
            chosen[key] = _choose(columns.take(np.arange(earlier)), cube, usable, best)
        rows, counts = chosen[key]
        columns = columns.take(np.concatenate([rows, np.arange(earlier, len(columns))]))
    counts = np.concatenate([counts, np.ones(len(columns) - len(counts))])
    points, results = cube.valued(columns), Results.of(columns)
    if (kept := usable(points)).all():
        return Shortlist(points, results, counts)
    return Shortlist(points[kept], results.take(kept), counts[kept])


def _choose(columns: Columns, cube: Cube, usable: Usable, best: int) -> tuple[Rows, Floats]:
    rows = np.flatnonzero(usable(cube.valued(columns)))
    if len(rows) <= best + _SAMPLED:
        return rows, np.ones(len(rows))
    counts = np.zeros(len(rows))
    counts[best_rows(Results.of(columns).take(rows), best)] = 1
    counts[thinned(np.flatnonzero(counts == 0), _SAMPLED)] = (len(rows) - best) / _SAMPLED
    return rows[counts > 0], counts[counts > 0]
