"""Where `Auto` looks before it has a model, and what it makes of the user's own configuration."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from atune.journal.caches import Caches, Saved
from atune.journal.columns import Floats
from atune.journal.view import study_of
from atune.model.distributions import Space, can_hold
from atune.model.states import RUNNING
from atune.model.trial import FrozenTrial
from atune.samplers.cube import Cube, cube_of, value_at
from atune.samplers.protocol import Request
from atune.seeding.streams import SAMPLER, Stream, trial_seed

Params = Mapping[str, Any]

# Each so many trials put one value in each equal part of every range.
_STRATA = 5
# How far from the prior, as a share of a range, the lean toward it is half gone.
_PRIOR_WIDTH = 0.25


def middle(space: Space) -> dict[str, Any]:
    return {name: value_at(0.5, each) for name, each in space.items()}


def spread(request: Request, space: Space) -> dict[str, Any]:
    """A Latin hypercube, one name at a time, so that it needs no space in advance."""
    block, turn = divmod(request.number + _STRATA - 1, _STRATA)
    seed, params = trial_seed(request.view.config.seed, block, SAMPLER), {}
    for name, each in space.items():
        stream = Stream(seed, f"atune:spread:{name}")
        words, shares = stream.words(_STRATA), [stream.unit() for _ in range(_STRATA)]
        params[name] = value_at((sorted(words).index(words[turn]) + shares[turn]) / _STRATA, each)
    return params


def prior_in(prior: Params, space: Space) -> dict[str, Any]:
    """Its values for these ranges. A number outside its range becomes the nearest one inside."""
    params = {}
    for name, each in space.items():
        if name in prior and can_hold(each, value := prior[name]):
            if each.contains(value):
                params[name] = value
            elif each.kind != "categorical" and value == value:
                place = cube_of({name: each}).point({name: value}, {name: each})[0]
                params[name] = value_at(0.0 if np.isnan(place) else place, each)
    return params


def nearness(prior: Params, cube: Cube, points: Floats) -> Floats:
    """The logarithm of a density around the prior. Its tails are long, as that may be wrong."""
    held = prior_in(prior, cube.space)
    gaps = np.abs(points - cube.point(held, {name: cube.space[name] for name in held}))
    gaps = np.nan_to_num(np.where(cube.categorical, 0.5 * (gaps > 1e-9), gaps))
    logs: Floats = -np.log1p((gaps / _PRIOR_WIDTH) ** 2).sum(axis=1)
    return logs


class _Tries:
    """For each prior, the place in the order of finishing of the trial that tried it."""

    def __init__(self, caches: Caches, sampler: str) -> None:
        self.seen, self.places = 0, dict[str, int]()
        caches.resume(f"priors of {sampler}", self._load, self._save)

    def _save(self, view: object, keep: object) -> Any:
        return self.seen, {**self.places}

    def _load(self, saved: Saved) -> None:
        self.seen, self.places = saved.content


class _TriesBySampler(dict[str, _Tries]):
    """A subclass of `Auto` reads only the notes that bear its own name."""


def is_prior_due(request: Request, sampler: str, prior: Params) -> bool:
    """Whether no trial has tried the prior, and no earlier one is about to."""
    view, key, caches = request.view, _key(prior), study_of(request.view).caches
    known = caches.get(_TriesBySampler) or caches.put(_TriesBySampler())
    tries = known[sampler] = known.get(sampler) or _Tries(caches, sampler)
    for place, number in enumerate(view.finished(tries.seen), tries.seen):
        if (note := view.note(number, sampler)) and "prior" in note.content:
            tries.places.setdefault(_key(note.content["prior"]), place)
    tries.seen = max(tries.seen, view.finished_count)
    if tries.places.get(key, view.finished_count) < view.finished_count:
        return False
    for other in view.pending:
        note = view.note(other.number, sampler)
        if note and _key(note.content.get("prior", {})) == key:
            return False
        is_next = other.number < request.number and other.state is RUNNING and not other.params
        if is_next and not note:
            return False
    return True


def warn_of_misfits(prior: Params, trial: FrozenTrial) -> None:
    """For the trial that tried the prior. Only now are its names and ranges known."""
    for name, value in prior.items():
        if name not in trial.params:
            text = "the prior names %r, which trial %d never asked for"
            logging.getLogger("atune").warning(text, name, trial.number)
        elif not (can_hold(each := trial.distributions[name], value) and each.contains(value)):
            text = "the prior's %s=%r is not in %s, so trial %d used %r"
            logging.getLogger("atune").warning(
                text, name, value, each, trial.number, trial.params[name]
            )


def _key(prior: Params) -> str:
    return repr(sorted(prior.items()))
