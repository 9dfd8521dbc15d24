"""DEHB (Awad et al., 2021): Hyperband's brackets, filled by differential evolution."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from atune.journal.cache import Cache
from atune.journal.comparable import losses_at
from atune.journal.view import StudyView, study_of
from atune.model.config import StudyConfig
from atune.model.distributions import Distribution
from atune.model.errors import UsageError
from atune.model.spelling import knows_optunas_settings
from atune.model.states import COMPLETE
from atune.samplers.cube import cube_of, is_continuous, value_at
from atune.samplers.folding import Valued, results_of, valued_since
from atune.samplers.protocol import Leeway, Proposal, Request
from atune.samplers.random import completed_at_random, joint_stream
from atune.samplers.settings import check_count, check_one_objective, check_share
from atune.samplers.untried import Tried
from atune.seeding.streams import SAMPLER, Stream, first_words, trial_seed
from atune.seeding.values import unit

# A short ladder would leave a fidelity with too few members to differ from each other.
_LEAST_MEMBERS = 5
_MAX_REDRAWS = 8


@knows_optunas_settings
@dataclass(frozen=True)
class Dehb:
    """Gives each trial its parameters and the step to train to, `trial.fidelity`.

    The fidelities end at `max_resource`, lie `reduction_factor` apart, and none is below
    `min_resource`. A trial below the top ends pruned, and is compared only with its like.
    """

    max_resource: int
    min_resource: int = 1
    reduction_factor: int = 3
    mutation_factor: float = 0.5
    crossover_prob: float = 0.5
    _cache: Cache["_Evolution"] = field(
        default_factory=Cache, init=False, repr=False, compare=False
    )

    version: ClassVar[int] = 2
    libraries: ClassVar[tuple[str, ...]] = ("numpy",)
    avoids_repeats: ClassVar[bool] = True
    sets_fidelity: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_count(self, "max_resource", least=1, most=2**53)
        check_count(self, "min_resource", least=1, most=2**53)
        check_count(self, "reduction_factor", least=2)
        check_share(self, "mutation_factor", least=1e-3)
        check_share(self, "crossover_prob")
        if len(self.fidelities) < 2:
            raise UsageError(
                "Dehb needs two fidelities, so max_resource must be at least min_resource times "
                f"reduction_factor ({self.min_resource * self.reduction_factor}), "
                f"not {self.max_resource}"
            )

    @cached_property
    def fidelities(self) -> tuple[int, ...]:
        """The steps that a trial may be given, from the lowest."""
        powers = (self.reduction_factor**power for power in reversed(range(54)))
        return tuple(
            (2 * self.max_resource + power) // (2 * power)
            for power in powers
            if self.min_resource * power <= self.max_resource
        )

    def check(self, config: StudyConfig) -> None:
        check_one_objective(self, config)

    def sample(self, request: Request) -> Proposal:
        if request.note:
            noted = request.note.content
            if request.leeway:
                self._tell_leeway(request, request.leeway, [noted])
            return Proposal(self._follow(request, noted)[0], repeats="repeats" in noted)
        view = request.view
        with self._cache.borrow(view, lambda: _Evolution(self)) as evolution:
            evolution.catch_up(view)
            job = evolution.next_job()
            level, stream = evolution.level(job), joint_stream(request, "dehb")
            slot, fidelity = evolution.next_slot(level), self.fidelities[level]
            tried = Tried(request, fidelity)
            for _ in range(_MAX_REDRAWS):
                recipe = evolution.recipe(job, slot, stream, tried)
                params, vector = self._follow(request, recipe)
                if "parents" not in recipe or params not in tried:
                    break
            else:  # The members have drawn together, and would only be tried again.
                recipe = {}
                params, vector = self._follow(request, recipe)
            if request.leeway:
                stream = joint_stream(request, "dehb")
                recipes = [evolution.recipe(job, slot, stream, tried) for _ in range(_MAX_REDRAWS)]
                self._tell_leeway(request, request.leeway, [*recipes, {}])
        note = {"ladder": self.ladder, **job._asdict(), "slot": slot, **recipe, "vector": vector}
        partial = fidelity < self.max_resource
        return Proposal(params, note, fidelity, partial, scarce=True, repeats="repeats" in recipe)

    @property
    def ladder(self) -> list[int]:
        """What gives a bracket and a rung their meaning. Another ladder starts afresh."""
        return [self.fidelities[0], self.max_resource, self.reduction_factor]

    def _follow(
        self, request: Request, recipe: Mapping[str, Any]
    ) -> tuple[dict[str, Any], dict[str, float]]:
        """The values, and the coordinates that rounding them loses.

        Each name is settled on its own, so it gets the same value ahead or on demand.
        """
        view, space = request.view, request.space
        kept = recipe.get("repeats", recipe.get("target"))
        genes = {} if kept is None else _genes(view, kept, request)
        if "parents" in recipe:
            parents = [_genes(view, number, request) for number in recipe["parents"]]
            seed = trial_seed(view.config.seed, request.number, SAMPLER)
            words = first_words(seed, [f"atune:dehb:{name}" for name in space])
            for name, word in zip(space, words, strict=True):
                crossed = unit(word) < self.crossover_prob or name == recipe["crossed"]
                if crossed or name not in genes:
                    genes.pop(name, None)
                    if 0 <= (place := self._mutant([each.get(name) for each in parents])) <= 1:
                        genes[name] = _Gene(place, value_at(place, space[name]))
        params = completed_at_random(request, {name: gene.value for name, gene in genes.items()})
        return params, {k: genes[k].place for k in sorted(genes) if not is_continuous(space[k])}

    def _tell_leeway(
        self, request: Request, leeway: Leeway, recipes: list[Mapping[str, Any]]
    ) -> None:
        """On a log scale, the last bit decides whether a mutant is a repeat, or is on an edge."""
        logs = {name: each for name, each in request.space.items() if getattr(each, "log", False)}
        if not logs or "parents" not in recipes[0]:
            return
        leeway.rivals.append([self._follow(request, recipe)[0] for recipe in recipes])
        for recipe in filter(None, recipes):
            parents = [_genes(request.view, number, request) for number in recipe["parents"]]
            for name, each in logs.items():
                place = self._mutant([genes.get(name) for genes in parents])
                leeway.is_unbounded |= _is_on_an_edge(place, each)

    def _mutant(self, parents: list["_Gene | None"]) -> float:
        """A coordinate. One that is NaN or outside the range is then drawn at random."""
        a, b, c = parents
        # Members that crowd an old bound differ too little to reach far beyond it.
        if not (a and b and c) or a.outgrown:
            return math.nan
        return a.place + self.mutation_factor * (b.place - c.place)


class _Gene(NamedTuple):
    """A value, and its coordinate in the range that is asked for now."""

    place: float
    value: Any
    # Whether an open range has grown since the value was drawn.
    outgrown: bool = False


def _genes(view: StudyView, number: int, request: Request) -> dict[str, _Gene]:
    """Those of a finished trial's values that the request allows."""
    (params, drawn_from), cube = view.params(number), cube_of(request.space)
    note = view.note(number, Dehb.__name__)
    vector = note.content.get("vector", {}) if note else {}
    point = cube.point(params, drawn_from)
    return {
        name: _Gene(vector.get(name, place), params[name])
        if drawn_from[name] == each
        else _Gene(place, params[name], outgrown=bool(getattr(each, "growth", None)))
        for (name, each), place in zip(cube.space.items(), point.tolist(), strict=True)
        if math.isfinite(place) and each.contains(params[name])
    }


