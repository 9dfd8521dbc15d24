"""`SearchCV`, held against scikit-learn's own searches."""

import os
import pickle
import runpy
import subprocess
import sys
import time
import types
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from joblib import cpu_count
from scipy import sparse, stats
from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score, cross_validate
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from threadpoolctl import threadpool_info

import atune
from atune.integrations.digest import digest
from atune.integrations.sklearn import SearchCV
from atune.samplers import Grid, Random
from atune.schedulers import Asha, Median, Never
from tests.support import ROOT, need_module

X = np.random.default_rng(0).normal(size=(60, 3))
y = X @ [1.0, 2.0, 0.0] + np.random.default_rng(1).normal(size=60)
ALPHAS = {"alpha": [0.1, 10.0, 1000.0]}


def ridge(**settings):
    settings = {"n_trials": 3, "cv": 3, "sampler": Random(), **settings}
    estimator = settings.pop("estimator", Ridge())
    return SearchCV(estimator, settings.pop("space", {"alpha": stats.uniform(0, 9)}), **settings)


class Scripted(BaseEstimator):
    """Its score on fold i of `KFold(3)` over ROWS is `scores[i]`."""

    def __init__(self, scores=()):
        self.scores = scores

    def fit(self, X, y=None):
        return self

    def score(self, X, y=None):
        return self.scores[X[0, 0]]


ROWS = np.arange(3).reshape(3, 1)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("estimator", "space"),
    [(LinearRegression(), {"copy_X": [True]}), (GaussianNB(), {"priors": [None]})],
)
def test_it_passes_scikit_learns_checks(estimator, space):
    check_estimator(SearchCV(estimator, space, n_trials=1, cv=2))


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({"n_jobs": 2}, marks=pytest.mark.slow),
        {"scoring": ["r2", "neg_max_error"], "refit": "neg_max_error", "return_train_score": True},
    ],
)
def test_its_results_are_those_of_a_grid_search(settings):
    params = {"groups": np.arange(60) % 7, "sample_weight": np.linspace(0.1, 2, 60)}
    if "scoring" in settings:
        del params["sample_weight"]
    ours = ridge(space=ALPHAS, cv=GroupKFold(3), sampler=Grid(), scheduler=Never(), **settings)
    theirs = GridSearchCV(Ridge(), ALPHAS, cv=GroupKFold(3), **settings | {"n_jobs": None})
    tables = [pd.DataFrame(each.fit(X, y, **params).cv_results_) for each in (ours, theirs)]
    assert set(tables[0]) == {*tables[1], "state"}
    columns = [name for name in tables[1] if not name.endswith("_time")]
    in_order = tables[0].sort_values("param_alpha", ignore_index=True)
    pd.testing.assert_frame_equal(in_order[columns], tables[1][columns])
    assert (ours.best_params_, ours.best_score_) == (theirs.best_params_, theirs.best_score_)
    assert ours.best_index_ == ours.study_.best_trial.number
    assert ours.score(X, y) == theirs.score(X, y)


@pytest.mark.slow
def test_routed_metadata_reaches_the_fits_in_every_process():
    weights = np.linspace(0.1, 2, 60)
    with config_context(enable_metadata_routing=True):
        model = Ridge().set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        model = Pipeline([("ridge", model)])
        search = ridge(estimator=model, space={"ridge__alpha": [5.0]}, n_jobs=2)
        search.fit(X, y, sample_weight=weights)
        scores = cross_val_score(
            search.best_estimator_, X, y, cv=3, params={"sample_weight": weights}
        )
    assert search.best_score_ == scores.mean()


@pytest.mark.slow
def test_fits_that_run_at_once_share_no_callback():
    class Counting(Scripted):
        def fit(self, X, y=None, history=None):
            history["fits"] += 1
            self.scores = [history["fits"]] * 3
            return self

    search = ridge(estimator=Counting(), space={"scores": [1, 2, 3]}, n_jobs=2, scheduler=Never())
    results = search.fit(ROWS, history={"fits": 0}).cv_results_
    assert list(results["split0_test_score"]) == [1] * 3


