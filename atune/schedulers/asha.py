"""Asynchronous successive halving (Li et al. 2020)."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import ClassVar

from atune.journal.view import StudyView
from atune.model.errors import UsageError
from atune.model.spelling import knows_optunas_settings
from atune.schedulers.protocol import Assignment, Decision, Vacancy
from atune.schedulers.rungs import Halving, Rungs, check_rungs


@knows_optunas_settings
@dataclass(frozen=True)
class Asha(Halving):
    """Lets the best 1 in `reduction_factor` past each rung, and prunes the rest.

    Rungs lie at `min_resource` times each power of `reduction_factor`, below `max_resource`.
    With `promote`, every trial pauses at each rung instead, and is resumed once it is among the
    best there. That needs checkpoints.
    """

    min_resource: int = 1
    max_resource: int | None = None
    reduction_factor: int = 3  # Syne Tune's default.
    promote: bool = False
    version: ClassVar[int] = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        check_rungs(self)
        if not isinstance(self.promote, bool):
            raise UsageError(f"promote of Asha must be True or False, not {self.promote!r}")

    @property
    def pauses(self) -> bool:
        return self.promote

    def judge(self, view: StudyView, number: int) -> Decision | None:
        with self._climbed(view) as rungs:
            if not self.promote:
                return rungs.stop_or_go(number)
            climb = rungs.climbs.get(number)
            if not (climb and climb.can_pause):
                return None
            if climb.latest.step == rungs.last_step or not rungs.is_below_top(climb.latest.step):
                return None
            standing = rungs.standing(*climb.scores[-1], share_ties=False)
        if standing.score.is_nan:
            reason = f"it reported NaN at step {standing.score.step}"
            return Decision("prune", reason, standing.evidence())
        return Decision("pause", str(standing), standing.evidence())

    def assign(self, view: StudyView, vacancy: Vacancy) -> Assignment | None:
        with self._climbed(view) as rungs:
            # Another scheduler, or other settings, may have paused a trial short of any rung.
            number = min(filter(vacancy.admits, rungs.paused_below), default=None)
            if number is not None:
                return Assignment("resume", "it has not reached the first rung", number=number)
            for rung in sorted(rungs.paused, reverse=True):
                best = next((s for s in rungs.paused[rung] if vacancy.admits(s.number)), None)
                if best is None or best.is_nan:
                    continue
                standing = rungs.standing(rung, best, share_ties=False)
                if standing.rank <= standing.kept:
                    return Assignment("resume", str(standing), standing.evidence(), best.number)
        return (
            Assignment("start", "no paused trial can be promoted") if vacancy.may_create else None
        )

    def boundary(self, view: StudyView, number: int) -> int | None:
        with self._climbed(view) as rungs:
            climb = rungs.climbs.get(number)
            step = (climb and climb.step_after_saved) or self.min_resource
            if step == rungs.last_step:
                step *= self.reduction_factor
            return step if rungs.is_below_top(step) else None

    def _climbed(self, view: StudyView) -> AbstractContextManager[Rungs]:
        factor, top = self.reduction_factor, self.max_resource
        return self._rungs(view, lambda number: self.min_resource, factor, top)
