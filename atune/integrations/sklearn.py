"""`SearchCV`: scikit-learn's search estimator, on a study."""

import copy
import pickle
import time
import warnings
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from scipy.stats import rankdata

from atune import samplers, schedulers
from atune.integrations.sklearn_space import Dimension, dimensions, points_in
from atune.model.errors import (
    ConfigMismatch,
    NoResult,
    StorageError,
    TooManyFailures,
    UsageError,
)
from atune.model.extras import import_extra
from atune.model.plain import whole
from atune.model.states import COMPLETE, FAILED
from atune.model.trial import FrozenTrial
from atune.schedulers.protocol import Traits
from atune.storage.kinds import StorageLike
from atune.study.handle import Study
from atune.study.opening import create_study

import_extra("sklearn", "examples", least=(1, 6))

from joblib import effective_n_jobs  # noqa: E402
from sklearn import get_config  # noqa: E402
from sklearn.base import clone, is_classifier  # noqa: E402
from sklearn.model_selection import check_cv  # noqa: E402
from sklearn.model_selection._search import BaseSearchCV  # noqa: E402
from sklearn.utils import get_tags, indexable  # noqa: E402
from sklearn.utils.validation import _check_method_params  # noqa: E402

from atune.integrations.digest import digest, files_in  # noqa: E402
from atune.integrations.sklearn_folds import SEARCH, Fold, Objective, Split, for_own_process  # noqa: E402

# Those of scikit-learn's global settings that change what an estimator is given.
_CONFIG_THAT_COUNTS = (
    "array_api_dispatch",
    "assume_finite",
    "enable_metadata_routing",
    "sparse_interface",
    "transform_output",
)