@pytest.mark.slow
def test_a_process_has_the_scripts_filters_and_a_share_of_the_cores(monkeypatch):
    class Probe(Scripted):
        def score(self, X, y=None):
            with pytest.raises(UserWarning):
                warnings.warn("strict", stacklevel=1)
            return max(cpu_count(), *(pool["num_threads"] for pool in threadpool_info()))

    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    warnings.filterwarnings("error", "strict")
    search = ridge(estimator=Probe(), space={"scores": [1]}, n_trials=1, n_jobs=2).fit(ROWS)
    assert search.best_score_ == max(cpu_count() // 2, 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "error"),
    [("os._exit(1)", "exit status 1"), ("1 / 0", "ZeroDivision"), ("raise Odd(1, 2)", "Odd: 3")],
)
def test_a_fault_in_one_process_fails_no_other_trial(fault, error, tmp_path):
    class Odd(Exception):
        def __init__(self, one, other):
            super().__init__(one + other)

    class Faulty(Scripted):
        def fit(self, X, y=None):
            # The fault comes while the other trial's fit is running.
            (tmp_path / str(bool(self.scores))).touch()
            while len([*tmp_path.iterdir()]) < 2:
                time.sleep(0.01)
            if not self.scores:
                exec(fault, {"os": os, "Odd": Odd})
            time.sleep(0.2)
            return self

    space = {"scores": [(), (1, 1, 1)]}
    search = ridge(estimator=Faulty(), space=space, n_trials=2, n_jobs=2, sampler=Grid()).fit(ROWS)
    [failed] = search.study_.get_trials(states=["failed"])
    assert search.best_score_ == 1 and error in failed.error


@pytest.mark.parametrize("low", [0.0, -1e300, -np.inf])
def test_a_pruned_trial_ranks_below_every_complete_one(low, tmp_path):
    space = {"scores": [(0.9, low, low), (0.8, 0.8, 0.8)]}
    settings = {"space": space, "scheduler": Median(1), "storage": tmp_path / "j.jsonl"}
    search = ridge(estimator=Scripted(), n_trials=1, sampler=Grid(), **settings)
    for seed in range(20):  # Until the grid begins with the first.
        if search.set_params(random_state=seed).fit(ROWS).best_params_["scores"][0] == 0.9:
            break
    results = search.set_params(n_trials=2).fit(ROWS).cv_results_
    assert list(results["state"]) == ["complete", "pruned"]
    assert list(results["rank_test_score"]) == [1, 2] and search.best_index_ == 0
    assert results["split0_test_score"][1] == 0.8 and np.isnan(results["mean_test_score"][1])


@pytest.mark.slow
def test_a_failing_fit_fails_only_its_trial_however_many_fail():
    space = {"alpha": [*range(-11, 0), 1]}
    search = ridge(space=space, n_trials=12, sampler=Grid(), random_state=0).fit(X, y)
    assert search.best_params_ == {"alpha": 1} and search.study_.counts["failed"] == 11
    assert search.best_index_ >= 10


@pytest.mark.parametrize("n_jobs", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_small_space_is_tried_once(n_jobs):
    space = {"alpha": [-1, 0.1, 10], "max_iter": stats.randint(5, 7), "tol": [0.1]}
    tried = SearchCV(Ridge(), space, n_jobs=n_jobs).fit(X, y).cv_results_["params"]
    assert len(tried) == len({(it["alpha"], it["max_iter"]) for it in tried}) == 6


def test_an_earlier_samplers_repeats_leave_no_point_untried(tmp_path):
    search = ridge(space={"alpha": [*range(6)]}, n_trials=6, storage=tmp_path / "j").fit(X, y)
    assert len({*search.cv_results_["param_alpha"]}) < 6
    search.set_params(sampler=None, n_trials=20).fit(X, y)
    assert len({*search.cv_results_["param_alpha"]}) == 6 and len(search.study_.trials) < 12


def test_if_every_fit_fails_the_estimators_error_is_raised(tmp_path):
    search = ridge(space={"alfa": [1]}, storage=tmp_path / "j.jsonl")
    for _ in range(2):
        with pytest.raises(ValueError, match="Invalid parameter 'alfa'"):
            search.fit(X, y)


def test_scipys_distributions_and_lists_of_objects_are_taken_exactly():
    model = Pipeline([("scale", "passthrough"), ("ridge", Ridge())])
    space = {
        "scale": [StandardScaler(), MinMaxScaler(), "passthrough"],
        "ridge__alpha": stats.uniform(2, 3),
        "ridge__tol": stats.loguniform(1e-4, 1e-2),
        "ridge__max_iter": stats.randint(5, 9),
        "ridge__random_state": np.arange(2),
    }
    search = ridge(estimator=model, space=space).fit(X, y)
    assert dict(search.study_.config.space) == {
        "scale": atune.CategoricalDistribution(
            ["0: StandardScaler", "1: MinMaxScaler", "2: passthrough"]
        ),
        "ridge__alpha": atune.FloatDistribution(2, 5),
        "ridge__tol": atune.FloatDistribution(1e-4, 1e-2, log=True),
        "ridge__max_iter": atune.IntDistribution(5, 8),
        "ridge__random_state": atune.CategoricalDistribution([0, 1]),
    }
    assert search.best_params_["scale"] in space["scale"]
    assert not any(hasattr(each, "n_features_in_") for each in space["scale"])


class Restless:
    def get_n_splits(self, X=None, y=None, groups=None):
        return 2

    def split(self, X, y=None, groups=None):
        return KFold(2, shuffle=True).split(X)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"space": {"alpha": stats.expon()}}, "'alpha': scipy's expon cannot"),
        ({"space": {"alpha": stats.loguniform(1, 2, 3)}}, "with no loc"),
        ({"space": {"solver": "svd"}}, "'svd' cannot be searched"),
        ({"space": [ALPHAS]}, "one dict"),
        ({"scheduler": Asha(promote=True)}, "pauses trials"),
        ({"scoring": ["r2"], "refit": False}, "refit must name"),
        ({"cv": Restless()}, "splits differently each time"),
    ],
)
def test_what_cannot_work_is_refused_before_a_journal_is_made(settings, message, tmp_path):
    with pytest.raises(atune.UsageError, match=message):
        ridge(storage=tmp_path / "j.jsonl", **settings).fit(X, y)
    assert not list(tmp_path.iterdir())


