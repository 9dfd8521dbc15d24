"""The tree-structured Parzen estimator (Bergstra et al., 2011), with joint kernels."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from atune.samplers.cube import Cube, coincide, inside
from atune.samplers.parzen import Mixture
from atune.samplers.protocol import Request
from atune.samplers.random import completed_at_random, joint_stream
from atune.samplers.ranking import Results, best_rows
from atune.samplers.settings import check_count, check_share
from atune.samplers.spaces import group_cubes
from atune.seeding.arrays import uniforms

K = dict(
    spread=0.6,
    floor=1.0,
    fpow=1.0,
    fmin=0.01,
    bad=1.0,
    prior=1.0,
    wpow=1.0,
    cell=0.4,
    cat=1.0,
    catbad=1.0,
    badprior=1.0,
    mo_wpow=0.0,
    mo_spread=0.6,
    cap=1.0,
)


@dataclass(frozen=True)
class Tpe:
    """Proposes where good trials are dense and the others are not. It serves any study."""

    n_startup_trials: int = 10
    n_ei_candidates: int = 24
    good_share: float = 0.15
    max_good: int = 25

    version: ClassVar[int] = 1
    libraries: ClassVar[tuple[str, ...]] = ("numpy",)

    def __post_init__(self) -> None:
        check_count(self, "n_startup_trials", least=0)
        check_count(self, "n_ei_candidates", least=1, most=4096)
        check_share(self, "good_share", least=1e-6)
        check_count(self, "max_good", least=1)

    def sample(self, request: Request) -> dict[str, Any]:
        params: dict[str, Any] = {}
        if len(request.view.columns) >= self.n_startup_trials:
            for cube in group_cubes(request):
                params |= self._propose(request, cube)
        return completed_at_random(request, params)

    def _propose(self, request: Request, cube: Cube) -> dict[str, Any]:
        """O(candidates * trials * parameters), with nothing kept but the view's columns."""
        columns = request.view.columns
        points, results = cube.valued(columns), Results.of(columns)
        if not (held := inside(points)).all():
            points, results = points[held], results.take(held)
        if not len(points):
            return {}
        count = min(math.ceil(self.good_share * len(points)), self.max_good)
        good = best_rows(results, count)
        if len(pending := cube.pending(request)):
            points = np.concatenate([points, pending[inside(pending)]])
        several = results.losses.shape[1] > 1
        weights = np.arange(count, 0, -1.0) ** K["mo_wpow" if several else "wpow"]
        weights *= count / weights.sum()
        centres = points[good]
        mean = weights @ centres / count
        spread = np.sqrt(weights @ (centres - mean) ** 2 / count)
        least = max(K["fmin"], K["floor"] / (len(points) * self.good_share + 2) ** K["fpow"])
        widths = np.minimum(
            np.maximum(K["mo_spread" if several else "spread"] * spread, least), K["cap"]
        )
        bad_widths = widths * K["bad"]
        if cube.any_discrete:
            cells = K["cell"] * cube.cells(mean)
            stray = np.minimum(K["cat"] * cube.choices / (count + 1 + cube.choices), 1)
            widths = np.where(cube.categorical, stray, np.maximum(widths, cells))
            bad_widths = np.where(
                cube.categorical, np.minimum(stray * K["catbad"], 1), np.maximum(bad_widths, cells)
            )
        others = np.ones(len(points))
        others[good] = 0
        below = Mixture(cube, centres, widths, weights, K["prior"])
        above = Mixture(cube, points, bad_widths, others, K["badprior"])
        stream = joint_stream(request, f"tpe:{cube.names[0]}")
        candidates = below.draw(uniforms(stream, self.n_ei_candidates, len(cube) + 1))
        scores = below.log_density(candidates) - above.log_density(candidates)
        if cube.discrete.all() and len(columns.name_sets) == 1:
            scores -= 1e6 * coincide(candidates, points)
        return cube.params(candidates[scores.argmax()])


def completed_by_tpe(request: Request, params: Mapping[str, Any]) -> dict[str, Any]:
    """A value for each name that was asked for: the one in `params`, or else that of `Tpe()`."""
    rest = {name: each for name, each in request.space.items() if name not in params}
    drawn = Tpe().sample(replace(request, space=rest)) if rest else {}
    return {name: params[name] if name in params else drawn[name] for name in request.space}
