"""The median rule."""

from bisect import insort
from collections import defaultdict
from dataclasses import dataclass, field
from typing import ClassVar

from atune.journal.view import StudyView
from atune.model.states import COMPLETE, PRUNED, TrialState
from atune.samplers.settings import check_count
from atune.schedulers.protocol import Decision
from atune.schedulers.tracking import Score, Tracker, Tracking, discard


@dataclass(slots=True)
class _Curve:
    best: Score
    latest: Score
    # The furthest step before the latest report.
    earlier_step: int = -1
    by_step: dict[int, Score] = field(default_factory=dict)


class _Peers(Tracker):
    """The complete trials' reports, sorted at each step."""

    def __init__(self) -> None:
        super().__init__()
        self.curves: dict[int, _Curve] = {}
        self.complete: set[int] = set()
        self.at_step: defaultdict[int, list[Score]] = defaultdict(list)

    def add(self, view: StudyView, score: Score, saved: bool) -> None:
        if (curve := self.curves.get(score.number)) is None:
            curve = self.curves[score.number] = _Curve(score, score)
        else:
            curve.earlier_step = max(curve.earlier_step, curve.latest.step)
            curve.best, curve.latest = min(curve.best, score), score
        curve.by_step[score.step] = score

    def forget(self, number: int) -> None:
        if (curve := self.curves.pop(number, None)) and number in self.complete:
            for step, score in curve.by_step.items():
                discard(self.at_step[step], score)

    def settle(self, view: StudyView, number: int, state: TrialState) -> None:
        if state is PRUNED:
            self.curves.pop(number, None)
        if state is not COMPLETE:
            self.complete.discard(number)
        elif number not in self.complete:
            self.complete.add(number)
            if curve := self.curves.get(number):
                for step, score in curve.by_step.items():
                    insort(self.at_step[step], score)


@dataclass(frozen=True)
class Median(Tracking[_Peers]):
    """Prunes a trial whose best report is worse than the complete trials' median at this step.

    The settings and their defaults are those of Optuna's `MedianPruner`.
    """

    n_startup_trials: int = 5
    n_warmup_steps: int = 0
    interval_steps: int = 1
    n_min_trials: int = 1
    version: ClassVar[int] = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        least = {"n_startup_trials": 0, "n_warmup_steps": 0, "interval_steps": 1, "n_min_trials": 1}
        for name, count in least.items():
            check_count(self, name, count, most=2**53)

    def judge(self, view: StudyView, number: int) -> Decision | None:
        with self._tracked(view, _Peers) as tracker:
            curve = tracker.curves.get(number)
            if not curve or len(tracker.complete) < self.n_startup_trials:
                return None
            step, best = curve.latest.step, curve.best
            peers = tracker.at_step.get(step, [])
            if not self._is_due(curve.earlier_step, step) or len(peers) < self.n_min_trials:
                return None
            middle = peers[(len(peers) - 1) // 2 : len(peers) // 2 + 1]
        sign = view.config.signs[self._objective(view.config)]
        median = sum(score.loss / len(middle) for score in middle)
        stops = best.is_nan or best.loss > median
        return Decision(
            "prune" if stops else "continue",
            f"its best value by step {step}, {best.value:.6g}, is "
            f"{'worse' if stops else 'no worse'} than the median there, {sign * median:.6g}, "
            f"of {len(peers)} complete trials",
            {
                "step": step,
                "value": best.value,
                "count": len(peers),
                "cutoff": sign * median,
                "cutoff_trials": [score.number for score in middle],
            },
        )

    def _is_due(self, earlier_step: int, step: int) -> bool:
        """Whether `step` is the first report in its interval, past the warm-up."""
        before, now = (
            (s - self.n_warmup_steps) // self.interval_steps for s in (earlier_step, step)
        )
        return now >= 0 and now > before
