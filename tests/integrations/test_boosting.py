"""The callbacks, against the real LightGBM and XGBoost."""

import copy
import importlib
import pickle
import runpy
import sys

import numpy as np
import pytest

import atune
from atune.schedulers import Asha, Decision
from tests.support import ROOT, need_module

X = np.random.default_rng(0).normal(size=(200, 3))
y = (X[:, 0] + np.random.default_rng(1).normal(size=200) > 0).astype(int)
TRAIN, VALID = (X[:120], y[:120]), (X[120:], y[120:])


class Library:
    """Each way to train returns the held-out curve of the loss, as the library recorded it."""

    def __init__(self):
        need_module(self.name)
        self.module = importlib.import_module(self.name)
        self.Callback = importlib.import_module(f"atune.integrations.{self.name}").Callback


class LightGBM(Library):
    name, loss, example = "lightgbm", "binary_logloss", "lightgbm_cv"

    def params(self, rate=0.1):
        metrics = {"metric": [self.loss, "auc"], "verbosity": -1, "num_threads": 1}
        return {"objective": "binary", "learning_rate": rate, "num_leaves": 3, **metrics}

    def train(self, callback, rounds, sets=("train", "valid"), start=None, patience=0, rate=0.1):
        lgb, log = self.module, {}
        train = lgb.Dataset(*TRAIN)
        self.model = lgb.train(
            self.params(rate) | {"early_stopping_round": patience},
            train,
            rounds,
            [train if name in ("train", "fit") else lgb.Dataset(*VALID) for name in sets],
            list(sets),
            init_model=start,
            callbacks=[callback, lgb.record_evaluation(log)],
        )
        return log[sets[-1]][self.loss]

    def cv(self, callback, rounds, **more):
        data, more = self.module.Dataset(X, y, free_raw_data=False), {"nfold": 2, **more}
        more |= {"callbacks": [callback], "eval_train_metric": True}
        return self.module.cv(self.params(), data, rounds, **more)[f"valid {self.loss}-mean"]

    def wrapper(self, callback, rounds):
        model = self.module.LGBMClassifier(n_estimators=rounds, verbosity=-1, n_jobs=1)
        model.fit(*TRAIN, eval_X=VALID[0], eval_y=VALID[1], callbacks=[callback])
        return model.evals_result_["valid_0"][self.loss]


class XGBoost(Library):
    name, loss, example = "xgboost", "logloss", "xgboost_train"

    def params(self, rate=0.1):
        metrics = {"eval_metric": ["auc", self.loss], "nthread": 1}
        return {"objective": "binary:logistic", "eta": rate, "max_depth": 2, **metrics}

    def train(self, callback, rounds, sets=("train", "valid"), start=None, patience=0, rate=0.1):
        xgb, log = self.module, {}
        train = xgb.DMatrix(*TRAIN)
        stopping = [xgb.callback.EarlyStopping(rounds=patience)] if patience else []
        self.model = xgb.train(
            self.params(rate),
            train,
            rounds,
            evals=[(train if name == "train" else xgb.DMatrix(*VALID), name) for name in sets],
            xgb_model=start,
            evals_result=log,
            verbose_eval=False,
            callbacks=[*stopping, callback],
        )
        return log[sets[-1]][self.loss]

    def cv(self, callback, rounds):
        data, callbacks = self.module.DMatrix(X, y), [copy.deepcopy(callback)]
        table = self.module.cv(self.params(), data, rounds, nfold=2, callbacks=callbacks)
        return list(table[f"test-{self.loss}-mean"])

    def wrapper(self, callback, rounds):
        self.model = self.module.XGBClassifier(n_estimators=rounds, n_jobs=1, callbacks=[callback])
        self.model.fit(*TRAIN, eval_set=[VALID], verbose=False)
        return self.model.evals_result()["validation_0"][self.loss]


class PruneAt:
    def __init__(self, step):
        self.step = step

    def judge(self, view, number):
        return Decision("prune", "asked") if view.reports(number)[-1].step >= self.step else None


