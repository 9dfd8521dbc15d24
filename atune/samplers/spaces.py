"""Which parameters a sampler models together.

These sets come from the view and not from what a request happens to hold, so a name gets the same
value whether it is proposed ahead or on demand.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from atune.journal.view import study_of
from atune.model.distributions import Distribution
from atune.samplers.cube import Cube, cube_of, has_one_value
from atune.samplers.protocol import Request


def shared_cube(request: Request) -> Cube:
    """The declared space, or else the names that all valued trials share. It may be empty."""
    name_sets = request.view.columns.name_sets
    shared = frozenset.intersection(*name_sets) if name_sets else ()
    names, columns = dict(request.view.config.space or {}), request.view.columns
    if study_of(request.view).carried:
        # A name that most results lack would keep them all out of the model.
        lacking = {k: np.isnan(columns.param(k, d)) for k, d in names.items() if k not in shared}
        names = {
            k: d for k, d in names.items() if k in shared or 2 * lacking[k].sum() <= len(columns)
        }
    return cube_for(request, names if request.view.config.space else shared)


def group_cubes(request: Request) -> Iterator[Cube]:
    """Each group of names that always occur together, if the request asks for one of them."""
    name_sets = request.view.columns.name_sets
    grouped: set[str] = set()
    for name in request.space:
        if name not in grouped and (holders := [names for names in name_sets if name in names]):
            others = [names for names in name_sets if name not in names]
            group = frozenset.intersection(*holders).difference(*others)
            grouped |= group
            if cube := cube_for(request, group):
                yield cube


def cube_for(request: Request, names: Iterable[str]) -> Cube:
    """Those of `names` that can vary, each with its range as requested or else as last seen."""
    space = {name: request.space.get(name) or _last_seen(request, name) for name in sorted(names)}
    return cube_of({name: each for name, each in space.items() if not has_one_value(each)})


def _last_seen(request: Request, name: str) -> Distribution:
    view = request.view
    return view.known_space.get(name) or view.columns.latest_distribution(name)
