"""NSGA-II (Deb et al., 2002), with constrained domination."""

from bisect import bisect_right
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from atune.journal.cache import Cache
from atune.journal.columns import Floats
from atune.journal.view import StudyView
from atune.model.spelling import knows_optunas_settings
from atune.samplers.cube import Cube
from atune.samplers.folding import Valued, not_set_aside, results_of, valued_since
from atune.samplers.protocol import Proposal, Request
from atune.samplers.random import completed_at_random, joint_stream
from atune.samplers.ranking import crowding, fronts
from atune.samplers.settings import check_count, check_share
from atune.samplers.spaces import cube_for
from atune.samplers.untried import Tried
from atune.seeding.arrays import uniforms
from atune.seeding.streams import Stream

# The distribution indexes of pymoo 0.6. A higher one keeps a child nearer to its parents.
_CROSSOVER_INDEX, _MUTATION_INDEX = 15, 20
_MAX_REDRAWS = 16


@knows_optunas_settings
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

    version: ClassVar[int] = 2
    libraries: ClassVar[tuple[str, ...]] = ("numpy",)
    avoids_repeats: ClassVar[bool] = True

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
        stream, size = joint_stream(request, "nsga2"), len(population)
        # Every request of a trial must come to the same parents.
        tried = Tried(Request(view, request.number, view.known_space))
        for _ in range(_MAX_REDRAWS):
            # The population is sorted, so a tournament is won by the lower index.
            parents = [population[min(stream.below(size), stream.below(size))] for _ in range(2)]
            cube = cube_for(request, {*parents[0].params, *parents[1].params})
            params = self._breed(cube, parents, stream) if cube else {}
            if not params or params not in tried:
                break
        if request.leeway:
            request.leeway.rivals.append([params])
        note = {"generation": generation, "parents": [parent.number for parent in parents]}
        return Proposal(completed_at_random(request, params), note)

    def _breed(self, cube: Cube, parents: list[Valued], stream: Stream) -> dict[str, Any]:
        points = np.array([cube.point(parent.params, parent.space) for parent in parents])
        # A value that only one parent has in range comes from that parent.
        held = np.abs(points - 0.5) <= 0.5 + 1e-9
        spare, swaps, blends, spreads, mutations, shifts = uniforms(stream, 6, len(cube))
        stand_ins = np.where(held[::-1], points[::-1], spare)
        mother, father = np.where(held, points, stand_ins).clip(0, 1)
        child = mother
        if stream.unit() < self.crossover_prob:
            swapped = swaps < 0.5
            near, far = np.where(swapped, [father, mother], [mother, father])
            blended = (blends < 0.5) & ~cube.categorical
            child = np.where(blended, crossed(near, far, spreads), near)
        rate = 1 / len(cube) if self.mutation_prob is None else self.mutation_prob
        mutants = np.where(cube.categorical, shifts, mutated(child, shifts))
        child = cube.snap(np.where(mutations < rate, mutants, child).clip(0, 1))
        params = cube.params(child)
        for parent, point in zip(parents, points, strict=True):
            # What is inherited keeps its bits, which the way through the cube might not.
            for axis in np.flatnonzero((child == point) & ~cube.discrete):
                if cube.space[name := cube.names[axis]].contains(parent.params[name]):
                    params[name] = parent.params[name]
        return params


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
                self._populations.append(survivors(view.at(trial.seq), pool, self._size))
                self._seqs.append(trial.seq)
                self._children = []
        self._seen = max(self._seen, view.finished_count)
        generation = bisect_right(self._seqs, view.seq) - 1
        return generation, self._populations[generation]


def survivors(view: StudyView, pool: list[Valued], count: int) -> list[Valued]:
    """The best `count`, in order: by front, and within a front by the room around them."""
    results = results_of(view, pool)
    rows: list[int] = []
    for front in fronts(results):
        room = crowding(results.losses[front])
        rows += front[np.lexsort((results.numbers[front], -room))].tolist()
        if len(rows) >= count:
            break
    return [pool[row] for row in rows[:count]]


def crossed(near: Floats, far: Floats, shares: Floats) -> Floats:
    """Simulated binary crossover (Deb and Agrawal, 1995): the child on the side of `near`."""
    spread = np.where(shares <= 0.5, 2 * shares, 0.5 / (1 - shares)) ** (1 / (_CROSSOVER_INDEX + 1))
    child: Floats = (near + far + spread * (near - far)) / 2
    return child.clip(0, 1)


def mutated(point: Floats, shares: Floats) -> Floats:
    """Polynomial mutation (Deb and Goyal, 1996)."""
    size = 1 - (2 * np.minimum(shares, 1 - shares)) ** (1 / (_MUTATION_INDEX + 1))
    mutant: Floats = point + np.where(shares < 0.5, -size, size)
    return mutant