@pytest.fixture(params=[LightGBM, XGBoost])
def library(request):
    return request.param()


def asked(**settings):
    study = atune.create_study(**settings)
    return study.ask(), lambda: [(step, *values) for step, values in study.trials[0].intermediates]


@pytest.mark.parametrize("way", ["train", "cv", "wrapper"])
def test_each_round_reports_the_held_out_metric(library, way):
    trial, reports = asked()
    curve = getattr(library, way)(library.Callback(trial, library.loss), 5)
    assert reports() == list(enumerate(curve, 1)) and len(curve) == 5


@pytest.mark.parametrize("way", ["train", "cv", "wrapper"])
def test_a_stop_ends_the_trial_as_pruned(library, way):
    study = atune.create_study(scheduler=PruneAt(3))
    study.optimize(lambda t: getattr(library, way)(library.Callback(t, library.loss), 9)[-1], 1)
    assert [(t.state, len(t.intermediates)) for t in study.trials] == [("pruned", 3)]


@pytest.mark.parametrize(
    ("metric", "data", "sets", "message"),
    [
        (None, None, ["train"], "only the training set"),
        (None, None, ["train", "a", "b"], r"several data sets .*'train', 'a', 'b'"),
        (None, "c", ["a", "b"], r"named 'c'. There are \['a', 'b'\]"),
        (None, None, [], "reports no metric"),
        ("f1", None, ["a"], "no metric 'f1'. It has .*'auc'"),
        ("auc", None, ["a"], "'auc' is a metric to maximize"),
    ],
)
def test_a_metric_that_is_unclear_or_the_wrong_way_is_refused(library, metric, data, sets, message):
    trial, reports = asked()
    with pytest.raises(atune.UsageError, match=message):
        library.train(library.Callback(trial, metric or library.loss, data=data), 3, sets)
    assert reports() == []


def test_a_loss_is_refused_in_a_study_that_maximizes(library):
    with pytest.raises(atune.UsageError, match="is a metric to minimize"):
        library.cv(library.Callback(asked(direction="maximize")[0], library.loss), 3)


def test_a_named_data_set_is_the_one_reported(library):
    trial, reports = asked()
    curve = library.train(library.Callback(trial, library.loss, data="train"), 3, ["a", "train"])
    assert reports() == list(enumerate(curve, 1))


def test_lightgbm_knows_its_training_set_by_any_name():
    library, (trial, reports) = LightGBM(), asked()
    curve = library.train(library.Callback(trial, library.loss), 3, ["fit", "a"])
    assert reports() == list(enumerate(curve, 1))


def test_lightgbms_r2_is_a_metric_to_maximize():
    library, (trial, reports) = LightGBM(), asked(direction="maximize")
    import lightgbm

    rows = np.arange(100.0).reshape(-1, 1)
    model = lightgbm.LGBMRegressor(n_estimators=2, metric="r2", verbosity=-1)
    held_out, callback = (rows + 0.5, rows[:, 0]), library.Callback(trial, "r2")
    model.fit(rows, rows[:, 0], eval_set=[held_out], callbacks=[callback])
    assert reports() == list(enumerate(model.evals_result_["valid_0"]["r2"], 1))


def test_several_objectives_take_a_metric_each(library):
    trial, reports = asked(directions=["maximize", "minimize"])
    with pytest.raises(atune.UsageError, match="2 objective"):
        library.Callback(trial, "auc")
    curve = library.train(library.Callback(trial, ["auc", library.loss]), 3)
    assert [loss for _, _, loss in reports()] == curve


def test_early_stopping_keeps_its_best_round_and_the_last_is_reported(library):
    trial, reports = asked()
    curve = library.train(library.Callback(trial, library.loss), 90, patience=3, rate=0.9)
    assert reports() == list(enumerate(curve, 1)) and len(curve) < 90


def test_continued_training_counts_on_and_a_second_fold_is_not_mixed_in(library):
    trial, reports = asked()
    curve = library.train(library.Callback(trial, library.loss), 3)
    curve += library.train(library.Callback(trial, library.loss), 2, start=library.model)
    library.train(library.Callback(trial, library.loss), 8, rate=0.5)
    assert reports() == list(enumerate(curve, 1))