def _is_on_an_edge(place: float, distribution: Distribution) -> bool:
    """Whether a coordinate is within rounding of an end of its range, or of two cells."""
    below, above = place - 1e-12, place + 1e-12
    if not 0 < below < above < 1:
        return above >= 0 and below <= 1
    is_grid = not is_continuous(distribution)
    return is_grid and value_at(below, distribution) != value_at(above, distribution)


class _Job(NamedTuple):
    bracket: int
    rung: int
    job: int


class _Member(NamedTuple):
    """Sorts best first. `origin` is the first trial that had these parameters."""

    violation: float
    # By how many steps it gave up before its fidelity. Only equal steps have their losses compared.
    short: float
    loss: float
    number: int
    origin: int
    params: Mapping[str, Any]


class _Evolution:
    """The jobs handed out and each fidelity's members, at one seq. It only moves forward."""

    def __init__(self, settings: Dehb) -> None:
        self._settings, self._count = settings, len(settings.fidelities)
        self._sizes = [
            max(_LEAST_MEMBERS, *(self._width(first, level) for first in range(level + 1)))
            for level in range(self._count)
        ]
        self._restart()

    def _restart(self) -> None:
        self._seq = self._seen = self._set_aside = self._brackets = 0
        self._has_constraints = False
        self._jobs: dict[int, _Job] = {}
        # The brackets that have jobs left; by (bracket, rung), jobs taken and trials unfinished.
        self._open: set[int] = set()
        self._started: Counter[tuple[int, int]] = Counter()
        self._running: dict[tuple[int, int], set[int]] = {}
        self._taken: set[_Job] = set()
        self._turns: Counter[int] = Counter()
        self._tried: set[tuple[int, int]] = set()
        self._members: list[dict[int, _Member]] = [{} for _ in range(self._count)]

    def catch_up(self, view: StudyView) -> None:
        counted = len(view.set_aside), view.has_constraints
        if view.seq < self._seq or counted != (self._set_aside, self._has_constraints):
            self._restart()
        for number in sorted(set(view.touched_since(self._seq))):
            if number not in self._jobs:
                self._read_note(view, number)
            if (
                (job := self._jobs.get(number))
                and (state := view.state(number))
                and state.is_finished()
            ):
                self._running[job[:2]].discard(number)
        for trial in valued_since(view, self._seen):
            if trial.number not in view.set_aside and not math.isnan(trial.measured.losses[0]):
                self._select(view, trial)
        self._seq, self._seen = view.seq, view.finished_count
        self._set_aside, self._has_constraints = counted

    def level(self, job: _Job) -> int:
        """The index of the job's fidelity."""
        return job.bracket % self._count + job.rung

    def next_job(self) -> _Job:
        """In the oldest bracket that has one whose lower rung is finished, or else in a new one."""
        for bracket in sorted(self._open):
            first = bracket % self._count
            for rung in range(self._count - first):
                if (started := self._started[bracket, rung]) < self._width(first, first + rung):
                    return _Job(bracket, rung, started)
                if self._running[bracket, rung]:
                    break
            else:
                self._open.remove(bracket)
        return _Job(self._brackets, 0, 0)

    def next_slot(self, level: int) -> int:
        return self._turns[level] % self._sizes[level]

    def recipe(self, job: _Job, slot: int, stream: Stream, tried: Tried) -> dict[str, Any]:
        """Where a job's parameters come from, as its note holds it. Empty means at random."""
        level = self.level(job)
        target = self._members[level].get(slot)
        if level == 0 and target is None:
            return {}
        pool = sorted(self._members[level - bool(job.rung)].values())
        if job.rung and job.bracket < self._count:
            for member in pool:
                if (level, member.origin) not in self._tried and member.params not in tried:
                    return {"repeats": member.origin}
        if job.rung:
            pool = pool[: self._width(job.bracket % self._count, level)]
        parents = _drawn(pool, 3, stream)
        if len(parents) < 3:
            others = {m.origin: m for members in self._members for m in sorted(members.values())}
            for parent in parents:
                others.pop(parent.origin, None)
            parents += _drawn(list(others.values()), 3 - len(parents), stream)
        if len(parents) < 3:
            return {}
        names = sorted((target or parents[0]).params)
        recipe = {
            "parents": [parent.number for parent in parents],
            "crossed": names[stream.below(len(names))] if names else None,
        }
        return recipe | ({"target": target.number} if target else {})

    def _width(self, first: int, level: int) -> int:
        """How many jobs a bracket that starts at level `first` has at `level`."""
        factor: int = self._settings.reduction_factor ** (self._count - 1 - level)
        return self._count // (self._count - first) * factor

    def _read_note(self, view: StudyView, number: int) -> None:
        note = view.note(number, Dehb.__name__)
        if note is None or note.content.get("ladder") != self._settings.ladder:
            return
        counts = [note.content.get(key, -1) for key in (*_Job._fields, "slot")]
        if any(type(count) is not int or count < 0 for count in counts):
            return
        if self.level(job := _Job(*counts[:3])) >= self._count:
            return
        self._jobs[number] = job
        self._running.setdefault(job[:2], set()).add(number)
        self._tried.add((self.level(job), note.content.get("repeats", number)))
        if job in self._taken:  # It replaces a trial whose worker died.
            return
        self._taken.add(job)
        self._turns[self.level(job)] += 1
        self._brackets = max(self._brackets, job.bracket + 1)
        self._started[job[:2]] += 1
        self._open.add(job.bracket)

    def _select(self, view: StudyView, trial: Valued) -> None:
        """A result takes its slot if it is no worse than the member that is there by now."""
        note, origin = view.note(trial.number, Dehb.__name__), trial.number
        if note and (job := self._jobs.get(trial.number)):
            level, slot = self.level(job), note.content["slot"]
            origin = note.content.get("repeats", origin)
        elif note is None and view.state(trial.number) is COMPLETE:
            # An enqueued trial went all the way, and challenges the worst of those that did.
            level, top = self._count - 1, self._members[-1]
            empty = (slot for slot in reversed(range(self._sizes[-1])) if slot not in top)
            slot = next(empty, None)
            slot = max(top, key=top.__getitem__) if slot is None else slot
        else:
            return
        standing = _standing(view, trial, self._settings.fidelities[level])
        holder = self._members[level].get(slot)
        if holder is None or standing <= holder[:3]:
            self._members[level][slot] = _Member(*standing, trial.number, origin, trial.params)


def _standing(view: StudyView, trial: Valued, fidelity: int) -> tuple[float, float, float]:
    """What a member is ranked by: its violation, the steps that it fell short, and its loss."""
    step, [loss], _ = trial.measured
    if step == fidelity and (values := view.objective_value(trial.number)):
        loss = view.config.signs[0] * values[0]
    elif fidelity < step < math.inf:  # Its rivals were measured at the fidelity, and not past it.
        there = losses_at(study_of(view), 0, trial.number, np.array([fidelity])).item()
        loss = there if math.isfinite(there) and math.isfinite(loss) else loss
    return results_of(view, [trial]).violations.item(), max(fidelity - step, 0), loss


def _drawn(pool: list[_Member], count: int, stream: Stream) -> list[_Member]:
    """Up to `count` different members, in random order."""
    left = list(pool)
    return [left.pop(stream.below(len(left))) for _ in range(min(count, len(left)))]
