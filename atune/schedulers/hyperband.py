"""Hyperband (Li et al. 2018), as brackets of `Asha` that start to judge at different steps."""

from bisect import bisect_right
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from typing import ClassVar, Literal

from atune.journal.cache import Cache
from atune.journal.view import StudyView
from atune.model.spelling import knows_optunas_settings
from atune.model.states import COMPLETE
from atune.schedulers.protocol import Decision
from atune.schedulers.rungs import Halving, check_rungs
from atune.seeding.streams import SCHEDULER, first_words, trial_seed
from atune.seeding.values import below


@dataclass(slots=True)
class _Horizon:
    """The length of the first complete curve among the first `seen` trials to finish."""

    seen: int = 0
    steps: int | None = None

    def find(self, view: StudyView) -> int | None:
        for number in view.finished(self.seen) if self.steps is None else ():
            self.seen += 1
            if view.state(number) is COMPLETE and (reports := view.reports(number)):
                # A loop over range(81) takes 81 steps, though its last is 80.
                self.steps = reports[-1].step + (reports[0].step == 0)
                break
        return self.steps


@knows_optunas_settings
@dataclass(frozen=True)
class Hyperband(Halving):
    """Hedges against early reports that mislead: some trials are first judged late, or never.

    Without `max_resource`, nothing is pruned until the first complete trial has shown it.
    """

    min_resource: int = 1
    max_resource: int | Literal["auto"] | None = None
    reduction_factor: int = 3  # Optuna's default.
    version: ClassVar[int] = 2
    _horizons: Cache[_Horizon] = field(default_factory=Cache, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_resource == "auto":  # Optuna's spelling of the default.
            object.__setattr__(self, "max_resource", None)
        check_rungs(self)

    def judge(self, view: StudyView, number: int) -> Decision | None:
        if not isinstance(top := self.max_resource, int):
            with self._horizons.borrow(view, _Horizon) as horizon:
                top = horizon.find(view)
        if top is None:
            return None
        first_step = partial(self._first_step, view.config.seed, top)
        with self._rungs(view, first_step, self.reduction_factor, top) as rungs:
            if (climb := rungs.climbs.get(number)) is None:
                return None
            bracket = self._first_steps(top).index(climb.next_rung.first_step)
            return rungs.stop_or_go(number, {"bracket": bracket, "max_resource": top})

    def _first_steps(self, top: int) -> list[int]:
        """Each bracket's first rung. Bracket 0 is the most patient."""
        steps = [self.min_resource]
        while (step := steps[-1] * self.reduction_factor) <= top:
            steps.append(step)
        return steps[::-1]

    def _first_step(self, seed: int, top: int, number: int) -> int:
        """Draw a trial's bracket, with weights that give each about the same resource."""
        steps = self._first_steps(top)
        count = len(steps)
        ends = list(
            accumulate(-(-count * self.reduction_factor**s // (s + 1)) for s in range(count))
        )
        [word] = first_words(trial_seed(seed, number, SCHEDULER), ["atune:bracket"])
        return steps[bisect_right(ends, below(word, ends[-1]))]
