"""NSGA-II (Deb et al., 2002), with constrained domination."""

from bisect import bisect_right
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from atune.journal.columns import Floats
from atune.journal.view import StudyView
from atune.samplers.cube import Cube, coincide
from atune.samplers.folding import Cache, Valued, not_set_aside, results_of, valued_since
from atune.samplers.protocol import Proposal, Request
from atune.samplers.random import completed_at_random, joint_stream
from atune.samplers.ranking import crowding, fronts
from atune.samplers.settings import check_count, check_share
from atune.samplers.spaces import cube_for
from atune.seeding.arrays import uniforms
from atune.seeding.streams import Stream

K = dict(cross=15, mut=20, share=0.5, tour=2, swap=0.5, rate=1.0)
_MAX_REDRAWS = 16


@dataclass(frozen=True)
class Nsga2:
    """Breeds trials from a population that is spread along the Pareto front.

    Every `population_size` valued trials close a generation, whoever proposed them. The chance
    that a parameter mutates is by default one over their number.
    """

    population_size: int = 50
    crossover_prob: float = 0.9
    mutation_prob: float | None = None
    _cache: Cache["_Generations"] = field(
        default_factory=Cache, init=False, repr=False, compare=False
    )

    version: ClassVar[int] = 1
    libraries: ClassVar[tuple[str, ...]] = ("numpy",)

    def __post_init__(self) -> None:
        check_count(self, "population_size", least=2)
        check_share(self, "crossover_prob")
        if self.mutation_prob is not None:
            check_share(self, "mutation_prob")

    def sample(self, request: Request) -> Proposal:
        view = request.view
        with self._cache.borrow(view, lambda: _Generations(self.population_size)) as generations:
            generation, population = generations.at(view)
        if not (population := not_set_aside(view, population, view.seq)):
            return Proposal(completed_at_random(request, {}), {"generation": generation})
        stream = joint_stream(request, "nsga2")
        for _ in range(_MAX_REDRAWS):
            # The population is sorted, so a tournament is won by the lower index.
            parents = [
                population[min(stream.below(len(population)) for _ in range(K["tour"]))]
                for _ in range(2)
            ]
            cube = cube_for(request, {*parents[0].params, *parents[1].params})
            params, is_new = self._breed(request, cube, parents, stream) if cube else ({}, True)
            if is_new:
                break
        note = {"generation": generation, "parents": [parent.number for parent in parents]}
        return Proposal(completed_at_random(request, params), note)

    def _breed(
        self, request: Request, cube: Cube, parents: list[Valued], stream: Stream
    ) -> tuple[dict[str, Any], bool]:
        """A child, and whether it differs from every valued and running trial."""
        points = np.array([cube.point(parent.params, parent.space) for parent in parents])
        # A value that only one parent has in range comes from that parent.
        held = np.abs(points - 0.5) <= 0.5 + 1e-9
        spare, swaps, blends, spreads, mutations, shifts = uniforms(stream, 6, len(cube))
        mother, father = np.where(held, points, np.where(held[::-1], points[::-1], spare)).clip(
            0, 1
        )
        child = mother
        if stream.unit() < self.crossover_prob:
            swapped = swaps < K["swap"]
            near, far = np.where(swapped, father, mother), np.where(swapped, mother, father)
            blended = (blends < K["share"]) & ~cube.categorical
            child = np.where(blended, crossed(near, far, spreads), near)
        rate = K["rate"] / len(cube) if self.mutation_prob is None else self.mutation_prob
        mutants = np.where(cube.categorical, shifts, mutated(child, shifts))
        child = cube.snap(np.where(mutations < rate, mutants, child).clip(0, 1))
        tried = np.concatenate([cube.valued(request.view.columns), cube.pending(request)])
        # A name that a trial did not use cannot set it apart.
        tried = np.where(np.isnan(tried) & ~np.isnan(tried).all(axis=1)[:, None], child, tried)
        return cube.params(child), not coincide(child[None], tried)[0]


class _Generations:
    """Each population so far, best first, and the seq from which it holds."""

    def __init__(self, size: int) -> None:
        self._size, self._seen = size, 0
        self._seqs = [0]
        self._populations: list[list[Valued]] = [[]]
        self._children: list[Valued] = []

    def at(self, view: StudyView) -> tuple[int, list[Valued]]:
        for trial in valued_since(view, self._seen):
            self._children = not_set_aside(view, [*self._children, trial], trial.seq)
            if len(self._children) == self._size:
                pool = not_set_aside(view, self._populations[-1], trial.seq) + self._children
                self._populations.append(survivors(pool, self._size))
                self._seqs.append(trial.seq)
                self._children = []
        self._seen = max(self._seen, view.finished_count)
        generation = bisect_right(self._seqs, view.seq) - 1
        return generation, self._populations[generation]


def survivors(pool: list[Valued], count: int) -> list[Valued]:
    """The best `count`, in order: by front, and within a front by the room around them."""
    results = results_of(pool)
    rows: list[int] = []
    for front in fronts(results):
        room = crowding(results.losses[front])
        rows += front[np.lexsort((results.numbers[front], -room))].tolist()
        if len(rows) >= count:
            break
    return [pool[row] for row in rows[:count]]


def crossed(near: Floats, far: Floats, shares: Floats) -> Floats:
    """Simulated binary crossover (Deb and Agrawal, 1995): the child on the side of `near`."""
    spread = np.where(shares <= 0.5, 2 * shares, 0.5 / (1 - shares)) ** (1 / (K["cross"] + 1))
    child: Floats = (near + far + spread * (near - far)) / 2
    return child.clip(0, 1)


def mutated(point: Floats, shares: Floats) -> Floats:
    """Polynomial mutation (Deb and Goyal, 1996)."""
    size = 1 - (2 * np.minimum(shares, 1 - shares)) ** (1 / (K["mut"] + 1))
    mutant: Floats = point + np.where(shares < 0.5, -size, size)
    return mutant