SCRIPT = """
import sys, numpy as np, pandas as pd
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from atune.integrations.sklearn import SearchCV

class Mine(Ridge):
    def fit(self, X, y):
        return super().fit(X, y)

X = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), columns=["a", "b"]).assign(c="x")
pick = FunctionTransformer(lambda X: X[[c for c in X if c in {"a", "b", "z"}]])
space = {"mine__alpha": [1.0], "mine__tol": [0.1, 0.2, 0.3, 0.4]}
search = SearchCV(make_pipeline(pick, Mine()), space, cv=KFold(2, shuffle=True), storage="j.jsonl")
search.set_params(n_trials=int(sys.argv[1])).fit(X, X.a + X.b**2)
"""


@pytest.mark.slow
def test_another_process_resumes_on_the_same_folds_though_they_are_shuffled(tmp_path):
    for total in "13":
        environment = os.environ | {"PYTHONHASHSEED": total, "PYTHONPATH": str(ROOT)}
        command = [sys.executable, "-c", SCRIPT, total]
        subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    trials = atune.load_study(storage=tmp_path / "j.jsonl").trials
    assert len(trials) == 3 and len({trial.intermediates for trial in trials}) == 1


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, sparse.csr_matrix])
def test_a_resumed_search_equals_an_undisturbed_one(form, tmp_path):
    data, settings = form(X), {"cv": KFold(3, shuffle=True), "n_trials": 5}
    search = ridge(storage=tmp_path / "j.jsonl", study_name="mine", **settings)
    search.set_params(n_trials=2).fit(data, y).set_params(n_trials=5).fit(data, y)
    calm = ridge(**settings).fit(data, y)
    for key in ("param_alpha", "split0_test_score", "mean_test_score"):
        np.testing.assert_array_equal(search.cv_results_[key], calm.cv_results_[key])


def scaled(factor):
    return Pipeline([("scale", FunctionTransformer(lambda X: X * factor)), ("ridge", Ridge())])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("part", "settings", "arguments"),
    [
        ("X", {}, {"X": X + 1}),
        ("y", {}, {"y": -y}),
        ("fit_params", {}, {"ridge__sample_weight": np.arange(60)}),
        ("cv", {"cv": KFold(3, shuffle=True)}, {}),
        ("scorer", {"scoring": lambda model, X, y: -model.score(X, y)}, {}),
        ("estimator", {"estimator": scaled(3)}, {}),
        ("estimator", {"estimator": scaled(2).set_params(ridge__fit_intercept=False)}, {}),
        ("space", {"space": {"ridge": [Ridge(1), Ridge(3)]}}, {}),
    ],
)
def test_a_journal_never_answers_for_another_search(part, settings, arguments, tmp_path):
    first = ridge(estimator=scaled(2), space={"ridge": [Ridge(1), Ridge(2)]}, n_trials=1)
    first.set_params(storage=tmp_path / "j.jsonl", scoring=lambda model, X, y: model.score(X, y))
    second, arguments = clone(first).set_params(**settings), {"X": X, "y": y} | arguments
    assert first.fit(X, y).study_.name != second.fit(**arguments).study_.name
    first.set_params(study_name="mine").fit(X, y)
    with pytest.raises(atune.ConfigMismatch, match=f"differs in: {part}\\."):
        second.set_params(study_name="mine").fit(**arguments)


