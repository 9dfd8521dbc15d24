"""The median rule."""

from bisect import bisect_left, insort
from collections import defaultdict
from dataclasses import dataclass, field
from typing import ClassVar

from atune.journal.view import StudyView
from atune.model.spelling import knows_optunas_settings
from atune.model.states import COMPLETE, PRUNED, TrialState
from atune.samplers.settings import check_count
from atune.schedulers.protocol import Decision
from atune.schedulers.tracking import Score, Tracker, Tracking, discard, score_between

# Of the complete trials that did not report a step, only so many of the latest are read there.
_MAX_INTERPOLATED = 100


@dataclass(slots=True)
class _Curve:
    latest: Score
    # The furthest step before the latest report.
    earlier_step: int = -1
    by_step: dict[int, Score] = field(default_factory=dict)
    # In order, once the trial is complete.
    steps: list[int] = field(default_factory=list)

    def between(self, step: int) -> Score | None:
        """Its score at a step that it did not report, if it reported before and after."""
        index = bisect_left(self.steps, step)
        if not 0 < index < len(self.steps):
            return None
        before, after = self.steps[index - 1 : index + 1]
        return score_between(self.by_step[before], self.by_step[after], step)


class _Peers(Tracker):
    """The complete trials' reports, sorted at each step."""

    def __init__(self) -> None:
        super().__init__()
        self.curves: dict[int, _Curve] = {}
        self.complete: list[int] = []
        self._at_step: defaultdict[int, list[Score]] = defaultdict(list)

    def at(self, step: int) -> list[Score]:
        """The complete trials' scores at a step, best first."""
        reported = self._at_step.get(step, [])
        if len(reported) == len(self.complete):
            return reported
        curves = filter(None, map(self.curves.get, self.complete[-_MAX_INTERPOLATED:]))
        read = [s for curve in curves if step not in curve.by_step and (s := curve.between(step))]
        return sorted(reported + read) if read else reported

    def add(self, view: StudyView, score: Score, saved: bool) -> None:
        if (curve := self.curves.get(score.number)) is None:
            curve = self.curves[score.number] = _Curve(score)
        else:
            curve.earlier_step, curve.latest = max(curve.earlier_step, curve.latest.step), score
        curve.by_step.setdefault(score.step, score)  # As it was judged, and not on a later fold.

    def forget(self, number: int) -> None:
        if curve := self.curves.pop(number, None):
            for step in curve.steps:
                discard(self._at_step[step], curve.by_step[step])

    def settle(self, view: StudyView, number: int, state: TrialState) -> None:
        if state is PRUNED:
            self.curves.pop(number, None)
        index = bisect_left(self.complete, number)
        was_complete = self.complete[index : index + 1] == [number]
        if was_complete and state is not COMPLETE:
            del self.complete[index]
        elif state is COMPLETE and not was_complete:
            self.complete.insert(index, number)
            if curve := self.curves.get(number):
                curve.steps = sorted(curve.by_step)
                for step, score in curve.by_step.items():
                    insort(self._at_step[step], score)


@knows_optunas_settings
@dataclass(frozen=True)
class Median(Tracking[_Peers]):
    """Prunes a trial whose report is worse than the complete trials' median at the same step.

    The settings and their defaults are those of Optuna's `MedianPruner`.
    """

    n_startup_trials: int = 5
    n_warmup_steps: int = 0
    interval_steps: int = 1
    n_min_trials: int = 1
    version: ClassVar[int] = 2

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
            score, step = curve.latest, curve.latest.step
            if not self._is_due(curve.earlier_step, step):
                return None
            if len(peers := tracker.at(step)) < self.n_min_trials:
                return None
            middle = peers[(len(peers) - 1) // 2 : len(peers) // 2 + 1]
        sign = view.config.signs[self._objective(view.config)]
        median = sum(each.loss / len(middle) for each in middle)
        stops = score.is_nan or score.loss > median
        return Decision(
            "prune" if stops else "continue",
            f"its value at step {step}, {score.value:.6g}, is "
            f"{'worse' if stops else 'no worse'} than the median there, {sign * median:.6g}, "
            f"of {len(peers)} complete trials",
            {
                "step": step,
                "value": score.value,
                "count": len(peers),
                "cutoff": sign * median,
                "cutoff_trials": [each.number for each in middle],
            },
        )

    def _is_due(self, earlier_step: int, step: int) -> bool:
        """Whether `step` is the first report in its interval, past the warm-up."""
        before, now = (
            (s - self.n_warmup_steps) // self.interval_steps for s in (earlier_step, step)
        )
        return now >= 0 and now > before