def test_lightgbm_cv_counts_the_rounds_of_its_first_model():
    library, (trial, reports) = LightGBM(), asked()
    library.train(lambda env: None, 3)
    curve = library.cv(library.Callback(trial, library.loss), 2, init_model=library.model)
    assert reports() == list(enumerate(curve, 4))


def test_a_long_training_reports_less_often_and_is_still_judged_on_its_rungs(library):
    study = atune.create_study(scheduler=Asha(min_resource=123))

    def objective(trial):
        rate = [0.01, 0.0001][trial.number]
        return library.train(library.Callback(trial, library.loss), 155, ["a"], rate=rate)[-1]

    study.optimize(objective, 2)
    first, second = study.trials
    assert list(first.intermediate_values) == [*range(1, 100), *range(100, 155, 10), 155]
    assert (second.state, second.last_intermediate[0]) == ("pruned", 130)


def test_every_sets_the_interval(library):
    trial, reports = asked()
    library.train(library.Callback(trial, library.loss, every=4), 10)
    assert [step for step, _ in reports()] == [4, 8, 10]


def test_a_scheduler_that_pauses_is_told_of_the_missing_checkpoints(library):
    study = atune.create_study(scheduler=Asha(promote=True))
    with pytest.raises(atune.NeedsCheckpoint):
        study.optimize(lambda t: library.train(library.Callback(t, library.loss), 4)[-1], 5)


def test_a_fixed_or_finished_trial_trains_to_the_end(library):
    def objective(trial):
        rate = trial.suggest_float("rate", 0.1, 0.5)
        return library.train(library.Callback(trial, library.loss), 4, rate=rate)[-1]

    study = atune.create_study()
    study.optimize(objective, 1)
    assert objective(study.best_trial) == study.best_value
    assert objective(atune.FixedTrial(study.best_params)) == study.best_value


@pytest.mark.slow
def test_an_isolated_trial_is_pruned(library):
    study = atune.create_study(scheduler=PruneAt(2))
    name, Callback, params, loss = library.name, library.Callback, library.params(), library.loss
    data = X, y

    def objective(trial):
        module = importlib.import_module(name)
        matrix = (getattr(module, "Dataset", None) or module.DMatrix)(*data)
        module.cv(params, matrix, 5, nfold=2, callbacks=[Callback(trial, loss)])
        return 0.0

    study.optimize(objective, 1, isolate=True)
    assert [(t.state, len(t.intermediates)) for t in study.trials] == [("pruned", 2)]


@pytest.mark.parametrize("is_stored", [False, True])
def test_an_xgboost_model_that_holds_its_callback_can_be_loaded_and_fitted_later(
    is_stored, journal
):
    library, study, saved = XGBoost(), atune.create_study("s", journal if is_stored else None), []

    def objective(trial):
        curve = library.wrapper(library.Callback(trial, library.loss), 3)
        saved.append(pickle.dumps(library.model))
        return curve[-1]

    study.optimize(objective, 1)
    assert (pickle.loads(saved[0]).predict(X) == library.model.predict(X)).all()
    assert pickle.loads(saved[0]).fit(X, y).get_booster().num_boosted_rounds() == 3
    assert len(study.trials[0].intermediates) == 3


def test_a_missing_library_is_named(library, monkeypatch):
    monkeypatch.setitem(sys.modules, library.name, None)
    with pytest.raises(atune.MissingExtra, match=f"needs {library.name}"):
        runpy.run_path(str(ROOT / f"atune/integrations/{library.name}.py"))


@pytest.mark.slow
def test_the_example_prunes_and_finds_a_good_model(library, tmp_path):
    journal = tmp_path / "study.jsonl"
    runpy.run_path(str(ROOT / f"examples/frameworks/{library.example}.py"))["main"](journal)
    study = atune.load_study(storage=journal)
    assert study.counts["pruned"] and not study.counts["failed"] and study.best_value < 0.15