@pytest.mark.parametrize("place", ["parameter", "choice", "rows"])
def test_an_edit_of_a_file_that_the_search_names_makes_another_search(place, tmp_path):
    def scaled_by_file(rows, path=None):
        return [[float(Path(path or row).read_text()) * n] for n, row in enumerate(rows)]

    path, names, space = str(tmp_path / "scale"), [], {"ridge__alpha": [1]}
    reader = FunctionTransformer(scaled_by_file)
    if place == "parameter":
        reader.kw_args = {"path": path}
    if place == "choice":
        space["read__kw_args"] = [{"path": path}]
    steps = Pipeline([("read", reader), ("ridge", Ridge())])
    search = SearchCV(steps, space, n_trials=1, storage=tmp_path / "j")
    for scale in "112":
        Path(path).write_text(scale)
        names.append(search.fit([path if place == "rows" else ""] * 20, y[:20]).study_.name)
    assert names[0] == names[1] != names[2]


def test_a_file_that_many_rows_name_is_read_once(tmp_path):
    from atune.integrations.digest import files_in

    (path := tmp_path / "source").touch()
    rows = np.full((40, 2), str(path), object)
    for table in rows, rows.view(np.matrix), pd.DataFrame(rows):
        assert len([*files_in(table)]) == 1


def test_an_edit_of_the_users_own_module_makes_another_search(tmp_path, monkeypatch):
    metrics = types.ModuleType("metrics")
    metrics.__file__ = str(tmp_path / "metrics.py")
    monkeypatch.setitem(sys.modules, "metrics", metrics)
    scoring = eval("lambda model, X, y: metrics.score(model.predict(X) - y)", {"metrics": metrics})
    search, names = ridge(scoring=scoring, n_trials=1, storage=tmp_path / "j.jsonl"), []
    for power, how in [(2, "mean"), (2, "mean"), (4, "mean"), (2, "max")]:
        exec(f"POWER = {power}\ndef score(gaps): return -(gaps**POWER).{how}()", vars(metrics))
        names.append(search.fit(X, y).study_.name)
    assert names[0] == names[1] and len(set(names)) == 3


@pytest.mark.parametrize(
    ("source", "read"),
    [
        ("class Settings: columns = [{}]", "Settings.columns"),
        ("class Settings: columns = dict(a={})", "Settings.columns"),
        ("class Settings(abc.ABC): columns = property(lambda self: {})", "Settings().columns"),
        ("class Settings(typing.NamedTuple): columns: int = {}", "Settings().columns"),
        ("class Settings: columns, lock = [{}], threading.Lock()", "Settings.columns"),
        ("columns = functools.cache(lambda: {})", "columns()"),
        ("columns = {}", "metrics.inner.columns"),
    ],
)
def test_an_edit_of_what_the_users_code_reads_makes_another_search(
    source, read, tmp_path, monkeypatch
):
    metrics = types.ModuleType("metrics")
    metrics.__file__, metrics.metrics, metrics.inner = str(tmp_path / "m.py"), metrics, metrics
    monkeypatch.setitem(sys.modules, "metrics", metrics)
    names = []
    for value in (0, 0, 1):
        exec(f"import abc, functools, threading, typing\n{source.format(value)}", vars(metrics))
        scoring = eval(f"lambda model, X, y: len(str({read}))", vars(metrics))
        names.append(
            ridge(scoring=scoring, n_trials=1, storage=tmp_path / "j").fit(X, y).study_.name
        )
    assert names[0] == names[1] != names[2]


