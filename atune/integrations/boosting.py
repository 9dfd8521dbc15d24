"""What LightGBM's and XGBoost's callbacks share: which metric is meant, and when it is reported."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from atune.integrations.copies import is_left_over
from atune.integrations.directions import check_direction
from atune.model.errors import TrialPruned, UsageError
from atune.model.plain import text, whole
from atune.runners.trial import Trial

_TRAINING_NAMES = ("train", "training")
# The rounds from which each trial has begun to train. A loop over folds makes a callback for each.
_STARTS: WeakKeyDictionary[Trial, set[int]] = WeakKeyDictionary()


class Measure(NamedTuple):
    """A metric after one round. `direction` is None if the library does not know it."""

    value: float
    direction: str | None


# By data set, and then by metric.
Measures = Mapping[str, Mapping[str, Measure]]


class Reporter:
    """Reports a training's rounds to its trial, and raises `TrialPruned` when that is to stop."""

    def __init__(
        self, trial: Any, metric: str | Sequence[str], data: str | None, every: int | None
    ) -> None:
        names = metric if isinstance(metric, list | tuple) else [metric]
        self._metrics = [text(name, "metric") for name in names]
        self._trial, self._data = trial, None if data is None else text(data, "data")
        self._every = None if every is None else whole(every, "every", least=1)
        self._directions: Sequence[str | None] = [None] * len(names)
        self._fidelity: int | None = None
        self._is_repeat = self._is_left_over = False
        if isinstance(trial, Trial):  # A fixed or a finished trial has no study to ask.
            self._directions, self._fidelity = list(trial.study.directions), trial.fidelity
        if len(self._directions) != len(names):
            raise UsageError(
                f"the study has {len(self._directions)} objective(s), and a report has a value for "
                f"each: give that many metrics in a list, not {metric!r}"
            )

    def begin(self, rounds: int) -> None:
        """Start a training of a model that has so many rounds already.

        One that starts over, as on a second fold, is not reported: its rounds would be compared
        with other trials' rounds on other data.
        """
        if isinstance(self._trial, Trial):
            self._is_left_over = is_left_over(self._trial)
            starts = _STARTS.setdefault(self._trial, set())
            self._is_repeat = rounds in starts
            starts.add(rounds)

    def is_due(self, rounds: int) -> bool:
        """By default: every round to 100, every tenth to 1,000, every hundredth to 10,000, ...

        It depends on the round alone, so that all trials can be compared at the same steps.
        """
        every = self._every or 10 ** max(len(str(rounds)) - 2, 0)
        return rounds % every == 0 or rounds == self._fidelity

    def report(self, rounds: int, measures: Measures, training: Collection[str] = ()) -> None:
        """`training` has the training set's name, if the library knows it."""
        if self._is_left_over:
            return
        if not self._is_repeat:
            self._trial.report(self._values(measures, training), rounds)
        # scikit-learn's searches catch whatever a fit raises.
        if isinstance(self._trial, Trial) and self._trial._owner.commit_to_stop():
            raise TrialPruned(f"stopped after {rounds} rounds")

    def _values(self, measures: Measures, training: Collection[str]) -> list[float]:
        data = _chosen_data(self._data, list(measures), {*_TRAINING_NAMES, *training})
        found = measures[data]
        for metric, direction in zip(self._metrics, self._directions, strict=True):
            if metric not in found:
                raise UsageError(f"{data!r} has no metric {metric!r}. It has {list(found)}")
            check_direction(metric, found[metric].direction, direction)
        return [found[metric].value for metric in self._metrics]


def _chosen_data(named: str | None, names: list[str], training: set[str]) -> str:
    if not names:
        raise UsageError(
            "the training reports no metric: give the training a validation set and a metric"
        )
    if named is not None:
        if named not in names:
            raise UsageError(f"no data set is named {named!r}. There are {names}")
        return named
    held_out = [name for name in names if name not in training]
    if not held_out:
        raise UsageError(
            "only the training set is evaluated. Add a validation set, or give the callback "
            f"data={names[0]!r} to prune by the training set"
        )
    if len(held_out) > 1:
        raise UsageError(
            f"several data sets are evaluated: {names}. Give the callback the one to prune by, "
            f"as in data={held_out[-1]!r}"
        )
    return held_out[0]