class SearchCV(BaseSearchCV):  # type: ignore[misc]
    """Like `RandomizedSearchCV`, but a sampler chooses, and a scheduler prunes between folds.

    `space` maps parameter names to atune's distributions, lists, or scipy's `uniform`,
    `loguniform` and `randint`. The sampler and the scheduler are `Auto` unless given. `n_jobs`
    trials run at once, each in a process of its own. With `storage`, the same search on the same
    data resumes, and `n_trials` is its total over all workers.
    """

    _study: Study | bytes
    # For the base class. An error leaves the fit, and fails its trial.
    error_score = "raise"
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BaseSearchCV._parameter_constraints,
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        estimator: Any,
        space: Mapping[str, Any],
        *,
        n_trials: int = 20,
        cv: Any = None,
        scoring: Any = None,
        refit: Any = True,
        n_jobs: int | None = None,
        random_state: Any = None,
        return_train_score: bool = False,
        sampler: samplers.Sampler | None = None,
        scheduler: schedulers.Scheduler | None = None,
        storage: StorageLike = None,
        study_name: str | None = None,
    ) -> None:
        self.estimator, self.space, self.n_trials, self.cv = estimator, space, n_trials, cv
        self.scoring, self.refit, self.n_jobs = scoring, refit, n_jobs
        self.random_state, self.return_train_score = random_state, return_train_score
        self.sampler, self.scheduler = sampler, scheduler
        self.storage, self.study_name = storage, study_name

    def __sklearn_tags__(self) -> Any:
        """It takes whatever data its estimator takes."""
        tags, theirs = super().__sklearn_tags__(), copy.deepcopy(get_tags(self.estimator))
        tags.input_tags = theirs.input_tags
        tags.target_tags.multi_output = theirs.target_tags.multi_output
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """The study stays packed until it is read, so that a model loads without its journal."""
        state = dict(super().__getstate__())
        if isinstance(state.get("_study"), Study):
            state["_study"] = pickle.dumps(state["_study"])
        return state

    @property
    def study_(self) -> Study:
        if isinstance(self._study, bytes):
            try:
                self._study = pickle.loads(self._study)
            except StorageError as error:  # `dir` and a notebook's display read every attribute.
                raise AttributeError(f"study_ needs the search's journal: {error}") from error
        assert isinstance(self._study, Study)
        return self._study

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Run the search. `groups` goes to the splitter, and other `params` to the estimator."""
        self._check_settings()
        space, seed = dimensions(self.space), _seed(self.random_state)
        scorer, _ = self._get_scorers()
        X, y = indexable(X, y)
        routed = self._get_routed_params_for_fit(_check_method_params(X, params=params))
        splits = self._splits(X, y, routed.splitter.split, seed)
        # All that a fold's scores depend on, but for the parameters and the split.
        fitting = {
            "X": X,
            "y": y,
            "scorer": scorer,
            "fit_params": routed.estimator.fit,
            "score_params": routed.scorer.score,
            "return_train_score": self.return_train_score,
        }
        identity = self._identity(fitting, space, splits, seed)
        study = self._open(space, seed, len(splits), identity)
        objective = Objective(clone(self.estimator), space, splits, fitting, self.refit, identity)
        self._optimize(study, objective, self._budget(study, points_in(space)))

        trials = study.trials
        folds = [objective.folds_of(trial) for trial in trials]
        if not any(t.state is COMPLETE and own for t, own in zip(trials, folds, strict=True)):
            raise _why_no_best(study, objective.error)
        self._study, self.n_splits_ = study, len(splits)
        self.multimetric_ = isinstance(next(filter(None, folds))[0]["test_scores"], Mapping)
        self.scorer_ = getattr(scorer, "_scorers", scorer)
        self.cv_results_ = self._results(trials, folds, space)
        self._choose_best(X, y, routed.estimator.fit)
        return self

    def _check_settings(self) -> None:
        self._validate_params()
        whole(self.n_trials, "n_trials", least=1)
        if isinstance(self.scoring, list | tuple | dict) and not isinstance(self.refit, str):
            raise UsageError(f"with several scores, refit must name one of {list(self.scoring)}")
        if Traits.of(self.scheduler).pauses:
            raise UsageError(
                f"{type(self.scheduler).__name__} pauses trials, and a search cannot resume one. "
                "Use a scheduler that only prunes, such as Asha()"
            )

    def _splits(self, X: Any, y: Any, params: Mapping[str, Any], seed: int) -> list[Split]:
        """Made once for all trials. A splitter with no seed of its own gets the search's."""
        cv = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        if not isinstance(getattr(cv, "random_state", seed), Integral):
            cv = copy.copy(cv)
            cv.random_state = seed
        if not (splits := list(cv.split(X, y, **params))):
            raise UsageError("cv gave no splits. A generator of splits can be used only once")
        if self.storage is not None:
            again = list(cv.split(X, y, **params))
            if _digest_of_splits(again) != _digest_of_splits(splits):
                raise UsageError(
                    f"{type(cv).__name__} splits differently each time, so a journal's trials "
                    "could not be compared. Seed it, or give it a random_state attribute"
                )
        return splits

    def _identity(
        self, fitting: Mapping[str, Any], space: Any, splits: list[Split], seed: int
    ) -> dict[str, str]:
        """A digest of each thing that the results depend on. Only a journal needs it."""
        if self.storage is None:
            return {}
        choices = {name: dimension.objects for name, dimension in space.items()}
        parts = {
            **fitting,
            "scorer": [fitting["scorer"], self.refit if isinstance(self.refit, str) else None],
            "estimator": clone(self.estimator),
            "space": {name: _describe(dimension) for name, dimension in space.items()},
            "files": [*files_in([fitting["X"], self.estimator, choices])],
            "random_state": seed,
            "set_config": [get_config().get(name) for name in _CONFIG_THAT_COUNTS],
        }
        digests = {name: digest(part, name) for name, part in parts.items()}
        return digests | {"cv": _digest_of_splits(splits)}

    def _open(
        self, space: Mapping[str, Dimension], seed: int, n_splits: int, identity: dict[str, str]
    ) -> Study:
        study = create_study(
            self.study_name or (f"search-{digest(identity, 'name')}" if identity else "search"),
            self.storage,
            seed=seed,
            direction="maximize",
            space={name: space[name].distribution for name in sorted(space)},
            resource_unit="folds",
            sampler=self.sampler or samplers.Auto(),
            scheduler=self.scheduler or schedulers.Auto(n_splits),
        )
        # Counted first: a worker sets the attribute before it creates a trial.
        if not any(study.counts.values()) and SEARCH not in study.user_attrs:
            study.set_user_attr(SEARCH, identity)
        stored = study.user_attrs.get(SEARCH, {})
        if changed := [name for name in identity if stored.get(name) != identity[name]]:
            raise ConfigMismatch(
                f"study {study.name!r} holds a search that differs in: {', '.join(changed)}. "
                "Choose another study_name, or leave it out to give each search its own study"
            )
        return study

    def _budget(self, study: Study, points: float) -> int:
        """The default sampler repeats no point while another is left, but an earlier one may."""
        if self.sampler or points >= self.n_trials:
            return self.n_trials
        tried = [repr(sorted(trial.params.items())) for trial in study.trials if trial.params]
        return min(self.n_trials, int(points) + len(tried) - len({*tried}))

    def _optimize(self, study: Study, objective: Objective, n_trials: int) -> None:
        # Threads would share a callback's state, and global generators such as liblinear's.
        isolate = (jobs := effective_n_jobs(self.n_jobs)) > 1
        func = for_own_process(objective, jobs) if isolate else objective
        while True:
            try:
                study.optimize(func, n_trials, n_jobs=jobs, isolate=isolate)
                return
            except TooManyFailures:
                # Much of a space may be invalid, and scikit-learn's searches go on through it.
                if sum(study.counts.values()) >= n_trials:
                    return

    def _results(
        self,
        trials: Sequence[FrozenTrial],
        folds: Sequence[Sequence[Fold]],
        space: Mapping[str, Dimension],
    ) -> dict[str, Any]:
        """A row for each trial. Only a complete one has a mean, and the others rank last."""
        blank = _blank(next(filter(None, folds))[0])
        fits = [fit for own in folds for fit in [*own, *[blank] * (self.n_splits_ - len(own))]]
        params = [
            {
                name: it.value(trial.params[name])
                for name, it in space.items()
                if name in trial.params
            }
            for trial in trials
        ]
        states = np.array([trial.state.value for trial in trials])
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.filterwarnings("ignore", "One or more of the .* scores are non-finite")
            results = self._format_results(params, self.n_splits_, list(map(copy.deepcopy, fits)))
        for key in results:
            if key.startswith(("mean_", "std_")):
                results[key][states != COMPLETE.value] = np.nan
            elif key.startswith("rank_"):
                results[key] = _ranks(results["mean_" + key.removeprefix("rank_")])
        return {**results, "state": states}

    def _choose_best(self, X: Any, y: Any, fit_params: Mapping[str, Any]) -> None:
        results, metric = self.cv_results_, self.refit if self.multimetric_ else "score"
        # A `refit` function may use `argmax`, which would pick the NaN of a pruned trial.
        rows = np.flatnonzero(results["state"] == COMPLETE.value)
        complete = {
            key: [column[row] for row in rows] if isinstance(column, list) else column[rows]
            for key, column in results.items()
        }
        self.best_index_ = int(rows[self._select_best_index(self.refit, metric, complete)])
        self.best_params_ = results["params"][self.best_index_]
        self.best_score_ = results[f"mean_test_{metric}"][self.best_index_]
        if self.refit:
            best = clone(self.estimator).set_params(**clone(self.best_params_, safe=False))
            started = time.perf_counter()
            best.fit(*([X] if y is None else [X, y]), **fit_params)
            self.best_estimator_, self.refit_time_ = best, time.perf_counter() - started
            self.__dict__.pop("feature_names_in_", None)
            if hasattr(best, "feature_names_in_"):
                self.feature_names_in_ = best.feature_names_in_