@pytest.mark.parametrize(
    "line",
    [
        "from scores.parts import POWER",
        "from .parts import POWER",
        "from . import parts; POWER = parts.POWER",
        "import scores.parts; POWER = scores.parts.POWER",
        "from .middle import POWER",
    ],
)
def test_an_edit_of_a_module_that_a_function_imports_makes_another_search(
    line, tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(tmp_path)
    (package := tmp_path / "scores").mkdir()
    (package / "__init__.py").write_text(f"def score(*_):\n {line}\n return POWER")
    (package / "middle.py").write_text("from . import middle\nfrom .parts import POWER")
    names = []
    for power in (1, 1, 100):
        (package / "parts.py").write_text(f"POWER = {power}")
        search = ridge(scoring=__import__("scores").score, n_trials=1, storage=tmp_path / "j")
        names += [search.fit(X, y).study_.name, search.fit(X, y).study_.name]
        for name in ("scores", "scores.middle", "scores.parts"):
            sys.modules.pop(name, None)
        assert search.best_score_ == power
    assert len(set(names[:4])) == 1 and len(set(names)) == 2


@pytest.mark.slow
def test_parallel_trials_see_what_the_script_has_set_in_a_module(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "bonus.py").write_text(
        "class Rules: points = 1\ndef score(*_): return Rules.points"
    )
    (bonus := __import__("bonus")).Rules.points = 7
    assert ridge(scoring=bonus.score, n_trials=2, n_jobs=2).fit(X, y).best_score_ == 7
    del sys.modules["bonus"]


def test_an_upgrade_of_the_estimators_library_makes_another_search(tmp_path, monkeypatch):
    need_module("lightgbm")
    import lightgbm

    model = lightgbm.LGBMRegressor(n_estimators=1, verbosity=-1)
    search = ridge(estimator=model, space={"num_leaves": [2]}, n_trials=1, storage=tmp_path / "j")
    names = [search.fit(X, y).study_.name, search.fit(X, y).study_.name]
    monkeypatch.setattr(lightgbm, "__version__", "99")
    assert names[0] == names[1] != search.fit(X, y).study_.name


def test_a_global_setting_that_changes_the_data_makes_another_search(tmp_path):
    search, names = ridge(n_trials=1, storage=tmp_path / "j"), []
    for settings in ({}, {"display": "text"}, {"transform_output": "pandas"}):
        with config_context(**settings):
            names.append(search.fit(X, y).study_.name)
    assert names[0] == names[1] != names[2]


@pytest.mark.slow
def test_a_tensor_counts_by_its_content():
    need_module("torch")
    import torch

    def tensors():
        cells = torch.arange(6.0).view(2, 3)
        others = cells.T, cells + 1, cells.bfloat16(), cells.to_sparse(), cells[0, 0], cells[:0]
        return [cells, *others, (cells + 1).to_sparse(), torch.nn.Parameter(cells)]

    both = tensors(), tensors()
    first, second = ([digest(tensor, "X") for tensor in each] for each in both)
    assert first == second and len(set(first)) == len(first)


def test_nested_cross_validation_gives_each_outer_fold_a_study(tmp_path):
    path = tmp_path / "j.jsonl"
    expected = cross_val_score(ridge(), X, y, cv=2)
    for _ in range(2):
        assert list(cross_validate(ridge(storage=path), X, y, cv=2)["test_score"]) == list(expected)
    assert len(atune.replay(path).studies) == 2


def test_a_trial_carried_over_from_another_search_cannot_win(tmp_path):
    search = ridge(storage=tmp_path / "j.jsonl").fit(X, y)
    best = search.best_score_
    search.study_.add_trials(ridge(random_state=1).fit(X, X[:, 0]).study_.trials)
    assert search.fit(X, y).best_score_ == best < search.study_.best_value


@pytest.mark.parametrize("name", [None, "j.jsonl"])
def test_a_fitted_search_is_pickled_and_predicts_without_its_journal(name, tmp_path):
    search = ridge(storage=name and tmp_path / name).fit(X, y)
    saved = pickle.dumps(search)
    assert pickle.loads(saved).study_.trials == search.study_.trials
    assert not hasattr(clone(search), "study_")
    if name:
        (tmp_path / name).unlink()
    assert (pickle.loads(saved).predict(X) == search.predict(X)).all()
    assert pickle.loads(saved)._repr_html_()


def test_the_example_prunes_and_finds_a_good_model(tmp_path):
    runpy.run_path(str(ROOT / "examples/frameworks/search_cv.py"))["main"](tmp_path / "j.jsonl")
    study = atune.load_study(storage=tmp_path / "j.jsonl")
    assert study.counts["pruned"] and not study.counts["failed"] and study.best_value > 0.97


def test_a_trial_that_was_set_aside_is_not_the_best(journal):
    first = ridge(storage=journal).fit(X, y).best_index_
    atune.audit.set_aside(journal, int(first), "the wrong data")
    search = ridge(storage=journal).fit(X, y)
    assert first != search.best_index_ == search.study_.best_trial.number
    assert search.cv_results_["rank_test_score"][first] == 3


def test_a_refit_function_chooses_among_the_complete_trials():
    def best(results):
        return np.argmax(results["mean_test_score"])

    space = {"alpha": stats.loguniform(1e-3, 1e3)}
    settings = {"sampler": Random(), "scheduler": Median(n_startup_trials=1), "random_state": 2}
    chosen, usual = (
        SearchCV(Ridge(), space, refit=it, **settings).fit(X, y) for it in (best, True)
    )
    assert "pruned" in chosen.cv_results_["state"][: chosen.best_index_]
    assert (chosen.best_index_, chosen.best_params_) == (usual.best_index_, usual.best_params_)
