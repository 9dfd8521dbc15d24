"""The objective of a `SearchCV`: one candidate's fits, fold after fold."""

import os
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from joblib import cpu_count, parallel_config
from sklearn import get_config, set_config
from sklearn.base import clone
from sklearn.model_selection._validation import _fit_and_score
from threadpoolctl import threadpool_limits

from atune.integrations.digest import digest
from atune.integrations.sklearn_space import Dimension
from atune.model.errors import TrialPruned, UsageError
from atune.model.trial import FrozenTrial, background_of
from atune.runners.trial import Trial

# The attributes that hold what a study or a trial was run on, and a trial's scores and times.
SEARCH, _FOLDS = "search", "folds"

Split = tuple[Any, Any]
# The scores and times of one fit, as scikit-learn gives them.
Fold = Mapping[str, Any]


class Objective:
    """Fits fold after fold, and reports the mean so far."""

    def __init__(
        self,
        estimator: Any,
        space: Mapping[str, Dimension],
        splits: Sequence[Split],
        fitting: Mapping[str, Any],
        refit: Any,
        identity: Mapping[str, str],
    ) -> None:
        self._estimator, self._space, self._splits = estimator, space, splits
        self._fitting, self._refit, self._key = fitting, refit, digest(identity, "name")
        self.error: Exception | None = None

    def __call__(self, trial: Trial) -> float:
        space = self._space.items()
        params = {name: it.value(trial.suggest(name, it.distribution)) for name, it in space}
        folds: list[Fold] = []
        scores: list[float] = []
        try:
            for split in self._splits:
                if folds and trial.should_prune():
                    raise TrialPruned
                fold, score = self._fit(params, split)
                folds.append(fold)
                scores.append(score)
                trial.report(np.mean(scores), len(scores))
        finally:
            trial.set_user_attr(_FOLDS, {SEARCH: self._key, "fits": folds})
        return float(np.mean(scores))

    def folds_of(self, trial: FrozenTrial) -> Sequence[Fold]:
        """Nothing for a trial that was set aside, or was carried over from another search."""
        if (known := background_of(trial)) and known.set_aside is not None:
            return []
        stored = trial.user_attrs.get(_FOLDS)
        is_ours = isinstance(stored, Mapping) and stored.get(SEARCH) == self._key
        return stored["fits"] if stored and is_ours else []

    def _fit(self, params: Mapping[str, Any], split: Split) -> tuple[Fold, float]:
        try:
            fold = _fit_and_score(
                clone(self._estimator),
                **self._fitting,
                parameters=params,
                train=split[0],
                test=split[1],
                return_times=True,
                error_score="raise",
                verbose=0,
            )
        except Exception as error:
            self.error = error
            traceback.clear_frames(error.__traceback__)  # They hold the model and the fold's data.
            raise
        del fold["fit_error"]
        if not isinstance(scores := fold["test_scores"], dict):
            return fold, scores
        if self._refit not in scores:
            raise UsageError(f"with several scores, refit must name one of {list(scores)}")
        return fold, scores[self._refit]


def for_own_process(objective: Objective, jobs: int) -> Callable[[Trial], float]:
    """It gets this process's config and filters of warnings, and its share of the cores."""
    config, filters = get_config(), [*warnings.filters]
    share = max(cpu_count() // jobs, 1)

    def candidate(trial: Trial) -> float:
        # LightGBM asks joblib, and its threads spin for minutes if there are too many.
        os.environ["LOKY_MAX_CPU_COUNT"] = str(share)
        threads = None if "OMP_NUM_THREADS" in os.environ else share
        # As within scikit-learn's searches, an estimator's own `n_jobs` starts no more processes.
        with warnings.catch_warnings(), threadpool_limits(threads), parallel_config("threading"):
            warnings.filters = filters
            set_config(**config)
            return objective(trial)

    return candidate