def _seed(random_state: Any) -> int:
    if isinstance(random_state, np.random.RandomState):
        return int(copy.deepcopy(random_state).randint(2**31))
    return int(random_state or 0)


def _describe(dimension: Dimension) -> list[Any]:
    distribution = dimension.distribution
    growth = getattr(distribution, "growth", None)
    return [repr(distribution), repr(growth), clone(dimension.objects, safe=False)]


def _digest_of_splits(splits: Sequence[Split]) -> str:
    return digest([[np.asarray(rows) for rows in split] for split in splits], "cv")


def _why_no_best(study: Study, error: Exception | None) -> Exception:
    """If every fit failed, the estimator's own error: callers catch it by its type."""
    counts = study.counts
    if error and counts[FAILED] == sum(counts.values()):
        error.add_note(f"All {counts[FAILED]} trials of the search failed, the last with this.")
        return error
    last = next((trial.error for trial in reversed(study.trials) if trial.error), None)
    held = ", ".join(f"{count} {state}" for state, count in counts.items() if count)
    cause = f". The last failure was {last}" if last else ""
    return NoResult(f"no trial of the search is complete: it has {held}{cause}")


def _blank(fold: Any) -> Any:
    """A fold of the same shape that was never fitted."""
    return {key: _blank(it) for key, it in fold.items()} if isinstance(fold, Mapping) else np.nan


def _ranks(means: Any) -> Any:
    """scikit-learn's own would tie NaN with a score so low that subtracting 1 does not move it."""
    known = ~np.isnan(means)
    ranks = np.full(len(means), known.sum() + 1, dtype=np.int32)
    ranks[known] = rankdata(-means[known], method="min")
    return ranks
