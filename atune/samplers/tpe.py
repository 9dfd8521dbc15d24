"""The tree-structured Parzen estimator (Bergstra et al., 2011), with joint kernels.

Its widths and weights are ours, chosen on smooth, rugged, mixed and conditional test functions.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from atune.journal.columns import Floats
from atune.model.spelling import knows_optunas_settings
from atune.samplers.cube import Cube, inside
from atune.samplers.folding import RECENT_ENDINGS, recent_failures
from atune.samplers.parzen import Mixture
from atune.samplers.protocol import Request
from atune.samplers.random import completed_at_random
from atune.samplers.ranking import Rows, best_rows
from atune.samplers.settings import check_count, check_share
from atune.samplers.shortlist import shortlist
from atune.samplers.spaces import group_cubes
from atune.samplers.untried import Tried
from atune.seeding.arrays import evenly_spread
from atune.seeding.streams import sampler_words
from atune.seeding.values import unit

# A good kernel's width is this share of the good trials' standard deviation,
_SPREAD_SHARE = 0.6
# but at least the first over (2 + the good share of the shortlist), and at least the second.
_FIRST_WIDTH, _LEAST_WIDTH = 0.7, 0.003
# A kernel on a grid is at least this share of a step wide, so it reaches its neighbours.
_STEP_SHARE = 0.4
# Far more than a last bit can move a score, even by a step of the table of the normal's mass.
_TIE = 0.01


@knows_optunas_settings
@dataclass(frozen=True)
class Tpe:
    """Proposes where good trials are dense and the others are not. It serves any study.

    After `n_startup_trials` random ones, the best `good_share` of the trials are good, up to
    `max_good`. A proposal is the best of `n_ei_candidates` draws from around them.
    """

    n_startup_trials: int = 10
    n_ei_candidates: int = 24
    good_share: float = 0.15
    max_good: int = 25

    # Raise it together with that of each sampler that calls `completed_by_tpe`.
    version: ClassVar[int] = 2
    libraries: ClassVar[tuple[str, ...]] = ("numpy",)
    avoids_repeats: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_count(self, "n_startup_trials", least=0)
        check_count(self, "n_ei_candidates", least=1, most=4096)
        check_share(self, "good_share", least=1e-6)
        check_count(self, "max_good", least=1)

    def sample(self, request: Request) -> dict[str, Any]:
        params: dict[str, Any] = {}
        # Where trials fail there are no bad ones, so the best candidate would lie there for ever.
        # Each recent failure halves the candidates, and a run of them makes the choice random.
        failures = sum(recent_failures(request.view).values())
        if len(request.view.columns) >= self.n_startup_trials and failures < RECENT_ENDINGS:
            for cube in group_cubes(request):
                params |= self._propose(request, cube, max(1, self.n_ei_candidates >> failures))
        return completed_at_random(request, params)

    def _propose(self, request: Request, cube: Cube, count: int) -> Mapping[str, Any]:
        """O(candidates * shortlisted trials * parameters)."""
        # A trial outside today's ranges would draw proposals to an edge that it says nothing of.
        points, results = shortlist(request.view, cube, inside, self.max_good)
        if not len(points):
            return {}
        share = self.good_share * len(points)
        good = best_rows(results, min(math.ceil(share), self.max_good))
        # Running trials count as bad, which keeps parallel workers apart.
        if len(pending := cube.pending(request)):
            points = np.concatenate([points, pending[inside(pending)]])
        least_width = max(_FIRST_WIDTH / (2 + share), _LEAST_WIDTH)
        # The better of two good trials weighs more, but less so if both are on a front.
        weights = np.arange(len(good), 0, -1.0) ** (2 if results.losses.shape[1] == 1 else 1)
        below, above = _mixtures(cube, points, good, weights, least_width)
        candidates = below.draw(_shares(request, cube, count))
        scores = below.log_density(candidates) - above.log_density(candidates)
        if cube.any_discrete and cube.discrete.all():
            ranked = candidates[np.argsort(-scores, kind="stable")]
            params = Tried(request).first(map(cube.params, ranked))
        else:
            params = cube.params(candidates[scores.argmax()])
        if request.leeway:
            tied = _tied_with(params, cube, candidates, scores)
            asked = [name for name in cube.names if name in request.space]
            request.leeway.rivals.append([{name: each[name] for name in asked} for each in tied])
        return params


def completed_by_tpe(request: Request, params: Mapping[str, Any]) -> dict[str, Any]:
    """A value for each name that was asked for: the one in `params`, or else that of `Tpe()`."""
    rest = {name: each for name, each in request.space.items() if name not in params}
    return completed_at_random(request, {**params, **Tpe().sample(replace(request, space=rest))})


def _tied_with(
    params: Mapping[str, Any], cube: Cube, candidates: Floats, scores: Floats
) -> list[Mapping[str, Any]]:
    """The chosen candidate, and those that scored so like it that rounding could put them first."""
    rows = np.argsort(-scores, kind="stable")
    chosen = next(row for row in rows if cube.params(candidates[row]) == params)
    tied = candidates[np.abs(scores - scores[chosen]) < _TIE]
    return list(map(cube.params, np.unique(tied, axis=0)))


def _mixtures(
    cube: Cube, points: Floats, good: Rows, weights: Floats, least_width: float
) -> tuple[Mixture, Mixture]:
    """The densities of the good points, and of the rest."""
    centres, shares = points[good], (weights / weights.sum())[:, None]
    mean = (shares * centres).sum(axis=0)
    spread = np.sqrt((shares * (centres - mean) ** 2).sum(axis=0))
    widths = np.maximum(_SPREAD_SHARE * spread, least_width)
    # A bad trial rules out less than a good one promises.
    bad_widths = widths / 2
    if cube.any_discrete:
        steps, stray = _STEP_SHARE * cube.cells(mean), cube.choices / (len(good) + 1 + cube.choices)
        widths, bad_widths = np.where(
            cube.categorical, stray, np.maximum([widths, bad_widths], steps)
        )
    # An old trial may have been bad for the sake of another parameter, so it weighs less.
    recency = np.arange(1, len(points) + 1) / len(points)
    recency[good] = 0
    below = Mixture(cube, centres, widths, len(good) * shares[:, 0])
    return below, Mixture(cube, points, bad_widths, recency)


def _shares(request: Request, cube: Cube, count: int) -> Floats:
    """Uniforms for `count` candidates, evenly spread. A word of each name's stream shifts them."""
    keys = (f"atune:tpe:{cube.names[0]}", *cube.names)
    words = sampler_words(request.view.config.seed, request.number, keys)
    return evenly_spread(np.array(list(map(unit, words))), count)
