"""The objective of a `SearchCV`: one candidate's fits, fold after fold."""

import pickle
import traceback
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import cloudpickle
import numpy as np
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor
from joblib.externals.loky.process_executor import ShutdownExecutorError
from sklearn import config_context, get_config
from sklearn.base import clone
from sklearn.model_selection._validation import _fit_and_score
from sklearn.utils.parallel import Parallel, delayed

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
        jobs: int,
    ) -> None:
        self._estimator, self._space, self._splits = estimator, space, splits
        self._fitting, self._refit, self._key = fitting, refit, digest(identity, "name")
        self._config = get_config()  # Each thread has its own.
        self.jobs = jobs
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
        arguments = {"parameters": params, "train": split[0], "test": split[1], **self._fitting}
        fit = partial(_fitted, self._config, self._estimator, **arguments)
        try:
            # Threads would share a callback's state, and global generators such as liblinear's.
            fold = fit() if self.jobs == 1 else _in_a_process(fit, self.jobs)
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


def _fitted(config: Mapping[str, Any], estimator: Any, **arguments: Any) -> Any:
    with config_context(**config):
        return _fit_and_score(
            clone(estimator), **arguments, return_times=True, error_score="raise", verbose=0
        )


def _in_a_process(fit: Callable[[], Any], jobs: int) -> Any:
    try:
        [fold] = Parallel(jobs)([delayed(_result_or_error)(fit)])
    except (BrokenProcessPool, ShutdownExecutorError):
        # A crash ends all the fits in joblib's pool. On its own, only the one at fault fails again.
        with ProcessPoolExecutor(1) as own:
            fold = own.submit(_result_or_error, fit).result()
    if isinstance(fold, Exception):
        raise fold
    return fold


def _result_or_error(fit: Callable[[], Any]) -> Any:
    """For an error that is raised, joblib would stop the other trials' fits too."""
    try:
        return fit()
    except Exception as error:
        try:
            sent = pickle.loads(cloudpickle.dumps(error))
        except Exception:
            sent = RuntimeError(f"{type(error).__name__}: {error}")
        frames = traceback.format_tb(error.__traceback__)
        sent.add_note("".join(["In the process of the fit:\n", *frames]))
        return sent
