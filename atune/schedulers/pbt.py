"""Population-based training (Jaderberg et al. 2017). The constants are Ray Tune's."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from atune.journal.view import StudyView
from atune.model.distributions import Space
from atune.model.errors import UsageError
from atune.model.plain import text
from atune.model.spelling import knows_optunas_settings
from atune.model.states import COMPLETE
from atune.samplers.settings import check_count, check_share
from atune.schedulers.mutation import mutated
from atune.schedulers.population import Population
from atune.schedulers.protocol import Assignment, Decision, Vacancy
from atune.schedulers.tracking import Score, Tracking
from atune.seeding.streams import SCHEDULER, Stream, trial_seed


@knows_optunas_settings
@dataclass(frozen=True)
class Pbt(Tracking[Population]):
    """Trains a population in rounds, and replaces the worst with altered forks of the best.

    A fork alters the parameters named in `mutate`. By default those are the floats, since
    integers and choices tend to shape the model that the checkpoint holds.
    """

    population_size: int = 8
    interval_steps: int = 1
    max_resource: int | None = None
    mutate: Sequence[str] | None = None
    quantile_fraction: float = 0.25
    resample_probability: float = 0.25
    version: ClassVar[int] = 2
    pauses: ClassVar[bool] = True
    forks: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count(self, "population_size", 2)
        check_count(self, "interval_steps", 1, most=2**53)
        if self.max_resource is not None:
            check_count(self, "max_resource", self.interval_steps + 1, most=2**53)
        check_share(self, "resample_probability")
        check_share(self, "quantile_fraction")
        if not 0 < (share := self.quantile_fraction) <= 0.5:
            raise UsageError(
                f"quantile_fraction of Pbt must be above 0 and at most 0.5, not {share}"
            )
        if self.mutate is not None:
            if not isinstance(self.mutate, list | tuple) or not self.mutate:
                raise UsageError(f"mutate of Pbt must list parameter names, not {self.mutate!r}")
            names = tuple(text(name, "each name in mutate of Pbt") for name in self.mutate)
            object.__setattr__(self, "mutate", names)

    def judge(self, view: StudyView, number: int) -> Decision | None:
        with self._tracked(view, self._population) as population:
            score = population.latest(number)
            if not score or number not in population.due or self._is_end(population, score.step):
                return None
        reason = f"it ended a round with {score.value:.6g} at step {score.step}"
        return Decision("pause", reason, {"step": score.step, "value": score.value})

    def assign(self, view: StudyView, vacancy: Vacancy) -> Assignment | None:
        with self._tracked(view, self._population) as population:
            short = len(population.members) < self.population_size
            if short and vacancy.may_create and (filling := self._fill(view, population)):
                return filling
            number = next((n for _, _, n in population.paused if vacancy.admits(n)), None)
            return None if number is None else self._review(view, population, number, vacancy)

    def boundary(self, view: StudyView, number: int) -> int | None:
        with self._tracked(view, self._population) as population:
            step = (population.rounds_done(view, number) + 1) * self.interval_steps
            return step + self.interval_steps if self._is_end(population, step) else step

    def _population(self) -> Population:
        return Population(self.interval_steps)

    def _is_end(self, population: Population, step: int) -> bool:
        return step == population.last_step or step >= (self.max_resource or math.inf)

    def _quantile(self, ranking: Sequence[Score]) -> int:
        return max(1, min(math.ceil(len(ranking) * self.quantile_fraction), len(ranking) // 2))

    def _fill(self, view: StudyView, population: Population) -> Assignment | None:
        """Found a slot, or refill one whose member failed or gave up."""
        members, size = population.members, self.population_size
        empty = population.holders.keys() - members.values()
        if len(members) + len(empty) < size:
            reason = f"the population has {len(members)} of its {size} members"
            return Assignment("start", reason, plan={"slot": population.trial_count})
        slot = min((slot for slot in empty if not population.is_exhausted(slot)), default=None)
        if slot is None:
            return None
        gone = population.holders[slot]
        reason = f"trial {gone} left slot {slot} empty"
        latest = [score for score in map(population.latest, members) if score]
        steps = [score.step for score in latest if view.state(score.number) is not COMPLETE]
        if latest and (not steps or self._is_end(population, min(steps))):
            return None  # The others have finished their training.
        ranking = population.ranking(min(steps)) if steps else []
        donors = [score for score in ranking[: self._quantile(ranking)] if not score.is_nan]
        if not donors:
            reason += ", and there is no checkpoint to fork"
            return Assignment("start", reason, plan={"slot": slot})
        return self._fork(view, population, ranking, donors, gone, slot, reason, {})

    def _review(
        self, view: StudyView, population: Population, number: int, vacancy: Vacancy
    ) -> Assignment:
        """Resume a paused member, or put a fork in its place."""
        score = population.latest(number)
        if score is None or self._is_end(population, score.step):
            return Assignment("resume", "it is at the start or end of its training", number=number)
        ahead = bisect_left(ranking := population.ranking(score.step), score)
        if ranking[ahead : ahead + 1] != [score]:
            ranking = [*ranking[:ahead], score, *ranking[ahead:]]
        rank, count, quantile = ahead + 1, len(ranking), self._quantile(ranking)
        evidence = {"step": score.step, "value": score.value, "rank": rank, "count": count}
        reason = (
            f"trial {number} ranks {rank} of {count} with {score.value:.6g} at step {score.step}"
        )
        if 2 * count < self.population_size or count < 2:
            return Assignment("resume", f"{reason}, too few to judge by", evidence, number)
        cutoff = ranking[-quantile - 1]
        evidence |= {"kept": count - quantile, "cutoff": cutoff.value}
        more = {**evidence, "cutoff_trials": [cutoff.number]}
        donors = ranking[: min(quantile, bisect_left(ranking, score[:2]))]
        if rank <= count - quantile or not donors:
            return Assignment("resume", reason, more, number)
        if not vacancy.may_create:
            return Assignment("resume", f"{reason}, but no trial is left for a fork", more, number)
        fork = self._fork(
            view, population, ranking, donors, number, population.members[number], reason, more
        )
        return replace(fork, prunes=number)

    def _fork(
        self,
        view: StudyView,
        population: Population,
        ranking: Sequence[Score],
        donors: Sequence[Score],
        displaced: int,
        slot: int,
        reason: str,
        evidence: dict[str, Any],
    ) -> Assignment:
        seed, step = trial_seed(view.config.seed, displaced, SCHEDULER), ranking[0].step
        donor = donors[Stream(seed, f"atune:donor:{step}").below(len(donors))]
        params, space = view.params(donor.number)
        if not (names := self._mutable(space)):
            self._check_mutable(
                {k: d for s in ranking for k, d in view.params(s.number)[1].items()}
            )
        if any(getattr(space[name], "growth", None) for name in names):
            from atune.samplers.open_space import live_range  # It needs numpy.

            space = {k: live_range(view, population.trial_count, k, space[k]) for k in names}
        altered = {
            name: mutated(
                params[name], space[name], Stream(seed, f"{step}:{name}"), self.resample_probability
            )
            for name in names
        }
        return Assignment(
            "fork",
            f"{reason}, so a fork of trial {donor.number}, which had {donor.value:.6g} "
            f"at step {donor.step}, takes its place",
            {**evidence, "parent": donor.number, "parent_value": donor.value},
            donor.number,
            params={**params, **altered},
            plan={"slot": slot, "from_step": donor.step},
            step=donor.step,
        )

    def _mutable(self, space: Space) -> list[str]:
        if self.mutate is None:
            return [name for name in space if space[name].kind == "float"]
        return [name for name in space if name in self.mutate]

    def _check_mutable(self, space: Space) -> None:
        if not self._mutable(space):
            wanted = "no float" if self.mutate is None else f"none of {list(self.mutate)}"
            raise UsageError(
                f"Pbt has nothing to mutate: there is {wanted} among the parameters {list(space)}. "
                "Name those that may change during training, as in Pbt(mutate=['batch_size'])"
            )
