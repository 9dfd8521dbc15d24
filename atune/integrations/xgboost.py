"""Pruning for XGBoost's `train`, `cv` and scikit-learn models."""

from collections.abc import Mapping, Sequence
from typing import Any

from atune.integrations.boosting import Measure, Reporter
from atune.model.extras import import_extra

xgboost = import_extra("xgboost", least=(2,))

# XGBoost does not tell a callback which way a metric goes. These are its built-in ones.
_METRICS = {
    "maximize": "ams auc aucpr interval-regression-accuracy map ndcg pre",
    "minimize": "aft-nloglik cox-nloglik error gamma-deviance gamma-nloglik logloss mae mape "
    "merror mlogloss mphe poisson-nloglik quantile rmse rmsle tweedie-nloglik",
}
_DIRECTIONS = {name: direction for direction, names in _METRICS.items() for name in names.split()}


class Callback(xgboost.callback.TrainingCallback):  # type: ignore[misc,name-defined]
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
        super().__init__()
        self._reporter = Reporter(trial, metric, data, every)

    def before_training(self, model: Any) -> Any:
        self._start = self._reported = model.num_boosted_rounds()
        self._log: Mapping[str, Any] = {}
        self._reporter.begin(self._start)
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: Mapping[str, Any]) -> bool:
        self._log = evals_log
        if self._reporter.is_due(rounds := self._start + epoch + 1):
            self._report(rounds)
        return False  # True would end the training quietly, and the trial would be complete.

    def after_training(self, model: Any) -> Any:
        # By the log, which goes on growing: early stopping may keep the last round from us.
        lengths = (len(curve) for curves in self._log.values() for curve in curves.values())
        if (rounds := self._start + max(lengths, default=0)) > self._reported:
            self._report(rounds)
        return model

    def _report(self, rounds: int) -> None:
        self._reported = rounds
        measures = {
            data: {metric: _measure(metric, curve[-1]) for metric, curve in curves.items()}
            for data, curves in self._log.items()
        }
        self._reporter.report(rounds, measures)


def _measure(metric: str, entry: float | tuple[float, float]) -> Measure:
    """`cv` logs a mean and a deviation. A metric's name may have settings, as `ndcg@5-` has."""
    value = entry[0] if isinstance(entry, tuple) else entry
    return Measure(value, _DIRECTIONS.get(metric.partition("@")[0].removesuffix("-")))
