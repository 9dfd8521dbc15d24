"""Pruning for LightGBM's `train`, `cv` and scikit-learn models."""

from collections.abc import Sequence
from typing import Any

from atune.integrations.boosting import Measure, Reporter
from atune.model.extras import import_extra

lightgbm = import_extra("lightgbm", least=(4,))


class Callback:
    """Reports `metric` as the rounds go by, and raises `TrialPruned` when the trial is to stop.

    With several objectives, `metric` is a list of one for each. `data` names the data set, if more
    than one is held out. `every` reports at a fixed interval, in place of one that widens.
    """

    def __init__(
        self,
        trial: Any,
        metric: str | Sequence[str],
        *,
        data: str | None = None,
        every: int | None = None,
    ) -> None:
        self._reporter, self._uncounted = Reporter(trial, metric, data, every), 0
        # After the log (10) and the record (20). Early stopping (30) would hide the last round.
        self.order = 25

    def __call__(self, env: Any) -> None:
        is_cv = isinstance(env.model, lightgbm.CVBooster)
        if env.iteration == env.begin_iteration:
            # `train` counts the rounds of an `init_model`, and `cv` does not.
            self._uncounted = max(env.model.boosters[0].current_iteration() - 1, 0) if is_cv else 0
            self._reporter.begin(self._uncounted + env.iteration)
        rounds = self._uncounted + env.iteration + 1
        if self._reporter.is_due(rounds) or env.iteration + 1 == env.end_iteration:
            measures: dict[str, dict[str, Measure]] = {}
            for data, metric, value, is_higher_better, *_ in env.evaluation_result_list:
                # LightGBM 4.7 marks its own r2 as a loss.
                direction = "maximize" if is_higher_better or metric == "r2" else "minimize"
                measures.setdefault(data, {})[metric] = Measure(value, direction)
            self._reporter.report(rounds, measures, () if is_cv else [env.model._train_data_name])
